"""Shows whether each row of a task depends on its own world and seed, and on nothing else.

The task plays on made-up states, the same each time. Physics would be slower, and would magnify rounding.
"""

import math
import pickle
import random
import warnings
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.robots.engines import make_scanner
from rlspark.robots.state import RobotState
from rlspark.robots.worlds import RobotWorlds, Start
from rlspark.sim.simulation import Lag
from rlspark.tasks.definition import TaskDefinition
from rlspark.tasks.episodes import Observation, TaskEpisodes

_STEPS = 16
# No joint or axis count is likely to equal these, which would let a wrong broadcast pass.
_FEWEST_WORLDS, _MOST_WORLDS = 37, 1021
_WORLDS_ALONE = 4
# Rounding, as (absolute, relative to an output's largest value). The same batch rounds the same way, so there even a
# weight that a global counter raises over millions of steps shows.
_SAME_BATCH, _OTHER_BATCH = (0.0, 1e-7), (1e-6, 1e-4)

# What a task gave at a reset or in a step, by what messages call it.
Outputs: TypeAlias = dict[str, Array]


class _Script(NamedTuple):
    """What happens in each world. `states` are [worlds, steps + 1, numbers], and `actions` [worlds, steps, size]."""

    seeds: Array
    first_steps: Array
    states: Array
    actions: Array

    def of(self, rows: Array | slice) -> "_Script":
        return _Script._make(column[rows] for column in self)


def check_rows(task: TaskDefinition, states: list[RobotState]) -> None:
    """Raises `InputError` for a task whose results depend on other worlds, on outside state or on chance.

    It plays once from the start on `states`, which are real. Then it plays from times all over the episode on wild
    states, which reach the branches for late steps and for failures.
    """
    real, limit = np.vstack([state.rows for state in states]), int(task.max_episode_steps)
    rng, steps = np.random.default_rng(0), min(_STEPS, limit)
    size = min(max(math.ceil(limit / steps), _FEWEST_WORLDS), _MOST_WORLDS)
    actions = rng.uniform(-1, 1, (size, steps, task.action_size)).astype(np.float32)
    early = _Script(np.arange(size), np.zeros(size, int), rng.choice(real, (size, steps + 1)), actions)
    noise = np.geomspace(0.01, 10, size)[:, None, None] * rng.standard_normal(early.states.shape, np.float32)
    late = early._replace(
        first_steps=np.minimum(np.arange(size) * steps, limit - steps),
        states=(early.states + noise).astype(np.float32),
    )
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for script in (early, late):
            _check_script(task, script)


def _check_script(task: TaskDefinition, script: _Script) -> None:
    name, size = type(task).__name__, len(script.seeds)
    before = _global_generators()
    together = list(_play(task, script))
    between = _global_generators()
    # Other worlds take a turn after each of ours, as the rest of a batch does in training.
    neighbours = _play(task, script.of(slice(None, None, -1))._replace(seeds=script.seeds + size))
    turns = zip_longest(_play(task, script), neighbours)
    again = [ours for ours, _ in turns if ours]
    for module, state in _global_generators().items():
        if before[module] != between[module] != state:  # once could have been another thread
            raise InputError(f"{name} draws from {module}, which a run's seed does not decide. Draw from self.random.")
    if output := _first_difference(together, again, slice(None), _SAME_BATCH):
        raise InputError(
            f"In {name}, {output} came out differently for the same seeds, states and actions. Draw only from "
            "self.random, and keep whatever changes in an array that start() sets, as in self.goal = ... "
            "A dict, a list, a generator or a global is shared by all worlds, and no checkpoint holds it."
        )
    for row in np.linspace(0, size - 1, _WORLDS_ALONE).astype(int)[:, None]:
        if output := _first_difference(together, list(_play(task, script.of(row))), row, _OTHER_BATCH):
            raise InputError(
                f"In {name}, {output} differs between a world alone and the same world among others, so its rows "
                "depend on each other. Give axis= to each sum, mean, norm, max, any and all. Draw from self.random "
                "for all worlds, and choose among the results with np.where."
            )


def _play(task: TaskDefinition, script: _Script) -> Iterator[Outputs]:
    """Ends early at an exception of the task's own, which a made-up state may well have caused."""
    worlds = _ScriptedWorlds(task, script.states)
    try:
        episodes = TaskEpisodes(task, worlds)
        observations = episodes.reset(np.arange(worlds.size), script.seeds, None)
        yield worlds.given | _kept(episodes, observations)
        episodes.steps[:] = script.first_steps
        for actions in script.actions.swapaxes(0, 1):
            step = episodes.step(actions)
            yield worlds.given | step.info | {"terminated": step.terminated} | _kept(episodes, step.observations)
    except InputError:
        raise
    except Exception:
        return


class _ScriptedWorlds(RobotWorlds):
    """Has no physics. `given` is what it was told last, with a row for each world."""

    def __init__(self, task: TaskDefinition, states: Array) -> None:
        self.size, self._robot, self._states, self._time = len(states), task.robot, states, 0
        self.given: Outputs = {}

    def reset(self, rows: ArrayLike | None = None, **start: Start) -> RobotState:
        self.given = dict(_flat("the placement", start))
        return self._scripted()

    def command_rows(self, commands: ArrayLike) -> Array:
        self.given = {"control": np.array(commands)}
        return np.zeros((self.size, len(self._robot.actuator_names)))

    def step(self, commands: ArrayLike, lag: Lag | None = None) -> RobotState:
        self._time += 1
        return self._scripted()

    def push(self, velocities: ArrayLike, rows: ArrayLike | None = None) -> None:
        pass

    def _scripted(self) -> RobotState:
        rows = self._states[:, self._time].copy()
        return RobotState(rows, self._robot, make_scanner(self._robot))


def _flat(name: str, value: object) -> Iterator[tuple[str, Array]]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _flat(f"{name}'s {key}", part)
    else:
        yield name, np.array(value)


def _kept(episodes: TaskEpisodes, observations: Observation) -> Outputs:
    own = {f"self.{name}": array.copy() for name, array in episodes.own.items()}
    if isinstance(observations, dict):
        return own | {f"the observation's {key}": part for key, part in observations.items()}
    return own | {"the observation": observations}


def _global_generators() -> dict[str, bytes]:
    return {"np.random": pickle.dumps(np.random.get_state()), "Python's random": pickle.dumps(random.getstate())}


def _first_difference(
    together: list[Outputs], other: list[Outputs], rows: Array | slice, error: tuple[float, float]
) -> str | None:
    """The first output in which `other` is not these `rows` of `together`, beyond rounding."""
    for whole, part in zip(together, other, strict=False):
        for name in (name for name in whole if name in part):
            values = whole[name].astype(np.float64)
            # A placement or a command may be one value for all worlds.
            expected = values if values.shape == part[name].shape or not values.ndim else values[rows]
            rounding = error[0] + error[1] * np.abs(values[np.isfinite(values)]).max(initial=0)
            if not np.allclose(part[name], expected, rtol=0, atol=rounding, equal_nan=True):
                return name
    return None
