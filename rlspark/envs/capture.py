"""Captures an environment's code, arguments and robots' files, so that any process can build it."""

import hashlib
import pickle
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlspark.envs import building, own_code, pybullet_envs, sources
from rlspark.errors import InputError, SerializationError
from rlspark.robots.robot import using_defaults
from rlspark.runtime.bundle import Bundle, File
from rlspark.sim.bullet.client import import_pybullet
from rlspark.tasks.env import TaskEnv, sensed_for_teacher, simulated_in

# They travel among the arguments, with the code of their classes, and never reach the user's factory.
TEACHER_SENSORS = "teacher's sensors"


class RobotOptions(NamedTuple):
    """What is chosen for a task's robot from outside its code.

    Attributes:
        simulator: "mujoco" or "pybullet", or None for the robot's own.
        must_be_task: Whether an environment that is no `RobotTask` is refused.
        defaults: Settings that a robot takes if it leaves them open.
    """

    simulator: str | None = None
    must_be_task: bool = False
    defaults: tuple[tuple[str, object], ...] = ()


class Live(NamedTuple):
    """The user's own objects. `mentioned` are the registry's entries for the ids that their code spells out."""

    creator: sources.Creator
    mentioned: list[EnvSpec]
    kwargs: dict[str, Any]


class Spaces(NamedTuple):
    observation: gymnasium.Space[Any]
    action: gymnasium.Space[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Capture:
    """All that decides what an environment is when it is built.

    Attributes:
        reference: The text that finds the code again in another program, if any does.
        code: The pickled creator, the user's modules behind it, and the files that are known before it is built.
        arguments: The pickled keyword arguments.
        imports: Every module that the user's code refers to, installed ones too.
    """

    name: str
    reference: str | None
    code: Bundle
    arguments: bytes
    imports: frozenset[str]
    robot: RobotOptions = field(default_factory=RobotOptions)
    _read: dict[str, File] = field(default_factory=dict, init=False)

    @cached_property
    def live(self) -> Live:
        with self.code.open():
            creator, mentioned = pickle.loads(self.code.pickled)
            kwargs = pickle.loads(self.arguments)
        sources.register(mentioned)
        return Live(creator, mentioned, kwargs)

    @property
    def spec(self) -> EnvSpec | None:
        return self.live.creator if isinstance(self.live.creator, EnvSpec) else None

    @cached_property
    def bundle(self) -> Bundle:
        """`code` with the files that the environment reads as it is built. Only a build shows which those are."""
        if not sources.is_built_in(self.spec):
            with suppress(Exception):  # whatever needs the environment reports the fault
                _ = self.spaces
        return self.code.with_files(self._read)

    @cached_property
    def key(self) -> str:
        options = self.robot.simulator, self.robot.defaults
        return hashlib.sha256(self.arguments + repr((self.bundle.digest, options)).encode()).hexdigest()[:32]

    @cached_property
    def spaces(self) -> Spaces:
        with closing(self.build({})) as env:
            for space in ("observation_space", "action_space"):
                if space not in dir(env):  # hasattr would hide a mistake inside a property
                    raise InputError(f"{self.name} has no {space}. Set self.{space} in its __init__.")
            return Spaces(env.observation_space, env.action_space)

    def build(self, overrides: Mapping[str, object]) -> building.Env:
        """A new environment, for the caller to close. Only the first build reads a robot's files from disk."""
        creator, mentioned, kwargs = self.live
        if any(map(pybullet_envs.is_stock, [self.spec, *mentioned])):
            import_pybullet()
        # The modules are left out: `live` has loaded them, or else they are this process's own.
        files = replace(self.code, modules={}).with_files(self._read)
        arguments = {**kwargs, **overrides}
        with (
            files.open(None if overrides else self._read),
            simulated_in(self.robot.simulator),
            using_defaults(dict(self.robot.defaults)),
            sensed_for_teacher(arguments.pop(TEACHER_SENSORS, None)),
        ):
            env = building.build(self.name, creator, arguments)
        if self.robot.must_be_task and not isinstance(env.unwrapped, TaskEnv):
            env.close()
            raise InputError(
                f"Only a RobotTask can change its simulator, and {self.name} is none. "
                f"Leave out simulator={self.robot.simulator!r} (--simulator)."
            )
        return env

    def with_kwargs(self, kwargs: Mapping[str, object]) -> Self:
        """A copy with these arguments added or replaced."""
        merged = dict(sorted({**self.live.kwargs, **kwargs}.items()))
        arguments, imports = _pickled(merged, f"An argument of {self.name}")
        modules = own_code.own_modules(imports - self.code.modules.keys())
        other = replace(
            self,
            code=self.code.with_modules(modules).with_files(self._read),
            arguments=arguments,
            imports=self.imports | imports | own_code.imported_by(modules),
        )
        return other._with_live(self.live._replace(kwargs=merged))

    def with_robot(self, robot: RobotOptions) -> Self:
        if robot == self.robot:
            return self
        return replace(self, code=self.code.with_files(self._read), robot=robot)._with_live(self.live)

    def with_files(self, files: Mapping[str, File]) -> Self:
        """A copy that also carries these files."""
        return replace(self, code=self.code.with_files(self._read).with_files(files))._with_live(self.live)

    def _with_live(self, live: Live) -> Self:
        vars(self)["live"] = live
        return self

    def __getstate__(self) -> dict[str, object]:
        complete = {"code": self.bundle, "bundle": self.bundle, "key": self.key, "_read": {}}
        return {name: value for name, value in vars(self).items() if name not in ("live", "spaces")} | complete


def capture(name: str, source: sources.Source, kwargs: Mapping[str, object]) -> Capture:
    """The environment with its code as it is at this moment."""
    mentioned: list[EnvSpec] = []
    code, imports = _bundled(name, source, mentioned)
    if callable(source.creator):
        texts = [code.pickled, *(module.content for module in code.modules.values())]
        mentioned = sources.registered_ids_in(b"".join(texts))
    if mentioned:
        code, imports = _bundled(name, source, mentioned)
    captured = Capture(name, source.reference, code, b"", frozenset(imports))
    return captured._with_live(Live(source.creator, mentioned, {})).with_kwargs(kwargs)


def _bundled(name: str, source: sources.Source, mentioned: list[EnvSpec]) -> tuple[Bundle, set[str]]:
    pickled, imports = _pickled((source.creator, mentioned), f"The environment {name}")
    modules = own_code.own_modules(imports - source.modules.keys()) | source.modules
    return Bundle(pickled=pickled).with_modules(modules), imports | own_code.imported_by(modules)


def _pickled(value: object, subject: str) -> tuple[bytes, set[str]]:
    try:
        return own_code.pickle_with_imports(value)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise SerializationError(
            f"{subject} cannot travel to the workers: {error}. Create such objects in the environment's __init__."
        ) from error
