"""Which entries of Gymnasium's registry are PyBullet's walkers."""

from collections.abc import Mapping

from gymnasium.envs.registration import EnvSpec

from rlspark.sim.bullet.client import PACKAGE

WALKERS = ("Walker2D", "Hopper", "HalfCheetah", "Ant", "Humanoid")

_LOCOMOTION = f"{PACKAGE}.gym_locomotion_envs"


def is_walker(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith(_LOCOMOTION)


def is_unmodified(spec: EnvSpec | None, kwargs: Mapping[str, object]) -> bool:
    """Whether it has no wrapper and no argument other than a time limit."""
    return spec is not None and not spec.additional_wrappers and {*spec.kwargs, *kwargs} <= {"max_episode_steps"}


def unmodified_walker(spec: EnvSpec | None, kwargs: Mapping[str, object]) -> str | None:
    """Which of `WALKERS` this is, if it is unmodified."""
    if spec is None or not is_unmodified(spec, kwargs):
        return None
    return next((robot for robot in WALKERS if spec.entry_point == f"{_LOCOMOTION}:{robot}BulletEnv"), None)
