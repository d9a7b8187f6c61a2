"""`Simulator`: the description of an environment, which any process can turn into a live one."""

import hashlib
import logging
import os
import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlspark.envs import building, shipping, sources, trust
from rlspark.envs.bullet import stock
from rlspark.envs.isolation import IsolatedWorld
from rlspark.envs.pool import world_pool
from rlspark.envs.spaces import actions_of, observations_of
from rlspark.envs.task_trial import TaskFacts
from rlspark.envs.trial import Trial, try_out
from rlspark.envs.world import Options, Stepping, World
from rlspark.errors import InputError, SerializationError
from rlspark.policy.actions import Actions
from rlspark.policy.observations import Observations
from rlspark.robots.robot import using_defaults
from rlspark.runtime.borrowing import Borrowed
from rlspark.runtime.cache import WarmCache
from rlspark.settings import checked
from rlspark.sim.bullet.client import import_pybullet
from rlspark.sim.files import travel
from rlspark.storage.json_values import as_shown, decode_each, encode
from rlspark.storage.secrets import without_credentials
from rlspark.tasks.env import TaskEnv, simulated_in

log = logging.getLogger(__name__)


class _Live(NamedTuple):
    """The user's own objects. `mentioned` are the registry's entries for the ids that their code spells out."""

    creator: sources.Creator
    mentioned: list[EnvSpec]
    kwargs: dict[str, Any]


class Simulator(Borrowed):
    """An environment and its arguments. As a task's argument, it arrives as a live environment for that task alone.

    Args:
        env: A Gymnasium id, "module:Id", "file.py:factory", or a class or function that returns an environment or a
            `RobotTask`. Its code is captured now, and travels with the simulator.
        kwargs: Arguments for the environment. `max_episode_steps` sets a time limit on any of them.

    Attributes:
        name: What to call it in messages.
        reset_options: The `options` of the resets that the collector makes. A curriculum sets them.
        robot_simulator: What `in_simulator` chose, or None.
    """

    name: str
    stepping = Stepping()
    reset_options: Options = None
    robot_simulator: str | None = None
    _must_be_task = False
    _robot_defaults: tuple[tuple[str, Any], ...] = ()

    def __init__(self, env: Any, /, **kwargs: Any) -> None:
        if isinstance(env, Simulator):
            vars(self).update(vars(env.with_kwargs(**kwargs)))
            return
        env = os.fspath(env) if isinstance(env, os.PathLike) else env
        source = sources.resolve(env)
        self.name = env if isinstance(env, str) else getattr(env, "id", getattr(env, "__name__", type(env).__name__))
        self._reference = source.reference
        self._live = _Live(source.creator, [], {})
        self._capture(source.modules)
        if callable(source.creator):
            texts = [self._code, *(module.source for module in self._code_modules.values())]
            self._live = self._live._replace(mentioned=sources.registered_ids_in(b"".join(texts)))
            self._capture(source.modules)
        self._bind(kwargs)

    def _capture(self, files: dict[str, shipping.Module]) -> None:
        self._code, imports = _pickled((self._creator, self._live.mentioned), f"The environment {self.name}")
        self._code_modules = sources.with_robot_digests(shipping.own_modules(imports - files.keys()) | files)
        self._robots = travel.packed(sources.robots_read_by(self._code_modules))

    def _bind(self, kwargs: dict[str, Any]) -> None:
        self._live = self._live._replace(kwargs=dict(sorted(kwargs.items())))
        self._arguments, imports = _pickled(self.kwargs, f"An argument of {self.name}")
        self._modules = {**shipping.own_modules(imports - self._code_modules.keys()), **self._code_modules}
        for derived in ("key", "_spaces", "observations", "actions", "_trial"):
            vars(self).pop(derived, None)

    @cached_property
    def key(self) -> str:
        """Equal for simulators with the same code, arguments and robots' files."""
        digests = sorted({files.digest for files in self._gather_robots().values()})
        robots = self.robot_simulator, self._robot_defaults, digests
        content = self._code + self._arguments + repr((self._modules, robots)).encode()
        return hashlib.sha256(content).hexdigest()[:32]

    def _gather_robots(self) -> travel.FilesByPath:
        """Builds it once to see which robots' files that reads, and keeps them to travel along."""
        code = b"".join([self._code, *(module.source for module in self._modules.values())])
        with travel.recording() as read, suppress(Exception):  # whatever needs the environment reports the fault
            if sources.may_make_robots(self._creator, code):
                self._build(self.kwargs).close()
        self._robots = self._robots | travel.packed(read)
        return read

    @cached_property
    def _live(self) -> _Live:
        """They travel inside `_code` and `_arguments`, which can be loaded only after `_modules`."""
        shipping.install(self._modules)
        with travel.providing(self._robots):
            (creator, mentioned), kwargs = pickle.loads(self._code), pickle.loads(self._arguments)
        sources.register(mentioned)
        return _Live(creator, mentioned, kwargs)

    @property
    def _creator(self) -> sources.Creator:
        return self._live.creator

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._live.kwargs

    def with_kwargs(self, **kwargs: Any) -> "Simulator":
        """A copy with these arguments added or replaced."""
        other = object.__new__(Simulator)
        vars(other).update(vars(self))
        if kwargs:
            other._bind({**self.kwargs, **kwargs})
        return other

    def in_simulator(self, name: str | None, *, if_task: bool = False) -> "Simulator":
        """A copy whose task has its robot in "mujoco" or "pybullet". None changes nothing.

        An environment that is no `RobotTask` is refused when it is built or, with `if_task`, left as it is.
        """
        if name is None:
            return self
        other = self.with_kwargs()
        other.robot_simulator = checked("simulator", name, Literal["mujoco", "pybullet"])
        other._must_be_task = not if_task
        other._bind(self.kwargs)
        return other

    def _with_robot_defaults(self, settings: dict[str, Any] | None) -> "Simulator":
        """A copy whose robots take those of these settings that they leave open. A stored run may have some."""
        if not settings:
            return self
        other = self.with_kwargs()
        other._robot_defaults = tuple(settings.items())
        other._bind(self.kwargs)
        return other

    def with_stepping(self, **changes: Any) -> "Simulator":
        other = self.with_kwargs()
        other.stepping = replace(self.stepping, **changes)
        return other

    def with_reset_options(self, options: Options) -> "Simulator":
        other = self.with_kwargs()
        other.reset_options = options
        return other

    def make_world(self, **overrides: Any) -> World:
        """A new world, for the caller to close."""
        if self.stepping.isolate or (self.stepping.engine == "compiled" and self.stepping.guards_a_process):
            build = partial(self.with_stepping(isolate=False).make_world, **overrides)
            return IsolatedWorld(build, self.name, self.stepping.step_timeout)
        return World(self.make(**overrides), self.name, self.stepping.log_info)

    def make(self, **overrides: Any) -> gymnasium.Env[Any, Any]:
        """A new live environment, for the caller to close."""
        env = self._build({**self.kwargs, **overrides})
        if stock.is_bullet(env):
            stock.settle(env)
        return env

    def _build(self, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
        if any(map(stock.is_stock, [self.spec, *self._live.mentioned])):
            import_pybullet()
        defaults = dict(self._robot_defaults)
        with simulated_in(self.robot_simulator), using_defaults(defaults), travel.providing(self._robots):
            env = building.build(self.name, self._creator, kwargs)
        if self._must_be_task and not isinstance(env.unwrapped, TaskEnv):
            env.close()
            raise InputError(
                f"Only a RobotTask can change its simulator, and {self.name} is none. "
                f"Leave out simulator={self.robot_simulator!r} (--simulator)."
            )
        return env

    @contextmanager
    def lend(self, cache: WarmCache) -> Iterator[gymnasium.Env[Any, Any]]:
        with world_pool(cache).borrow(self.key, self.make) as entry:
            inner = entry.value.unwrapped
            # The environment outlives the task, so a task that tidies up after itself must not really close it.
            inner.close = lambda: None
            try:
                yield entry.value
            finally:
                del inner.close

    @property
    def spec(self) -> EnvSpec | None:
        """The registry's entry, if the environment was named by an id."""
        return self._creator if isinstance(self._creator, EnvSpec) else None

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        return self._spaces[0]

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        return self._spaces[1]

    @cached_property
    def observations(self) -> Observations:
        """How a policy flattens the observations. Raises `InputError` for a space that it cannot."""
        return observations_of(self.observation_space)

    @cached_property
    def actions(self) -> Actions:
        """How a policy's outputs become actions. Raises `InputError` for a space that they cannot."""
        return actions_of(self.action_space)

    @cached_property
    def _spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        with closing(self._build(self.kwargs)) as env:
            for space in ("observation_space", "action_space"):
                if space not in dir(env):  # hasattr would hide a mistake inside a property
                    raise InputError(f"{self.name} has no {space}. Set self.{space} in its __init__.")
            return env.observation_space, env.action_space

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
    def walks(self) -> bool:
        """Whether it is a walking robot, and so reports metres."""
        return self._trial.walks

    @property
    def vector_size(self) -> int:
        """The worlds in each instance of a vector environment, or 0 for any other kind."""
        return self._trial.vector_size

    @property
    def task(self) -> TaskFacts | None:
        """What is known of it if it is a `RobotTask`."""
        return self._trial.task

    @property
    def uses_pybullet(self) -> bool:
        """Whether the user's own code calls PyBullet."""
        texts = (self._code, *(module.source for module in self._modules.values()))
        return not stock.is_stock(self.spec) and any(re.search(rb"pybullet\b", text) for text in texts)

    @cached_property
    def _trial(self) -> Trial:
        _ = self.observations, self.actions
        if stock.is_stock(self.spec):
            return Trial(self.observations, stock.is_walker(self.spec), needs_isolation=False)
        trial = try_out(self.name, self.make, self.stepping, self.uses_pybullet)
        self.observations = trial.observations
        return trial

    def describe(self) -> dict[str, Any]:
        """JSON data for `from_description`. Secrets and arguments that only a pickle could hold are withheld.

        `name`, `kwargs` and `factory` identify the environment, and the rest locates its code.
        """
        description = {"name": self.name, "kwargs": self.kwargs, "source": self._reference}
        if self.spec is None:
            factory = encode(self._creator)
            return {**encode(description), **({"factory": factory} if "parts" in factory else {})}
        entry = self.spec.entry_point
        entry_point = entry if isinstance(entry, str) else sources.reference_to(entry)
        if entry_point and not self.spec.additional_wrappers:  # another program may lack the call that registered it
            defaults = {**self.spec.kwargs, "max_episode_steps": self.spec.max_episode_steps}
            description["registered"] = {"source": entry_point, "kwargs": defaults}
        return dict(encode(description))

    @classmethod
    def from_description(
        cls, description: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
    ) -> "Simulator":
        """Rebuilds a simulator from an id, the class of an environment or a task, or a function in your own files.

        Any other function is refused, and so is code that lies in a run folder.
        """
        name, registered = description["name"], decode_each(dict(description)).get("registered")
        kwargs = {**decode_each(description["kwargs"]), **(overrides or {})}
        if withheld := [key for key in description["kwargs"] if key not in kwargs]:
            raise InputError(
                f"Cannot rebuild the environment {name}: its argument {withheld[0]} was not recorded. "
                f"Give it again with --env-arg {withheld[0]}=VALUE, or through env= in Python."
            )
        try:
            if description["source"] is None:
                raise InputError("Its code exists only in the program that defined it.")
            trust.check_arguments([value for key, value in kwargs.items() if key not in (overrides or {})])
            try:
                simulator = cls(trust.trusted(description["source"]), **kwargs)
            except InputError:
                if not registered:
                    raise
                trust.check_arguments(registered["kwargs"])
                simulator = cls(trust.trusted(registered["source"]), **{**registered["kwargs"], **kwargs})
        except InputError as error:
            raise InputError(
                f"Cannot rebuild the environment {name}. {error} Name the environment yourself: "
                "with --env file.py:factory, as ENV of `rlspark train`, or as env in Python."
            ) from None
        simulator.name = name
        return simulator

    def __getstate__(self) -> dict[str, Any]:
        _ = self.key
        return {name: value for name, value in vars(self).items() if name not in ("_live", "_spaces")}

    def __deepcopy__(self, memo: Any) -> "Simulator":
        return self.with_kwargs()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Simulator) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        shown = (f"{key}={as_shown(key, value)}" for key, value in self.kwargs.items())
        return without_credentials(f"Simulator({', '.join([repr(self.name), *shown])})")


def _pickled(value: Any, subject: str) -> tuple[bytes, set[str]]:
    try:
        return shipping.pickle_with_imports(value)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise SerializationError(
            f"{subject} cannot travel to the workers: {error}. Create such objects in the environment's __init__."
        ) from error
