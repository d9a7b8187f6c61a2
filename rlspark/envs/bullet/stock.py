"""Makes the environments of pybullet-envs-gymnasium quiet and repeatable."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlspark.sim.bullet.client import PACKAGE, silenced

WALKERS = ("Walker2D", "Hopper", "HalfCheetah", "Ant", "Humanoid")

_LOCOMOTION = f"{PACKAGE}.gym_locomotion_envs"
_MID_AIR_METRES = 100


def is_stock(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith(PACKAGE)


def is_walker(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith(_LOCOMOTION)


def unmodified_walker(spec: EnvSpec | None, kwargs: Mapping[str, Any]) -> str | None:
    """Which of `WALKERS` this is, if it has no wrapper and no argument other than a time limit."""
    if spec is None or spec.additional_wrappers or not {*spec.kwargs, *kwargs} <= {"max_episode_steps"}:
        return None
    return next((robot for robot in WALKERS if spec.entry_point == f"{_LOCOMOTION}:{robot}BulletEnv"), None)


def is_bullet(env: gymnasium.Env[Any, Any]) -> bool:
    return any(base.__module__.startswith(PACKAGE) for base in type(env.unwrapped).__mro__)


def settle(env: gymnasium.Env[Any, Any]) -> None:
    """Connects to the physics engine, and spends the first reset, after which a seed gives the same episode each time.

    The first episode differs from all later ones, because the floor joins the robot's parts only after it has begun.
    """
    stock: Any = env.unwrapped
    with silenced():
        stock.reset(seed=0)
    if hasattr(stock, "ground_ids"):
        stock.reset = partial(_reset_without_old_contacts, stock)


def _reset_without_old_contacts(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """The stock reset, after a check for collisions high in the air.

    Otherwise the engine keeps a contact point of the last episode, in the rare case that a foot starts beside it.
    """
    engine = stock._p
    engine.restoreState(stock.stateId)
    for body in stock.robot.objects:
        engine.resetBasePositionAndOrientation(body, (0, 0, _MID_AIR_METRES), (0, 0, 0, 1))
    engine.performCollisionDetection()
    return type(stock).reset(stock, *args, **kwargs)
