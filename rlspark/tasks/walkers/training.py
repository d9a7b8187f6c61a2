"""The walkers' training configs."""

from rlspark.settings import Layer
from rlspark.tasks.training import TrainingConfig

# For any walker whose reward has not been changed, in PyBullet or in Gymnasium's MuJoCo environments.
BY_DISTANCE: TrainingConfig = {
    "es": {"fitness": "distance", "sigma": 0.05, "learning_rate": 0.02},
    "ars": {"fitness": "distance"},
}

# A gait is learned fastest over short horizons, where other tasks lose sight of a distant fall.
_PPO = {"gamma": 0.98}

_FAST_PPO = {
    "num_envs": 256,
    "horizon": 32,
    "minibatch": 1024,
    "epochs": 3,
    "hidden": (64, 64),
    "clip": 0.2,
    "learning_rate": 1e-3,
    "final_log_std": -1.8,
}
_FAST_PPO_OF: dict[str, Layer] = {
    "Walker2D": {
        "steps": 6_000_000,
        "minibatch": 512,
        "clip": 0.3,
        "gamma": 0.985,
        "log_std": -0.5,
        "final_log_std": -1.3,  # with less noise at the end, some seeds learn a gait that trips
    },
    "Hopper": {"steps": 15_000_000, "gamma": 0.99, "final_log_std": -2.2},
    "HalfCheetah": {
        "steps": 12_000_000,
        "minibatch": 512,
        "clip": 0.3,
        "gae_lambda": 0.95,
        "log_std": -0.2,  # it keeps the first gait that it finds, and finds a fast one more often with much noise
        "final_log_std": -2.0,
    },
    "Ant": {"steps": 7_500_000, "num_envs": 128, "minibatch": 512, "epochs": 4, "clip": 0.3},
    "Humanoid": {
        "steps": 16_000_000,
        "num_envs": 512,
        "minibatch": 2048,
        "hidden": (128, 128),
        "log_std": -1.0,
        "final_log_std": -2.2,
    },
}

# Without the alive bonus, a robot gains nothing by standing still. Short episodes make generations cheap while it
# finds a gait, and whole ones then teach it not to fall.
_FAST_ES = {"pairs": 128, "fitness": "return", "step_bonus": -1, "horizon": 300, "final_learning_share": 0.3}
_FAST_ES_OF: dict[str, Layer] = {
    "Walker2D": {"steps": 150_000_000, "shaped_steps": 110_000_000},
    "Hopper": {"steps": 90_000_000, "shaped_steps": 50_000_000},
    # Without the alive bonus, HalfCheetah learns to crawl.
    "HalfCheetah": {"steps": 100_000_000, "shaped_steps": 70_000_000, "step_bonus": 0},
    # Its motors cost more than its first steps earn, so with no bonus at all it learns to fall at once.
    "Ant": {"steps": 60_000_000, "shaped_steps": 40_000_000, "step_bonus": -0.4},
    "Humanoid": {"steps": 100_000_000, "shaped_steps": 70_000_000, "sigma": 0.03},
}


def training_of(walker: str) -> TrainingConfig:
    """For one of PyBullet's walkers."""
    return {
        **BY_DISTANCE,
        "ppo": _PPO,
        "ppo:fast": {**_FAST_PPO, **_FAST_PPO_OF[walker]},
        "es:fast": {**_FAST_ES, **_FAST_ES_OF[walker]},
    }
