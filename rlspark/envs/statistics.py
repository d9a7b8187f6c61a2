"""Refuses wrappers that keep running statistics. Each copy would have its own, and no policy or checkpoint has any."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from rlspark.core.errors import InputError
from rlspark.envs.chance import fixed_chance
from rlspark.envs.first_world import FirstWorld
from rlspark.envs.spaces import actions_of

_STEPS = 4


class _Episode(NamedTuple):
    """The observations and rewards, as bytes, inside all wrappers and outside them."""

    inner: list[bytes]
    outer: list[bytes]


def refuse_known_wrappers(name: str, env: Any) -> None:
    """Gymnasium's normalising wrappers, unless their statistics are frozen."""
    for wrapper in _wrappers(env):
        if vars(wrapper).get("_update_running_mean"):
            raise _refusal(name, type(wrapper).__name__)


def refuse_wrapper_with_memory(name: str, env: Any, make: Callable[[], Any]) -> None:
    """Any other, by its effect: what it makes of one and the same episode depends on the episodes before."""
    if not (wrappers := [type(each).__name__ for each in _wrappers(env) if not _is_gymnasiums(each)]):
        return
    try:
        first, other, same = (_episode_after(make, history) for history in (1, 2, 1))
    except Exception:  # such as a port that only one copy can have
        return
    # Noise that a wrapper adds is either the same after both histories, or not even after equal ones.
    if first == same and first.inner == other.inner and first.outer != other.outer:
        raise _refusal(name, " or ".join(wrappers))


def refuse_in_vector(name: str, env: FirstWorld, make: Callable[[], Any]) -> None:
    """Both checks, for the wrappers around a vector and for those around each of its worlds."""
    refuse_known_wrappers(name, env.vector)
    refuse_wrapper_with_memory(name, env.vector, make)
    if isinstance(vector := env.vector.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        with closing(vector.env_fns[0]()) as world:
            refuse_known_wrappers(name, world)
            refuse_wrapper_with_memory(name, world, vector.env_fns[0])


def _wrappers(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env


def _is_gymnasiums(wrapper: Any) -> bool:
    """Whether all of its code is. The Transform wrappers call a function of the user's."""
    return type(wrapper).__module__.startswith("gymnasium.") and not type(wrapper).__name__.startswith("Transform")


def _episode_after(make: Callable[[], Any], history: int) -> _Episode:
    """What a new copy gives from seed 0, after a few steps that `history` seeds."""
    with fixed_chance(0), closing(make()) as env:
        layout = actions_of(env.action_space)

        def actions(seed: int) -> Any:
            return layout.decode(np.random.default_rng(seed).uniform(-1, 1, (_STEPS, layout.size)).astype(np.float32))

        # As many resets and steps in each history, so that a wrapper which only counts them is the same after all.
        for index, action in enumerate(actions(history)):
            env.reset(seed=history * _STEPS + index)
            env.step(action)
        episode = _Episode([], [])
        _note_outputs((env.vector if isinstance(env, FirstWorld) else env).unwrapped, episode.inner)
        _note_outputs(env, episode.outer)
        env.reset(seed=0)
        for action in actions(0):
            if any(env.step(action)[2:4]):
                break
        return episode


def _note_outputs(env: Any, notes: list[bytes]) -> None:
    def noting(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            notes.append(pickle.dumps(result[:-1]))
            return result

        return call

    env.reset, env.step = noting(env.reset), noting(env.step)


def _refusal(name: str, wrapper: str) -> InputError:
    return InputError(
        f"{name} has a wrapper, {wrapper}, that keeps statistics of earlier episodes. Each copy would have its own, "
        "so a saved policy would see other inputs than it learned from, and returns could not be compared. "
        "Remove it: rlspark normalises by itself, and keeps the statistics in the policy."
    )
