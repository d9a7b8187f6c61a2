"""How far a walker has come, in PyBullet or in Gymnasium's MuJoCo environments, and the fitness made of that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlspark.policy.parameters import Array
from rlspark.tasks.batch import Env, Played, Summary
from rlspark.tasks.scoring import RETURN, Fitness, Scoring

_EARLY_STEPS, _EARLY_FALL_METRES = 50, 0.25


def summary(distance: float, trailing: float) -> Summary:
    """`distance` is the torso's since the reset, and `trailing` how far the hindmost foot is behind it, or 0."""
    return {"distance": distance, "_trailing": trailing}


def walks(env: Env) -> bool:
    return _torso_position(env.unwrapped) is not None


def distance_fitness(played: Played) -> Array:
    """The metres that the whole robot has covered, less a penalty for falling early.

    Measured at the torso, a dive earns a metre, and a search settles on diving. Measured at the hindmost foot, only
    steps earn anything. Without the penalty, a robot that drifts backwards at first learns to fall at once.
    """
    early = np.maximum(1 - played.lengths / _EARLY_STEPS, 0)
    return np.asarray(played.figure("distance") - played.figure("_trailing") - _EARLY_FALL_METRES * early)


def odometer(env: Env) -> Callable[[], Summary]:
    inner: Any = env.unwrapped
    start = _torso_position(inner) or 0.0

    def measure() -> Summary:
        torso = _torso_position(inner) or 0.0
        if hasattr(inner, "robot"):
            parts = [foot.get_position() for foot in getattr(inner.robot, "feet", ())]
        else:  # MuJoCo's robots do not name their feet, so every body counts
            parts = inner.data.xpos[1:]
        return summary(torso - start, max([0.0, *(torso - float(position[0]) for position in parts)]))

    return measure


def _torso_position(inner: object) -> float | None:
    """Along the track in metres, or None for an environment that is not a walking robot."""
    torso = getattr(getattr(inner, "robot", None), "body_real_xyz", None)
    if torso is not None:
        return float(torso[0])
    # Gymnasium's MuJoCo robots that are rewarded for moving forward keep that position first.
    if hasattr(inner, "_forward_reward_weight") and hasattr(inner, "data"):
        return float(inner.data.qpos[0])
    return None


WALKING = Scoring(
    figures=("distance",),
    fitnesses={"return": RETURN, "distance": Fitness(distance_fitness, horizon=500)},
    meter=odometer,
)
