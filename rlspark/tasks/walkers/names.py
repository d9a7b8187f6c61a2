"""Which entries of Gymnasium's registry are PyBullet's walkers."""

from collections.abc import Mapping

from gymnasium.envs.registration import EnvSpec

from rlspark.sim.bullet.client import PACKAGE

WALKERS = ("Walker2D", "Hopper", "HalfCheetah", "Ant", "Humanoid")

_LOCOMOTION = f"{PACKAGE}.gym_locomotion_envs"


def is_walker(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith(_LOCOMOTION)


def unmodified_walker(spec: EnvSpec | None, kwargs: Mapping[str, object]) -> str | None:
    """Which of `WALKERS` this is, if it has no wrapper and no argument other than a time limit."""
    if spec is None or spec.additional_wrappers or not {*spec.kwargs, *kwargs} <= {"max_episode_steps"}:
        return None
    return next((robot for robot in WALKERS if spec.entry_point == f"{_LOCOMOTION}:{robot}BulletEnv"), None)
