"""A task's training config: the settings that it learns well with, by algorithm."""

from collections.abc import Mapping
from typing import TypeAlias

from rlspark.errors import InputError
from rlspark.settings import Layer

TrainingConfig: TypeAlias = Mapping[str, Layer]
"""A key is an algorithm's name, or that and ":fast" for what the fast preset adds. "steps" is the default budget."""

# Where steps are cheap, the update takes most of the time. So it makes few passes, and Muon gains more from each.
COMPILED_PPO: Layer = {
    "num_envs": 256,
    "horizon": 32,
    "stagger": True,
    "minibatch": 1024,
    "epochs": 2,
    "hidden": (128, 64),
    "optimiser": "muon",
    "learning_rate": 2e-3,
    "weight_decay": 0.1,  # Muon's steps do not shrink with the gradient, so weights would grow through a long run
    "gamma": 0.985,
    "log_std": -0.9,  # with more noise, a robot with servos pays so much for effort that it learns to fall
    "final_log_std": -2.0,
}


def checked_training(task: str, training: object) -> TrainingConfig:
    """A plain copy with its keys in lower case. Each algorithm checks its own settings."""
    if not isinstance(training, Mapping) or not all(isinstance(each, Mapping) for each in training.values()):
        raise InputError(
            f'{task}.training must hold settings by algorithm, as in {{"ppo": {{"gamma": 0.9}}}}, not {training!r}. '
            "If the attribute is your own, rename it."
        )
    for key in training:
        if str(key).lower().partition(":")[2] not in ("", "fast"):
            raise InputError(f'{task}.training has the key {key!r}. Only "fast" may follow an algorithm\'s name.')
    return {str(key).lower(): dict(settings) for key, settings in training.items()}
