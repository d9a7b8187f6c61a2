"""The part of the trial that only a `RobotTask` gets, and what is known of one afterwards."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from rlspark.envs.isolation import Child
from rlspark.envs.world import Stepping
from rlspark.errors import InputError, RLSparkError
from rlspark.storage.json_values import encode
from rlspark.tasks.batch import Env
from rlspark.tasks.controller import controller_record
from rlspark.tasks.env import TaskEnv
from rlspark.tasks.spelling import check_spelling
from rlspark.tasks.training import TrainingConfig, checked_training
from rlspark.tasks.trial import check_rows

_say_once = cache(logging.getLogger(__name__).info)

_REAL_STEPS = 4
_SECONDS_OF_TRIAL = 10
_NOT_RECORDED = ("path", "setup", "simulator")


class TaskFacts(NamedTuple):
    """What the driver and the workers know of a task without building it.

    Attributes:
        simulator: That of its robot.
        record: JSON data with an entry for each thing that a stored run's snapshots and policy depend on.
        actor_obs: The keys of the observation that a policy may see, or () if it may see all.
    """

    why_not_compiled: str | None
    training_steps: int
    simulator: str
    record: dict[str, Any]
    training: TrainingConfig
    actor_obs: tuple[str, ...]


def try_task(name: str, env: Env, make: Callable[[], Env], stepping: Stepping) -> TaskFacts:
    """Raises `InputError` for a slip that would otherwise train in silence."""
    inner = cast(TaskEnv, env.unwrapped)
    task = inner.task
    check_spelling(task)
    if type(task).__str__ is not object.__str__:
        _say_once(str(task))
    if stepping.guards_a_process:
        _check_rows_in_child(name, make, stepping.step_timeout)
    else:
        _check_rows(env)
    reason = task.robot.why_not_compiled if inner is env else "it has a wrapper"
    return TaskFacts(
        why_not_compiled=reason,
        training_steps=int(task.training_steps),
        simulator=str(task.robot.simulator),
        record=_record(inner),
        training=checked_training(type(task).__name__, task.training),
        actor_obs=inner.actor_obs or (),
    )


def _check_rows(env: Env) -> None:
    inner = cast(TaskEnv, env.unwrapped)
    inner.reset(seed=0)
    states = [inner.episodes.state]
    for action in np.random.default_rng(0).uniform(-0.5, 0.5, (_REAL_STEPS, inner.task.action_size)):
        has_ended = any(inner.step(action)[2:4])
        states.append(inner.episodes.state)
        if has_ended:
            break
    check_rows(inner.task, states)


def _check_rows_in_child(name: str, make: Callable[[], Env], step_timeout: float | None) -> None:
    """The check reaches late steps, where a task that needs the guards may crash or hang."""
    with closing(Child(make, name)) as child:
        try:
            child.call(_check_rows, timeout=step_timeout and step_timeout + _SECONDS_OF_TRIAL)
        except InputError:
            raise
        except RLSparkError:  # training meets the same fault, and reports or survives it
            return


def _record(env: TaskEnv) -> dict[str, Any]:
    env.reset(seed=0)
    observation, *_, info = env.step(np.zeros(env.task.action_size))
    parts = observation if isinstance(observation, dict) else {"observation": observation}
    # Defaults are left out, so that a setting which a later version adds is no edit.
    robot = env.task.robot
    settings = {each.name: value for each in fields(robot) if (value := getattr(robot, each.name)) != each.default}
    return {
        "robot file": robot.digest,
        "robot settings": encode({name: settings[name] for name in settings if name not in _NOT_RECORDED}),
        "terms": list(info),
        "arrays": {name: f"{array.dtype} {list(array.shape[1:])}" for name, array in env.episodes.own.items()},
        "observations": {key: list(part.shape) for key, part in parts.items()},
        "actions": int(env.task.action_size),
        **controller_record(env.task),
    }
