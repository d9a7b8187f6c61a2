"""`Simulator`: the description of an environment, which any process can turn into a live one."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlspark.envs import pybullet_envs, sources
from rlspark.envs.building import Env
from rlspark.envs.capture import TEACHER_SENSORS, Capture, capture
from rlspark.envs.description import describe, rebuild
from rlspark.envs.isolation import IsolatedWorld
from rlspark.envs.pool import world_pool
from rlspark.envs.spaces import actions_of, observations_of
from rlspark.envs.task_trial import TaskFacts
from rlspark.envs.trial import Trial, stock_trial, try_out
from rlspark.envs.world import Stepping, World
from rlspark.policy.actions import Actions
from rlspark.policy.observations import Observations
from rlspark.runtime.borrowing import Borrowed
from rlspark.runtime.bundle import File
from rlspark.runtime.cache import WarmCache
from rlspark.settings import checked
from rlspark.sim.files import robots_among
from rlspark.storage.json_values import as_shown
from rlspark.storage.secrets import without_credentials
from rlspark.tasks.batch import Options
from rlspark.tasks.catalogue import training_of
from rlspark.tasks.scoring import Scoring
from rlspark.tasks.sensors import Sensors
from rlspark.tasks.training import TrainingConfig

log = logging.getLogger(__name__)


class Simulator(Borrowed):
    """An environment and its arguments. As a task's argument, it arrives as a live environment for that task alone.

    Args:
        env: A Gymnasium id, "module:Id", "file.py:factory", or a class or function that returns an environment or a
            `RobotTask`. Its code is captured now, and travels with the simulator.
        kwargs: Arguments for the environment. `max_episode_steps` sets a time limit on any of them.

    Attributes:
        reset_options: The `options` of the resets that the collector makes. A curriculum sets them.
    """

    _capture: Capture
    stepping = Stepping()
    reset_options: Options = None

    def __init__(self, env: object, /, **kwargs: object) -> None:
        if isinstance(env, Simulator):
            vars(self).update(vars(env.with_kwargs(**kwargs)))
            return
        env = os.fspath(env) if isinstance(env, os.PathLike) else env
        self._capture = capture(sources.name_of(env), sources.resolve(env), kwargs)

    @property
    def name(self) -> str:
        """What to call it in messages."""
        return self._capture.name

    @property
    def key(self) -> str:
        """Equal for simulators with the same code, arguments and robots' files."""
        return self._capture.key

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._capture.live.kwargs

    @property
    def spec(self) -> EnvSpec | None:
        """The registry's entry, if the environment was named by an id."""
        return self._capture.spec

    @property
    def robot_simulator(self) -> str | None:
        """What `in_simulator` chose, or None."""
        return self._capture.robot.simulator

    @property
    def robot_defaults(self) -> dict[str, object]:
        return dict(self._capture.robot.defaults)

    @property
    def uses_pybullet(self) -> bool:
        """Whether the user's own code imports PyBullet."""
        return "pybullet" in self._capture.imports

    def with_kwargs(self, **kwargs: object) -> "Simulator":
        """A copy with these arguments added or replaced."""
        return self._with_capture(self._capture.with_kwargs(kwargs) if kwargs else self._capture)

    def in_simulator(self, name: str | None, *, if_task: bool = False) -> "Simulator":
        """A copy whose task has its robot in "mujoco" or "pybullet". None changes nothing.

        An environment that is no `RobotTask` is refused when it is built or, with `if_task`, left as it is.
        """
        if name is None:
            return self
        name = checked("simulator", name, Literal["mujoco", "pybullet"])
        robot = self._capture.robot._replace(simulator=name, must_be_task=not if_task)
        return self._with_capture(self._capture.with_robot(robot))

    def with_robot_defaults(self, settings: Mapping[str, object] | None) -> "Simulator":
        """A copy whose robots take those of these settings that they leave open. A stored run may have some."""
        if not settings:
            return self
        robot = self._capture.robot._replace(defaults=tuple(settings.items()))
        return self._with_capture(self._capture.with_robot(robot))

    def with_teacher_sensors(self, sensors: Sensors) -> "Simulator":
        """A copy whose task also reads these sensors in its worlds, under the key `TEACHER_SENSED`."""
        return self.with_kwargs(**{TEACHER_SENSORS: sensors})

    def with_files(self, files: Mapping[str, File]) -> "Simulator":
        """A copy that also carries these files, by the paths that its code will ask for."""
        return self._with_capture(self._capture.with_files(files)) if files else self

    def with_robots_among(self, values: Iterable[object]) -> "Simulator":
        """A copy that also carries each robot that one of these values is the path of, for `make(robot=...)`."""
        return self.with_files(robots_among(values))

    def with_stepping(self, **changes: Any) -> "Simulator":
        other = self.with_kwargs()
        other.stepping = replace(self.stepping, **changes)
        return other

    def with_reset_options(self, options: Options) -> "Simulator":
        other = self.with_kwargs()
        other.reset_options = options
        return other

    def _with_capture(self, captured: Capture) -> "Simulator":
        """A copy. What the trial found is kept only for the same environment."""
        other = object.__new__(Simulator)
        if captured is self._capture:
            vars(other).update(vars(self))
        other._capture = captured
        other.stepping = self.stepping
        other.reset_options = self.reset_options
        return other

    def make(self, **overrides: object) -> Env:
        """A new live environment, for the caller to close."""
        env = self._capture.build(overrides)
        if pybullet_envs.is_bullet(env):
            pybullet_envs.settle(env)
        return env

    def make_world(self, **overrides: object) -> World:
        """A new world, for the caller to close."""
        if self.stepping.isolate or (self.stepping.engine == "compiled" and self.stepping.guards_a_process):
            build = partial(self.with_stepping(isolate=False).make_world, **overrides)
            return IsolatedWorld(build, self.name, self.stepping.step_timeout)
        return World(self.make(**overrides), self.name, self.stepping.log_info)

    @contextmanager
    def lend(self, cache: WarmCache) -> Iterator[Env]:
        with world_pool(cache).borrow(self.key, self.make) as entry:
            inner = entry.value.unwrapped
            # The environment outlives the task, so a task that tidies up after itself must not really close it.
            vars(inner)["close"] = lambda: None
            try:
                yield entry.value
            finally:
                del inner.close

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        return self._capture.spaces.observation

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        return self._capture.spaces.action

    @cached_property
    def observations(self) -> Observations:
        """How a policy flattens the observations. Raises `InputError` for a space that it cannot."""
        return observations_of(self.observation_space)

    @cached_property
    def actions(self) -> Actions:
        """How a policy's outputs become actions. Raises `InputError` for a space that they cannot."""
        return actions_of(self.action_space)

    def check(self) -> None:
        """Raises `InputError` unless a policy can be trained here. Builds two environments, and takes a few steps."""
        _ = self._trial

    def checked(self) -> "Simulator":
        """The simulator after `check`, with its worlds isolated if the trial found that they need it."""
        if not self._trial.needs_isolation or self.stepping.isolate is not None:
            return self
        log.info("Copies of %s disturb each other, so each gets a process of its own.", self.name)
        return self.with_stepping(isolate=True)

    @property
    def scoring(self) -> Scoring:
        """The figures of its episodes beside the return, and the fitnesses that a search can choose from."""
        return self._trial.scoring

    @property
    def time_limit(self) -> float:
        """The steps after which its episodes are truncated, or infinity if it declares none."""
        return self._trial.time_limit

    @property
    def vector_size(self) -> int:
        """The worlds in each instance of a vector environment, or 0 for any other kind."""
        return self._trial.vector_size

    @property
    def task(self) -> TaskFacts | None:
        """What is known of it if it is a `RobotTask`."""
        return self._trial.task

    @property
    def training(self) -> TrainingConfig:
        """The settings that its task learns well with, by algorithm."""
        return self.task.training if self.task else training_of(self.spec, self.kwargs, self.scoring)

    @cached_property
    def _trial(self) -> Trial:
        _ = self.observations, self.actions
        if pybullet_envs.is_stock(self.spec):
            return stock_trial(self.observations, self.spec, self.kwargs)
        trial = try_out(self.name, self.make, self.stepping, self.uses_pybullet)
        self.observations = trial.observations
        return trial

    def describe(self) -> dict[str, Any]:
        """JSON data for `from_description`. Secrets and arguments that only a pickle could hold are withheld.

        `name`, `kwargs` and `factory` identify the environment, and the rest locates its code and its robots.
        """
        return describe(self._capture)

    @classmethod
    def from_description(
        cls, description: Mapping[str, Any], overrides: Mapping[str, object] | None = None
    ) -> "Simulator":
        """Rebuilds a simulator from an id, the class of an environment or a task, or a function in your own files.

        Any other function is refused, and so is code that lies in a run folder.
        """
        simulator = object.__new__(cls)
        simulator._capture = rebuild(description, overrides or {})
        return simulator

    def __deepcopy__(self, memo: object) -> "Simulator":
        return self.with_kwargs()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Simulator) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        shown = (f"{key}={as_shown(key, value)}" for key, value in self.kwargs.items())
        return without_credentials(f"Simulator({', '.join([repr(self.name), *shown])})")
