"""Makes the environments of pybullet-envs-gymnasium quiet and repeatable."""

from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rlspark.sim.bullet.client import PACKAGE, silenced
from rlspark.tasks.batch import Env

_MID_AIR_METRES = 100
_FREQUENT_QUERIES = ("getLinkState", "getJointState", "getBasePositionAndOrientation", "getContactPoints")


def is_stock(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith(PACKAGE)


def is_bullet(env: Env) -> bool:
    return any(base.__module__.startswith(PACKAGE) for base in type(env.unwrapped).__mro__)


def settle(env: Env) -> None:
    """Connects to the physics engine, and spends the first reset, after which a seed gives the same episode each time.

    The first episode differs from all later ones, because the floor joins the robot's parts only after it has begun.
    """
    stock: Any = env.unwrapped
    with silenced():
        stock.reset(seed=0)
    if hasattr(stock, "ground_ids"):
        stock.reset = partial(_reset_without_old_contacts, stock)
        # The client otherwise wraps a function anew at each call, which takes a tenth of a step.
        vars(stock._p).update({name: getattr(stock._p, name) for name in _FREQUENT_QUERIES})


def _reset_without_old_contacts(stock: Any, *args: object, **kwargs: object) -> object:
    """The stock reset, after a check for collisions high in the air.

    Otherwise the engine keeps a contact point of the last episode, in the rare case that a foot starts beside it.
    """
    engine = stock._p
    engine.restoreState(stock.stateId)
    for body in stock.robot.objects:
        engine.resetBasePositionAndOrientation(body, (0, 0, _MID_AIR_METRES), (0, 0, 0, 1))
    engine.performCollisionDetection()
    return type(stock).reset(stock, *args, **kwargs)
