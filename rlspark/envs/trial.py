"""A few steps before training, which show whether an environment keeps Gymnasium's contract and can be copied."""

import inspect
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlspark.envs.building import old_gym, takes_any_keyword
from rlspark.envs.chance import fixed_chance
from rlspark.envs.first_world import FirstWorld
from rlspark.envs.spaces import actions_of, observations_of
from rlspark.envs.statistics import refuse_in_vector, refuse_known_wrappers, refuse_wrapper_with_memory
from rlspark.envs.task_trial import TaskFacts, try_task
from rlspark.envs.world import Stepping, World
from rlspark.errors import InputError
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array
from rlspark.tasks.batch import Env
from rlspark.tasks.catalogue import scoring_of, scoring_of_spec
from rlspark.tasks.env import TaskEnv
from rlspark.tasks.scoring import Scoring
from rlspark.tasks.time_limit import time_limit

log = logging.getLogger(__name__)

_STEPS = 4


class Trial(NamedTuple):
    observations: Observations
    scoring: Scoring
    time_limit: float
    needs_isolation: bool = False
    vector_size: int = 0
    task: TaskFacts | None = None


def stock_trial(observations: Observations, spec: EnvSpec | None, kwargs: Mapping[str, object]) -> Trial:
    """What is known of one of pybullet-envs-gymnasium's environments, with no steps."""
    limit = kwargs.get("max_episode_steps") or (spec and spec.max_episode_steps) or math.inf
    return Trial(observations, scoring_of_spec(spec), float(cast(float, limit)))


def try_out(name: str, make: Callable[[], Env], stepping: Stepping, uses_pybullet: bool) -> Trial:
    """Raises `InputError` for an environment that cannot be trained in."""
    with ExitStack() as stack:
        world = stack.enter_context(closing(World(make(), name)))
        layout = actions_of(world.env.action_space)
        actions = layout.decode(np.random.default_rng(0).uniform(-0.5, 0.5, (_STEPS, layout.size)).astype(np.float32))
        observations = _check_contract(name, world, actions[0])
        if isinstance(world.env, FirstWorld):  # whether it can be repeated is up to its own seeding
            refuse_in_vector(name, world.env, make)
            return Trial(observations, Scoring(), math.inf, vector_size=world.env.vector.num_envs)
        refuse_known_wrappers(name, world.env)
        task = try_task(name, world.env, make, stepping) if isinstance(world.env.unwrapped, TaskEnv) else None
        found = Trial(observations, scoring_of(world.env), time_limit(world.env), task=task)
        repeats = _trace(world, actions, chance=1) == (alone := _trace(world, actions))
        if not repeats:
            refuse_wrapper_with_memory(name, world.env, make)
            log.warning(
                "%s gave other results for the same seed and actions, so this run cannot be repeated. "
                "Draw all randomness from the seed of reset().",
                name,
            )
            if alone != _trace(world, actions):
                # No comparison can clear it, and a call to PyBullet with no client id goes to the first copy's world.
                return found._replace(needs_isolation=uses_pybullet and not task)
        beside = alone
        if stepping.isolate is None:
            try:
                beside = _trace(world, actions, stack.enter_context(closing(World(make(), name))))
            except Exception:  # such as a port or a window that only one copy can have
                beside = []
        _close_quietly(stack)
    if repeats:  # as a wrapper does that applies its statistics late
        refuse_wrapper_with_memory(name, world.env, make)
    return found._replace(needs_isolation=alone != beside)


def _trace(world: World, actions: Array, neighbour: World | None = None, chance: int = 0) -> list[bytes]:
    """The observations and rewards from one seed, while `neighbour` plays from another.

    `chance` decides what the world draws from the global generators.
    """
    flatten = observations_of(world.env.observation_space).flatten
    with fixed_chance(chance):
        trace = [flatten(world.reset(0)).tobytes()]
    if neighbour is not None:
        neighbour.reset(1)
    for action, other in zip(actions, actions[::-1], strict=True):
        if neighbour is not None and any(neighbour.step(other)[2:4]):
            neighbour.reset(1)
        with fixed_chance(chance + len(trace)):
            step = world.step(action)
        trace.append(np.append(flatten(step.observation), step[1:4]).tobytes())
        if step.terminated or step.truncated:
            break
    return trace


def _close_quietly(stack: ExitStack) -> None:
    try:
        stack.close()
    except Exception as error:  # copies that share a connection each try to close it
        log.debug("Closing the trial's environments failed: %r", error)


def _check_contract(name: str, world: World, action: Array) -> Observations:
    """Returns the layout in which its observations can be stored."""
    try:
        observation = world.reset(0)
        world.step(action)
    except Exception:
        _explain_old_gym(name, world.env.unwrapped, action)
        raise
    layout = observations_of(world.env.observation_space)
    try:
        if layout.flatten(observation).ndim != 1:
            raise InputError("It has an axis too many.")
    except InputError as error:
        _explain_old_gym(name, world.env.unwrapped, action)
        raise InputError(f"The observation of {name} does not fit its observation_space. {error}") from None
    # A wrapper that divides pixels by 255 often leaves the space as it was.
    stored = (np.asarray(part.find(observation)).dtype for part in layout.parts)
    parts = zip(layout.parts, stored, strict=True)
    return Observations(
        tuple(replace(part, dtype="float32") if part.dtype == "uint8" != kind else part for part, kind in parts)
    )


def _explain_old_gym(name: str, inner: Any, action: Array) -> None:
    """Wrappers unpack what they are given, and fail on the old interface with no word of the cause."""
    if "seed" not in inspect.signature(inner.reset).parameters and not takes_any_keyword(inner.reset):
        raise old_gym(name, "reset() takes no seed")
    start = inner.reset(seed=0)
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        raise old_gym(name, "reset() does not return (observation, info)")
    if inner.action_space.contains(action) and len(inner.step(action)) != 5:
        raise old_gym(name, "step() does not return five values")
