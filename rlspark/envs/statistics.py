"""Refuses wrappers that keep running statistics. Each copy would have its own, and no policy or checkpoint has any."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from rlspark.envs.chance import fixed_chance
from rlspark.envs.first_world import FirstWorld, Vector
from rlspark.envs.isolation import Child
from rlspark.envs.spaces import actions_of
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.tasks.batch import Env

_STEPS = 4
# Some wrappers apply their statistics only after a warm-up, a full batch or an episode's end.
_LONG_EPISODES, _LONG_STEPS, _LONG_SECONDS = 8, 130, 0.5
_CHILD_SECONDS = 10

# What `reset` or `step` returns.
_Result = tuple[Any, ...]


class _Episode(NamedTuple):
    """The observations and rewards, as bytes, inside all wrappers and outside them, after `replayed` long episodes."""

    inner: list[bytes]
    outer: list[bytes]
    replayed: int


def refuse_known_wrappers(name: str, env: Env | Vector) -> None:
    """Gymnasium's normalising wrappers, unless their statistics are frozen. Also around an environment it holds."""
    held = [each for each in vars(env.unwrapped).values() if isinstance(each, gymnasium.Wrapper | VectorWrapper)]
    for wrapper in (wrapper for each in (env, *held) for wrapper in _wrappers(each)):
        if vars(wrapper).get("_update_running_mean"):
            raise _refusal(name, type(wrapper).__name__)


def refuse_wrapper_with_memory(name: str, env: Env | Vector, make: Callable[[], Env]) -> None:
    """Any other, by its effect: what it makes of one and the same episode depends on the episodes before."""
    if not (wrappers := [type(each).__name__ for each in _wrappers(env) if not _is_gymnasiums(each)]):
        return
    try:
        first, other, same = (_episode_after(make, history, 0) for history in (1, 2, 1))
        if not _remembers(first, other, same):
            first, other, same = _after_long_histories(name, make, may_share=first != same)
    except Exception:  # such as a port that only one copy can have
        return
    if _remembers(first, other, same):
        raise _refusal(name, " or ".join(wrappers))


def refuse_in_vector(name: str, env: FirstWorld, make: Callable[[], Env]) -> None:
    """Both checks, for the wrappers around a vector and for those around each of its worlds."""
    refuse_known_wrappers(name, env.vector)
    refuse_wrapper_with_memory(name, env.vector, make)
    if isinstance(vector := env.vector.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        with closing(vector.env_fns[0]()) as world:
            refuse_known_wrappers(name, world)
            refuse_wrapper_with_memory(name, world, vector.env_fns[0])


def _remembers(first: _Episode, other: _Episode, same: _Episode) -> bool:
    """Noise that a wrapper adds is either the same after both histories, or not even after equal ones."""
    return first == same and first.inner == other.inner and first.outer != other.outer


def _after_long_histories(name: str, make: Callable[[], Env], may_share: bool) -> list[_Episode]:
    """In a child, since late steps may crash or hang. Copies that may share statistics in a global get one each."""
    with ExitStack() as stack:
        build = partial(_Histories, make)
        children = [stack.enter_context(closing(Child(build, name))) for _ in range(3 if may_share else 1)]
        episodes: list[_Episode] = []
        for child, history in zip(cycle(children), (1, 2, 1)):
            replays = episodes[0].replayed if episodes else None
            episodes.append(child.call(_Histories.play, history, replays, timeout=_CHILD_SECONDS))
        return episodes


class _Histories(NamedTuple):
    """What a `Child` holds."""

    make: Callable[[], Env]

    def play(self, history: int, replays: int | None) -> _Episode:
        return _episode_after(self.make, history, replays)

    def close(self) -> None:
        pass


def _wrappers(env: object) -> Iterator[object]:
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env


def _is_gymnasiums(wrapper: object) -> bool:
    """Whether all of its code is. The Transform wrappers call a function of the user's."""
    return type(wrapper).__module__.startswith("gymnasium.") and not type(wrapper).__name__.startswith("Transform")


def _episode_after(make: Callable[[], Env], history: int, replays: int | None) -> _Episode:
    """What a new copy gives from seed 0, after a few steps that `history` seeds and `replays` of them."""
    with fixed_chance(0), closing(make()) as env:
        layout = actions_of(env.action_space)

        def actions(seed: int) -> Array:
            return layout.decode(np.random.default_rng(seed).uniform(-1, 1, (_STEPS, layout.size)).astype(np.float32))

        inner: Any = (env.vector if isinstance(env, FirstWorld) else env).unwrapped
        starts: list[_Result] = []
        steps: list[_Result] = []
        inner.reset, inner.step = _noting(inner.reset, starts.append), _noting(inner.step, steps.append)
        # As many resets and steps in each history, so that a wrapper which only counts them is the same after all.
        for index, action in enumerate(actions(history)):
            env.reset(seed=history * _STEPS + index)
            env.step(action)
        episode = _Episode([], [], _replay(env, inner, starts[-1], steps, action, replays))
        _note_outputs(inner, episode.inner)
        _note_outputs(env, episode.outer)
        env.reset(seed=0)
        for action in actions(0):
            if any(env.step(action)[2:4]):
                break
        return episode


def _replay(env: Env, inner: Any, start: _Result, steps: list[_Result], action: Array, count: int | None) -> int:
    """Shows the wrappers `count` long episodes, or as many as time allows, and returns how many.

    They repeat what `inner` has given, so they cost no simulation and are equally long after any history.
    """
    real, deadline, played = (inner.reset, inner.step), time.monotonic() + _LONG_SECONDS, 0
    try:
        while played < _LONG_EPISODES and (time.monotonic() < deadline if count is None else played < count):
            played += 1
            results = (
                (*deepcopy(step[:2]), step[2] & False, step[3] & False | (left == 1), dict(step[4]))
                for left, step in zip(range(_LONG_STEPS, 0, -1), cycle(steps))
            )
            inner.reset, inner.step = lambda **_: deepcopy(start), lambda _, results=results: next(results)
            with suppress(Exception):  # such as a wrapper that waits for the world to move
                env.reset()
                while not any(env.step(action)[2:4]):
                    pass
    finally:
        inner.reset, inner.step = real
    return played


def _note_outputs(env: Any, notes: list[bytes]) -> None:
    env.reset, env.step = (
        _noting(method, lambda result: notes.append(pickle.dumps(result[:-1]))) for method in (env.reset, env.step)
    )


def _noting(method: Callable[..., _Result], note: Callable[[_Result], None]) -> Callable[..., _Result]:
    def call(*args: object, **kwargs: object) -> _Result:
        result = method(*args, **kwargs)
        note((*deepcopy(result[:-1]), dict(result[-1])))
        return result

    return call


def _refusal(name: str, wrapper: str) -> InputError:
    return InputError(
        f"{name} has a wrapper, {wrapper}, that keeps statistics of earlier episodes. Each copy would have its own, "
        "so a saved policy would see other inputs than it learned from, and returns could not be compared. "
        "Remove it: rlspark normalises by itself, and keeps the statistics in the policy."
    )
