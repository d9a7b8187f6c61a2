"""`Robot`: a URDF, xacro or MJCF file, with how it is stepped and driven."""

import copy
import logging
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, fields
from functools import cache, cached_property
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta

from rlspark.errors import InputError, unknown_name
from rlspark.robots import engines
from rlspark.robots.worlds import RobotWorlds
from rlspark.runtime.cache import WarmCache
from rlspark.settings import checked, setting
from rlspark.sim import actuators
from rlspark.sim.description import Description
from rlspark.sim.files import RobotFiles, note_files, read_files
from rlspark.sim.files.urdf.building import WORLD_LINK
from rlspark.sim.scene import SceneSettings, describe
from rlspark.sim.scene.draft import find_links
from rlspark.sim.scene.settings import Iterations
from rlspark.sim.scene.start import joint_limits
from rlspark.sim.simulation import Array

log = logging.getLogger(__name__)

MAX_WORLDS = 2**20
# Users read these from the robot, so where they are None they get their values as it is made.
_FILLED_IN = ("simulator", "timestep", "fixed_base")

_descriptions = WarmCache(capacity=4)
_warn_once = cache(log.warning)
_defaults: ContextVar[Mapping[str, object]] = ContextVar("robot defaults")
_are_drafts = ContextVar("robots are drafts", default=False)


@contextmanager
def drafting() -> Iterator[None]:
    """The robots that are made in the block log no warnings, since they only lead to the one that is used."""
    token = _are_drafts.set(True)
    try:
        yield
    finally:
        _are_drafts.reset(token)


@contextmanager
def using_defaults(settings: Mapping[str, object]) -> Iterator[None]:
    """A robot whose worlds are made in the block takes those of these settings that it was not given."""
    token = _defaults.set({**_defaults.get({}), **settings})
    try:
        yield
    finally:
        _defaults.reset(token)


@dataclass(frozen=True, eq=False, repr=False)
class Robot(SceneSettings):
    """A robot as its URDF, xacro or MJCF file describes it, in the file's scene or on a flat floor at z = 0.

    A path may be one inside `pybullet_data`. A setting for the joints is one number, or one for each of `joint_names`.
    `setup(client, body)` gets PyBullet's ids in each stock world, and can add bodies, terrain and constraints. The
    floor is body 0 and the robot body 1, and links and joints have their names. A URDF's link `i` of `link_names` is
    PyBullet's link `i - 1`. A body with several joints, or with geoms of different friction or filters, takes more.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    solver_iterations: Iterations | None = setting(
        None, "PyBullet's sweeps over contacts and limits. By default 50. Ten are enough for A1, and faster."
    )
    setup: Callable[[int, int], object] | None = None
    _filled_in = frozenset[str]()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.path, str | os.PathLike):
            raise InputError(f"A Robot needs the path of a URDF, xacro or MJCF file, not {self.path!r}.")
        unset = {name for name in _FILLED_IN if getattr(self, name) is None}
        vars(self)["_filled_in"] = self._filled_in | unset
        is_for_pybullet = self.setup is not None or self.solver_iterations is not None
        vars(self)["simulator"] = self.simulator or ("pybullet" if is_for_pybullet else "mujoco")
        if self.setup is not None and self.simulator != "pybullet":
            raise InputError(
                f'The setup of {self.name} calls PyBullet, so it needs simulator="pybullet". '
                "For MuJoCo, put the other bodies in an MJCF scene."
            )
        vars(self).update(timestep=float(self.description.model.opt.timestep), fixed_base=not self.is_floating)
        if cause := engines.why_not_simulated(self):
            raise InputError(
                f'PyBullet cannot simulate {self.name}, because {cause}. simulator="mujoco" takes it as is.'
            )
        for warning in () if _are_drafts.get() else self.warnings:
            _warn_once(f"{self.name}: {warning}")

    @cached_property
    def files(self) -> RobotFiles:
        return read_files(self.path)

    @cached_property
    def description(self) -> Description:
        """Robots with the same files and settings share one, because a task may make its robot at every build."""
        settings = tuple(getattr(self, field.name) for field in fields(SceneSettings))
        key = self.files.path, self.files.digest, pickle.dumps(settings)
        description: Description = _descriptions.get(key) or describe(self.files, self)
        _descriptions[key] = description
        return description

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def digest(self) -> str:
        """Changes when the robot's files do, and not with their folder or the settings."""
        return self.files.digest

    @cached_property
    def joint_names(self) -> tuple[str, ...]:
        """The joints that turn or slide, in the order of their links."""
        return tuple(self.description.model.joint(joint).name for joint in self.description.joints)

    @cached_property
    def link_names(self) -> tuple[str, ...]:
        """The base and then the other links, depth first. A scene's objects are not among them."""
        base, *others = (self.description.model.body(link).name for link in self.description.links)
        return ("world" if base == WORLD_LINK and not self.files.is_mjcf else base, *others)

    @cached_property
    def object_names(self) -> tuple[str, ...]:
        """The scene's bodies that can move, and those of `objects`."""
        return tuple(each.name for each in self.description.objects)

    @cached_property
    def site_names(self) -> tuple[str, ...]:
        model = self.description.model
        return tuple(filter(None, (model.site(site).name for site in range(model.nsite))))

    @cached_property
    def actuator_names(self) -> tuple[str, ...]:
        """What each command of `step` drives."""
        return actuators.control_names(self.description.model)

    @property
    def mass(self) -> float:
        """Of all its links, in kilograms."""
        return float(self.description.masses.sum())

    @property
    def is_floating(self) -> bool:
        return self.description.free_joint is not None

    @cached_property
    def joint_limits(self) -> tuple[Array, Array]:
        """The lowest and the highest positions, infinite where there is no limit."""
        return joint_limits(self.description.model, list(self.description.joints))

    @cached_property
    def effort_limits(self) -> Array:
        """The most torque on each joint, infinite where there is no limit."""
        return actuators.effort_limits(self.description.model)[list(self.description.joints)]

    @cached_property
    def velocity_limits(self) -> Array:
        """The speed at which each joint's motor stops pushing, infinite where there is no limit."""
        limits = dict(zip(self.actuator_names, self.description.speed_limits, strict=True))
        return np.array([limits.get(name, np.inf) for name in self.joint_names])

    @cached_property
    def control_limits(self) -> tuple[Array, Array]:
        """The lowest and the highest commands, infinite where there is no limit."""
        lower, upper = actuators.control_ranges(self.description.model).T
        return lower, upper

    @cached_property
    def position_servos(self) -> Array:
        """For each command, whether it is a target position."""
        return actuators.position_servos(self.description.model) | (self.kp is not None)

    @cached_property
    def start_pose(self) -> Array:
        """The position of each joint at the start."""
        model = self.description.model
        return np.asarray(self.description.start_qpos[model.jnt_qposadr[list(self.description.joints)]])

    @cached_property
    def start_controls(self) -> Array:
        """The commands that go with the start pose: the keyframe's, or else each servo's position and no torque."""
        return np.array(self.description.model.key_ctrl[0])

    @property
    def step_seconds(self) -> float:
        return float(self.description.model.opt.timestep * self.substeps)

    @property
    def warnings(self) -> list[str]:
        """What was repaired in the file, and what may surprise in it."""
        return list(self.description.repairs)

    @cached_property
    def why_not_compiled(self) -> str | None:
        return engines.why_not_compiled(self)

    def describe_visuals(self) -> Description:
        """The scene with the shapes that are only seen."""
        return describe(self.files, self, visual=True)

    def links(self, *patterns: str) -> list[int]:
        """The numbers of the links with these names, in which `*` stands for any text."""
        return [number for pattern in patterns for number in find_links(self.name, self.link_names, pattern)]

    def in_simulator(self, name: str) -> Self:
        """The same robot in "mujoco" or "pybullet"."""
        return self if name == self.simulator else self.with_settings(simulator=name)

    def with_settings(self, **changes: object) -> Self:
        """A copy with other settings. Its files are not read again."""
        for name in changes.keys() - (known := {field.name for field in fields(self)} - {"path"}):
            raise unknown_name("setting of Robot", name, known)
        robot = copy.copy(self)
        vars(robot).update(changes, _filled_in=self._filled_in - changes.keys())
        robot.__post_init__()
        return robot

    def _was_given(self, setting: str) -> bool:
        return setting not in self._filled_in and getattr(self, setting) != getattr(Robot, setting)

    def _with_defaults(self, simulator: str | None = None) -> Self:
        """The robot with the settings of `using_defaults`, and in `simulator` if that is given."""
        defaults = _defaults.get({})
        changes = {name: defaults[name] for name in defaults if name in self._filled_in or getattr(self, name) is None}
        if simulator and (changes or simulator != self.simulator):
            changes["simulator"] = simulator
        return self.with_settings(**changes) if changes else self

    def worlds(self, size: int, engine: str = "auto") -> RobotWorlds:
        """So many copies at their start, on the "compiled" engine or in the "stock" simulator, to be closed."""
        if (robot := self._with_defaults()) is not self:
            return robot.worlds(size, engine)
        note_files(self.path, self.files)
        size = checked("The number of worlds", size, Annotated[int, Meta(ge=1, le=MAX_WORLDS)])
        engine = checked("engine", engine, Literal["auto", "compiled", "stock"])
        if engine != "stock":
            engine = engines.choose_engine(self.name, engine, self.why_not_compiled, self.simulator)
        return RobotWorlds(self, size, engine)

    def __getstate__(self) -> dict[str, object]:
        """The settings and the files travel. The model is far larger, and is built again where it is used."""
        kept = {"_filled_in", "files", *(field.name for field in fields(self))}
        return {name: value for name, value in vars(self).items() if name in kept}

    def __repr__(self) -> str:
        return f"<Robot {self.name}: {len(self.joint_names)} joints, {self.mass:.3g} kg>"
