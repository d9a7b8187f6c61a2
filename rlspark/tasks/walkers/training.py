"""The walkers' training configs."""

from rlspark.settings import Layer
from rlspark.tasks.training import COMPILED_PPO, TrainingConfig

# For any walker whose reward has not been changed, in PyBullet or in Gymnasium's MuJoCo environments.
BY_DISTANCE: TrainingConfig = {
    "es": {"fitness": "distance", "sigma": 0.05, "learning_rate": 0.02},
    "ars": {"fitness": "distance"},
}

# A gait is learned fastest over short horizons, where other tasks lose sight of a distant fall.
_PPO = {"gamma": 0.98, "drill_steps": 160}

# Drills prevent some falls at the start, but within these budgets they cost as much in speed.
_FAST_PPO = {**COMPILED_PPO, "drill_steps": 0}

# A small walker keeps the first gait that it finds, and finds a fast one more often with much noise.
_SMALL = {"hidden": (64, 64), "log_std": -0.5}
# A robot that seldom falls needs no long view, and more worlds share the Python of each step.
_STEADY = {"num_envs": 512, "horizon": 16, "gamma": 0.98, "gae_lambda": 0.8}
_FAST_PPO_OF: dict[str, Layer] = {
    # It walks more slowly with the usual weight decay and final noise.
    "Walker2D": {"steps": 4_000_000, **_SMALL, "weight_decay": 0, "final_log_std": -1.3},
    "Hopper": {"steps": 6_500_000, **_SMALL},
    "HalfCheetah": {"steps": 5_000_000, **_SMALL, **_STEADY},
    "Ant": {"steps": 4_500_000, **_SMALL, **_STEADY},
    # Its update costs as much as its physics, and a second pass over the steps teaches it little.
    "Humanoid": {
        "steps": 18_000_000,
        "num_envs": 512,
        "horizon": 16,
        "epochs": 1,
        "learning_rate": 1.5e-3,
        "log_std": -1.2,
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
