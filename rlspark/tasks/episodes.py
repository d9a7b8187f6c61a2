"""Runs a task's episodes in a batch of worlds, and keeps the task's own arrays."""

import copy
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.robots.state import RobotState
from rlspark.robots.worlds import RobotWorlds
from rlspark.sim.terrain.settings import SCENE
from rlspark.tasks.batch import TRAINING_EPISODE
from rlspark.tasks.definition import NAMES, Options, TaskDefinition, mode_of, name_taken, sensors_of
from rlspark.tasks.disturbances import Latency, Pushes
from rlspark.tasks.levels import Levels
from rlspark.tasks.randomness import OPTION, Random, Stream
from rlspark.tasks.readings import Readings
from rlspark.tasks.sensors import NEXT_PUSH, SENSED, TEACHER_SENSED, TRUTH

Observation: TypeAlias = Array | dict[str, Array]

_STREAMS = {stream.name.lower(): stream for stream in Stream}


class TaskStep(NamedTuple):
    observations: Observation
    rewards: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]


class TaskEpisodes:
    """A task's methods, called in their order.

    Attributes:
        state: That of the worlds of the last `reset` or `step`.
        steps: How many steps each world's episode has had.
        own: The task's own arrays, by name.
        held: By name, a row that every world has in one of those arrays, whatever the task sets it to.
    """

    def __init__(self, task: TaskDefinition, worlds: RobotWorlds) -> None:
        self._task, self._name, self.worlds = task, type(task).__name__, worlds
        self._seeds, self.steps = np.zeros((2, worlds.size), np.int64)
        self.own: dict[str, Array] = {}
        self.held: dict[str, Array] = {}
        self._pushes = Pushes(task.robot, task.max_episode_steps, self._seeds)
        self._latency = Latency(task.robot, task.randomisation, worlds.size)
        terrain = task.robot.terrain
        self._levels = Levels(task.robot, terrain, worlds.size) if terrain and task.robot.is_floating else None
        # Each key of the observation is also the name of the stream that its noise comes from.
        declared = {SENSED: sensors_of(task), TEACHER_SENSED: task._teacher_sensors}
        self._readings = {key: Readings(sensors, task, worlds.size) for key, sensors in declared.items() if sensors}
        self.first_observations = self.reset(np.arange(worlds.size), self._seeds, None)

    def reset(self, rows: Array, seeds: Array, options: Options | None) -> Observation:
        self._seeds[rows], self.steps[rows] = seeds, 0
        task, options = self._view(rows, {}), options or {}
        if OPTION in options:
            task.randomisation = task.randomisation.overridden(options)
            task.randomisation.check(task.robot)
        task._is_training = TRAINING_EPISODE in options
        before, random = dict(vars(task)), Random(self._seeds[rows], self.steps[rows])
        if mode := mode_of(task):
            task.targets = np.tile(mode.first_targets(task.robot), (len(rows), 1))
        self._pushes.start(rows, task.randomisation, random)
        self._latency.start(rows, task.randomisation, random)
        on_tiles = self._levels.start(rows, options, random.select(Stream.TERRAIN)) if self._levels else {}
        options = {name: value for name, value in options.items() if name != TRAINING_EPISODE}
        placement = self._named(task, "placement", options)
        if mode:  # `placement` may have set them.
            self._latency.hold(rows, task.targets)
        if self._levels and "base_position" in placement:
            self._leave_levels()
            on_tiles = {}
        self.state = self.worlds.reset(rows, **{**on_tiles, **placement})
        self._call(task, "start", self.state, options)
        self._hold(task)
        if mode and np.shape(task.targets)[1:] != mode.first_targets(task.robot).shape:
            raise InputError(f"{self._name} has an action_mode, whose commands are self.targets. Rename your own.")
        observations = self._observe(task, len(rows))
        if self._readings:
            sensed = {
                key: readings.start(rows, self.state, task, random.select(_STREAMS[key]))
                for key, readings in self._readings.items()
            }
            observations = self._with_sensed(rows, sensed, observations)
        assigned = self._assigned(task, before, rows)
        made = {name: self._rows_of(f"self.{name}", each, len(rows)) for name, each in assigned.items()}
        self.own = self.own or {name: np.zeros(array.shape, array.dtype) for name, array in made.items()}
        if made.keys() != self.own.keys():
            raise InputError(f"{self._name}.start must set the same arrays each time, not {', '.join(made)} alone.")
        for name, array in made.items():
            self.own[name][rows] = self._like(name, array)
        return observations

    def step(self, actions: Array) -> TaskStep:
        self.steps += 1
        size, actions = self.worlds.size, np.clip(actions, -1, 1).astype(np.float32, copy=False)
        task = self._view(slice(None), self.own)
        before = dict(vars(task))
        self.state = state = self._move(self._answer(task, "control", actions))
        terms = self._named(task, "reward", state, actions)
        info = {f"reward/{name}": self._numbers(f"The term {name}", term) for name, term in terms.items()}
        rewards = sum(info.values(), np.zeros(size))
        terminated = self._numbers("terminated", self._answer(task, "terminated", state))
        for name, value in self._named(task, "info", state).items():
            info[name] = self._numbers(f"The info {name}", value)
        truncated = self.steps >= task.max_episode_steps
        if self._levels:
            is_over, about_terrain = self._levels.step(state, terminated > 0, truncated, info.get("is_success"))
            truncated, info = truncated | is_over, info | about_terrain
        self._call(task, "update", state, actions)
        self._hold(task)
        observations = self._observe(task, size)
        if self._readings:
            sensed = {
                key: readings.step(actions, state, task, task.random.select(_STREAMS[key]))
                for key, readings in self._readings.items()
            }
            observations = self._with_sensed(slice(None), sensed, observations)
        for name in self._assigned(task, before, slice(None)).keys() - self.own.keys():
            raise InputError(f"{self._name} sets self.{name} in a step. Set it in start() too, so that it is kept.")
        self.own = {name: self._like(name, self._rows_of(f"self.{name}", vars(task)[name], size)) for name in self.own}
        return TaskStep(observations, rewards, terminated > 0, truncated, info)

    def marked_points(self) -> Array:
        """Those of the first world, as [points, 3]."""
        points = self._answer(self._view(slice(None), self.own), "marked_points", self.state)
        return np.reshape(self._rows_of("marked_points", points, self.worlds.size)[0], (-1, 3))

    @property
    def arrays(self) -> list[Array]:
        """All that decides the episodes' futures, apart from the physics. Writing to them restores it."""
        parts = filter(None, (self._pushes, self._latency, *self._readings.values(), self._levels))
        return [self._seeds, self.steps, *self.own.values(), *(array for part in parts for array in part.arrays)]

    def _hold(self, task: TaskDefinition) -> None:
        for name, row in self.held.items():
            setattr(task, name, np.full_like(getattr(task, name), row))

    def _leave_levels(self) -> None:
        """A robot that its task has placed is on no course, and would count as having crossed one at its first step."""
        terrain = self._task.robot.terrain
        if terrain and terrain.columns != (SCENE,):
            raise InputError(
                f"{self._name}.placement gives base_position, and its terrain chooses where each episode starts. "
                'Leave it out. To choose a tile, reset with the option terrain={"kind": ..., "level": ...}.'
            )
        if "state" in vars(self):
            raise InputError(f"{self._name}.placement gives base_position only at times. Give it always, or never.")
        self._levels = None

    def _view(self, rows: Array | slice, own: dict[str, Array]) -> TaskDefinition:
        """The task as its methods see it, for these worlds."""
        task = copy.copy(self._task)
        vars(task).update(own, steps=self.steps[rows].copy(), random=Random(self._seeds[rows], self.steps[rows]))
        return task

    def _move(self, commands: object) -> RobotState:
        self._pushes.apply(self.worlds, self.steps)
        return self.worlds.step(*self._latency.arrived(self.worlds.command_rows(cast(ArrayLike, commands)), self.steps))

    def _call(self, task: TaskDefinition, method: str, *arguments: object) -> object:
        if not isinstance(task.random, Random):
            raise name_taken(self._name, "random")
        if not callable(function := getattr(task, method)):
            raise name_taken(self._name, method)
        if method in _STREAMS:
            task.random.select(_STREAMS[method])
        return function(*arguments)

    def _answer(self, task: TaskDefinition, method: str, *arguments: object) -> object:
        if (answer := self._call(task, method, *arguments)) is None:
            raise InputError(f"{self._name}.{method} returned nothing. End each of its paths with a return.")
        return answer

    def _named(self, task: TaskDefinition, method: str, *arguments: object) -> Mapping[str, ArrayLike]:
        if not isinstance(answer := self._answer(task, method, *arguments), Mapping):
            what = "named terms" if method == "reward" else "named values"
            raise InputError(f'{self._name}.{method} must return {what}, as in {{"name": ...}}.')
        return answer

    def _observe(self, task: TaskDefinition, count: int) -> Observation:
        def checked_part(name: str, part: object) -> Array:
            return self._rows_of(name, part, count).astype(np.float32)

        seen = self._answer(task, "observe", self.state)
        if isinstance(seen, Mapping):
            return {key: checked_part(f"The observation's {key}", part) for key, part in seen.items()}
        return checked_part("The observation", seen)

    def _with_sensed(self, rows: Array | slice, sensed: dict[str, Array], truth: Observation) -> Observation:
        parts = truth if isinstance(truth, dict) else {TRUTH: truth}
        for key in parts.keys() & {*sensed, NEXT_PUSH}:
            raise InputError(f'{self._name}.observe gives "{key}", which rlspark fills. Use another key.')
        if self._task.randomisation.push:
            parts[NEXT_PUSH] = self._pushes.coming(rows, self.steps[rows], self.state)
        return sensed | parts

    def _assigned(self, task: TaskDefinition, before: dict[str, object], rows: Array | slice) -> dict[str, object]:
        """The attributes that were set since `before`, in the order of their names."""
        now = sorted(vars(task).items())
        assigned = {name: each for name, each in now if name not in before or each is not before[name]}
        # `control` reads action_scale from the view, so that one setting may differ between worlds.
        for name in assigned.keys() & NAMES - {"action_scale"}:
            raise name_taken(self._name, name)
        if (task.steps != self.steps[rows]).any():
            raise name_taken(self._name, "steps")
        return assigned

    def _rows_of(self, name: str, value: object, count: int) -> Array:
        array = self._array(name, value)
        if array.shape[:1] != (count,) or array.dtype.kind not in "biuf":
            raise InputError(
                f"{name} in {self._name} must be numbers with a row for each of the {count} worlds, "
                f"not {array.dtype} of shape {array.shape}."
            )
        return array

    def _numbers(self, name: str, value: object) -> Array:
        array = self._array(name, value).astype(np.float64)
        if array.shape not in ((), (self.worlds.size,)):
            raise InputError(f"{name} in {self._name} must be one number for each world, not of shape {array.shape}.")
        return array if array.ndim else np.full(self.worlds.size, array)

    def _array(self, name: str, value: object) -> Array:
        if value is None:
            raise InputError(f"{name} in {self._name} is None. Does the function that computes it lack a return?")
        if callable(value):
            raise InputError(f"{name} in {self._name} is a function, and must be numbers. Call it.")
        return np.asarray(value)

    def _like(self, name: str, array: Array) -> Array:
        """A copy with the type that the array first had."""
        first = self.own[name]
        if array.shape[1:] != first.shape[1:] or not np.can_cast(array.dtype, first.dtype, "same_kind"):
            raise InputError(
                f"self.{name} in {self._name} started as {first.dtype} {first.shape[1:]} for each world, "
                f"and is now {array.dtype} {array.shape[1:]}. Give it its shape and type in start()."
            )
        return array.astype(first.dtype, order="C")
