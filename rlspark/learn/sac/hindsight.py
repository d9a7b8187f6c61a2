"""Hindsight experience replay (Andrychowicz et al., 2017): a step is also a lesson in reaching what it led to."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.sac.replay import Transitions, steps_left
from rlspark.learn.sac.ring import Ring
from rlspark.policy.parameters import Array
from rlspark.tasks.batch import Env

ACHIEVED, DESIRED = "observation['achieved_goal']", "observation['desired_goal']"
_RELABELLED_SHARE = 0.8
_FURTHEST_STEPS = 1023


def check_goals(env: Simulator) -> None:
    """Raises `InputError` unless the environment has Gymnasium-Robotics' goal interface."""
    shapes = {part.name: part.shape for part in env.observations.parts}
    missing = [name for name in (ACHIEVED, DESIRED) if name not in shapes]
    missing += [] if _method(env, "compute_reward") else ["compute_reward(achieved_goal, desired_goal, info)"]
    if missing:
        raise InputError(f"her=True needs an environment with goals, and {env.name} lacks {' and '.join(missing)}.")
    if shapes[ACHIEVED] != shapes[DESIRED]:
        raise InputError(f"her=True needs goals of one shape, not {shapes[ACHIEVED]} and {shapes[DESIRED]}.")
    goals, advice = np.zeros((5, *shapes[DESIRED]), np.float32), "compute_reward must take goals with a leading axis"
    try:
        shape = np.shape(_rewards(env, goals, goals))
    except Exception as error:
        raise InputError(f"For her=True, {advice} and empty infos. It raised {error!r}.") from error
    if shape != (5,):
        raise InputError(f"For her=True, {advice} and give a reward for each. For 5 it gave the shape {shape}.")


def relabel(
    env: Simulator, ring: Ring, numbers: Array, worlds: int, gamma: float, rng: np.random.Generator
) -> Transitions:
    """One step from each row. Most get a goal that their episode reached later on."""
    rows = ring.take(numbers)
    chosen = np.flatnonzero(rng.random(len(rows)) < _RELABELLED_SHARE)
    later = numbers[chosen] + worlds * rng.integers(steps_left(ring, numbers[chosen], worlds, _FURTHEST_STEPS) + 1)
    goals = ring.take(later)["following"][ACHIEVED]
    achieved, desired = rows["following"][ACHIEVED][chosen], rows["following"][DESIRED][chosen]
    if len(chosen):
        rows["reward"][chosen] = _rewards(env, achieved, goals)
        rows["terminated"][chosen] = _terminated(env, rows["terminated"][chosen], achieved, desired, goals)
        rows["observation"][DESIRED][chosen] = rows["following"][DESIRED][chosen] = goals
    discounts, weights = gamma * (~rows["terminated"]).astype(np.float32), (~rows["dropped"]).astype(np.float32)
    return Transitions(rows["observation"], rows["action"], rows["reward"], discounts, rows["following"], weights)


def with_own_goals(observations: Array) -> Array:
    """As relabelling may show them, which the normaliser has to allow for."""
    changed = observations.copy()
    changed[DESIRED] = changed[ACHIEVED]
    return changed


def _terminated(env: Simulator, terminated: Array, achieved: Array, desired: Array, goals: Array) -> Array:
    """An episode that ended because it reached its own goal would have gone on towards another."""
    if compute_terminated := _method(env, "compute_terminated"):
        with suppress(NotImplementedError):  # as in Gymnasium-Robotics' base class
            return np.array([compute_terminated(*pair, {}) for pair in zip(achieved, goals, strict=True)], bool)
    succeeded = _rewards(env, achieved, desired) >= _rewards(env, achieved, achieved)
    return np.asarray(terminated & ~succeeded)


def _rewards(env: Simulator, achieved: Array, desired: Array) -> Array:
    compute_reward = _method(env, "compute_reward")
    assert compute_reward is not None
    return np.asarray(compute_reward(achieved, desired, np.full(len(achieved), {})))


@lru_cache(maxsize=64)
def _method(env: Simulator, name: str) -> Callable[..., object] | None:
    live = _live(env)
    return live.get_wrapper_attr(name) if live.has_wrapper_attr(name) else None


@lru_cache(maxsize=8)
def _live(env: Simulator) -> Env:
    return env.make()
