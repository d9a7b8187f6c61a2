"""A task as a Gymnasium environment."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlspark.policy.parameters import Array
from rlspark.robots.robot import Robot
from rlspark.tasks.definition import TaskDefinition, check_task, sensors_of
from rlspark.tasks.episodes import Observation, TaskEpisodes
from rlspark.tasks.sensors import SENSED, Sensors

_GOAL_METHODS = ("compute_reward", "compute_terminated")
_simulator: ContextVar[str | None] = ContextVar("simulator", default=None)
_teacher_sensors: ContextVar[Sensors | None] = ContextVar("teacher_sensors", default=None)


@contextmanager
def simulated_in(simulator: str | None) -> Iterator[None]:
    """Chooses the simulator of the tasks that become environments in the block, even deep in a user's factory."""
    token = _simulator.set(simulator or _simulator.get())
    try:
        yield
    finally:
        _simulator.reset(token)


@contextmanager
def sensed_for_teacher(sensors: Sensors | None) -> Iterator[None]:
    """The tasks that become environments in the block also read these sensors, under the key `TEACHER_SENSED`."""
    token = _teacher_sensors.set(sensors or _teacher_sensors.get())
    try:
        yield
    finally:
        _teacher_sensors.reset(token)


class TaskEnv(gymnasium.Env[Observation, Array]):
    """`actor_obs` are the keys of the observation that a policy may see, or None if it sees all."""

    render_mode = "rgb_array"

    def __init__(self, task: TaskDefinition, engine: str) -> None:
        check_task(task)
        own = task.robot
        if (robot := own._with_defaults(_simulator.get())) is not own:
            task = _with_robot(task, robot)
        if teacher_sensors := _teacher_sensors.get():
            task = copy.copy(task)
            task._teacher_sensors = teacher_sensors
        self.task, self.episodes = task, TaskEpisodes(task, task.robot.worlds(1, engine))
        self.actor_obs = (SENSED,) if sensors_of(task) else None
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / task.robot.step_seconds)}
        # The goal interface of Gymnasium-Robotics, which hindsight replay looks for on the environment.
        vars(self).update({name: getattr(task, name) for name in _GOAL_METHODS if hasattr(task, name)})
        self.action_space = spaces.Box(-1, 1, (task.action_size,))
        self.observation_space = _space(_first(self.episodes.first_observations))

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Observation, dict[str, float]]:
        super().reset(seed=seed)
        seeds = np.array([self.np_random.integers(2**63) if seed is None else seed])
        return _first(self.episodes.reset(np.arange(1), seeds, options)), {}

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, float]]:
        step = self.episodes.step(np.asarray(action)[None])
        info = {name: values.item() for name, values in step.info.items()}
        return _first(step.observations), step.rewards.item(), step.terminated.item(), step.truncated.item(), info

    def render(self) -> Any:
        return self.episodes.worlds.picture(self.episodes.state, marks=self.episodes.marked_points())

    def close(self) -> None:
        self.episodes.worlds.close()


def _with_robot(task: TaskDefinition, robot: Robot) -> TaskDefinition:
    other = copy.copy(task)
    # The subclass hides a `robot` that is a property, which could not be set.
    other.__class__ = type(type(task).__name__, (type(task),), {"robot": robot})
    other.robot = robot
    return other


def _first(observations: Observation) -> Observation:
    return {key: part[0] for key, part in observations.items()} if isinstance(observations, dict) else observations[0]


def _space(observation: Observation) -> spaces.Space[Any]:
    if isinstance(observation, dict):
        return spaces.Dict({key: _space(part) for key, part in observation.items()})
    return spaces.Box(-np.inf, np.inf, observation.shape)
