"""Simulates a task's sensors in a batch of worlds: the truth, made late, biased and noisy."""

import math

import numpy as np

from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array, split
from rlspark.tasks.definition import TaskDefinition, mode_of
from rlspark.tasks.observer import Observer
from rlspark.tasks.randomness import Random
from rlspark.tasks.sensors import HeightScan, Moment, Sensors

# A drift takes about this long to wander across its range.
_WANDER_SECONDS = 10


class Readings:
    """Its methods return the actor's observation.

    Attributes:
        arrays: All that it remembers, with a row for each world. Writing to them restores it.
    """

    def __init__(self, sensors: Sensors, task: TaskDefinition, worlds: int) -> None:
        robot, action_size = task.robot, task.action_size
        self._sensors, self._robot = sensors.measured, robot
        self._observer = observer = Observer(sensors, robot, action_size, mode_of(task))
        self._widths = list(observer.inputs.values())
        self._noise = np.repeat([each.noise for each in self._sensors], self._widths).astype(np.float32)
        self._bias = np.repeat([each.bias for each in self._sensors], self._widths).astype(np.float32)
        self._age_ranges = np.array([each.delay for each in self._sensors]).T / robot.step_seconds
        self._no_action = np.zeros((worlds, action_size), np.float32)
        older = math.ceil(self._age_ranges.max())
        self._biases = np.zeros((worlds, len(self._bias)), np.float32)
        self._ages = np.zeros((worlds, len(self._sensors)), np.float32)
        self._past = np.zeros((worlds, older, len(self._bias)), np.float32)
        self._velocities = np.zeros((worlds, 3), np.float32)
        self._kept = np.zeros((worlds, observer.memory_size - action_size), np.float32)
        self.arrays: list[Array] = [self._biases, self._velocities, self._kept]
        if older:
            self.arrays += [self._ages, self._past]
        self._wander = np.zeros((worlds, 3), np.float32)
        self._drifts = any(isinstance(each, HeightScan) and each.drift for each in self._sensors)
        if self._drifts:
            self.arrays.append(self._wander)

    def start(self, rows: Array, state: RobotState, task: object, random: Random) -> Array:
        if self._drifts:
            self._wander[rows] = random.noise(3)
        truth = self._measure(Moment(self._robot, state, np.zeros_like(state.base_velocity), task, self._wander[rows]))
        self._biases[rows] = random.noise(len(self._bias)) * self._bias
        self._velocities[rows], self._kept[rows] = state.base_velocity, 0
        if self._past.size:
            self._ages[rows], self._past[rows] = random.uniform(*self._age_ranges), truth[:, None]
        return self._observe(rows, truth, self._no_action[rows], random)

    def step(self, actions: Array, state: RobotState, task: object, random: Random) -> Array:
        acceleration = (state.base_velocity - self._velocities) / self._robot.step_seconds
        self._velocities[:] = state.base_velocity
        if self._drifts:
            stride = math.sqrt(3 * self._robot.step_seconds / _WANDER_SECONDS)
            np.clip(self._wander + random.noise(3) * stride, -1, 1, out=self._wander)
        truth = self._measure(Moment(self._robot, state, acceleration, task, self._wander))
        return self._observe(slice(None), self._delayed(truth) if self._past.size else truth, actions, random)

    def _measure(self, moment: Moment) -> Array:
        return np.concatenate([sensor.measure(moment) for sensor in self._sensors], axis=1, dtype=np.float32)

    def _delayed(self, truth: Array) -> Array:
        """An age between two steps reads the line between their values."""
        frames = np.concatenate([truth[:, None], self._past], axis=1)
        self._past[:] = frames[:, :-1]
        ages, steps = np.repeat(self._ages, self._widths, axis=1), np.arange(frames.shape[1], dtype=np.float32)
        weights = np.maximum(1 - np.abs(ages[:, None] - steps[:, None]), 0)
        return np.asarray((weights * frames).sum(axis=1))

    def _observe(self, rows: Array | slice, values: Array, actions: Array, random: Random) -> Array:
        values = values + self._biases[rows] + random.noise(len(self._noise)) * self._noise
        readings = dict(zip(self._observer.inputs, split(values, self._widths), strict=True))
        memory = self._observer.next_memory(self._kept[rows], actions)
        observation, self._kept[rows] = self._observer.observe(readings, memory)
        return observation
