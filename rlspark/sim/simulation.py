"""What every engine takes and gives: one row of numbers for each world, in SI units and world axes.

A quaternion is x, y, z, w. A link's pose and velocity are those of its frame in the robot's file.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Sizes(NamedTuple):
    joints: int
    links: int
    actuators: int
    object_joints: tuple[int, ...] = ()
    """For each object, the number of its hinges and slides."""

    @property
    def objects(self) -> int:
        return len(self.object_joints)

    @property
    def object_motions(self) -> int:
        return sum(sum(ObjectMotion.widths(joints)) for joints in self.object_joints)


class ObjectMotion(NamedTuple):
    """The `object_motions` of a pose or a report hold one for each object."""

    position: Array
    orientation: Array
    velocity: Array
    angular_velocity: Array
    joint_positions: Array
    joint_velocities: Array

    @staticmethod
    def widths(joints: int) -> list[int]:
        return [3, 4, 3, 3, joints, joints]


class Pose(NamedTuple):
    """Where an episode starts. Only a base that floats takes the four that are its own."""

    joint_positions: Array
    joint_velocities: Array
    base_position: Array
    base_orientation: Array
    base_velocity: Array
    base_angular_velocity: Array
    object_motions: Array

    @staticmethod
    def widths(sizes: Sizes) -> list[int]:
        return [sizes.joints, sizes.joints, 3, 4, 3, 3, sizes.object_motions]


class Variation(NamedTuple):
    """How a world differs from its robot's file. `com_offset` adds, and the others multiply."""

    mass_scale: Array
    """Each link's mass and inertia."""
    friction: Array
    """The sliding friction of contacts."""
    motor_strength: Array
    """Each actuator's force, after its limit."""
    com_offset: Array
    """Each link's centre of mass, as x, y, z in the link's frame."""
    kp_scale: Array
    kd_scale: Array
    armature_scale: Array
    damping_scale: Array
    joint_friction_scale: Array
    object_mass_scale: Array
    object_size_scale: Array
    """Each object's lengths, about its origin. Its mass stays."""

    @staticmethod
    def widths(sizes: Sizes) -> list[int]:
        joints, links, actuators, objects = sizes.joints, sizes.links, sizes.actuators, sizes.objects
        return [links, 1, actuators, 3 * links, actuators, actuators, joints, joints, joints, objects, objects]


class Report(NamedTuple):
    """Poses are those after the last substep. Torques and forces are those that acted in it."""

    joint_positions: Array
    joint_velocities: Array
    base_velocity: Array
    base_angular_velocity: Array
    torques: Array
    link_positions: Array
    link_orientations: Array
    contact_forces: Array
    object_motions: Array
    object_forces: Array
    object_size_scales: Array

    @staticmethod
    def widths(sizes: Sizes) -> list[int]:
        joints, links, objects = sizes.joints, sizes.links, sizes.objects
        of_objects = [sizes.object_motions, 3 * objects, objects]
        return [joints, joints, 3, 3, joints, 3 * links, 4 * links, 3 * links, *of_objects]


class Lag(NamedTuple):
    """Commands that arrive late: each world holds its `earlier` ones for its first so many `substeps`."""

    earlier: Array
    substeps: Array


def with_lag(commands: Array, lag: Lag | None) -> Array:
    """A row for each world: its commands, its earlier ones, and the substeps for which those hold."""
    return np.column_stack([commands, *(lag or (commands, np.zeros(len(commands), np.float32)))])


def split(rows: Array, widths: Sequence[int]) -> list[Array]:
    """Views of consecutive columns, as in `Report(*split(rows, Report.widths(sizes)))`."""
    return [rows[..., end - width : end] for end, width in zip(accumulate(widths), widths, strict=True)]


class Simulation(ABC):
    """The physics of a number of worlds, each a copy of one scene. `rows` are the numbers of some of them."""

    @abstractmethod
    def start(self, rows: Array, poses: Array, variations: Array) -> Array:
        """Starts these worlds afresh from a `Pose` and a `Variation` each, and returns a float32 `Report` of each."""

    @abstractmethod
    def step(self, commands: Array, lag: Lag | None = None) -> Array:
        """Holds a command on each actuator for all substeps, and returns a float32 `Report` of each world."""

    @abstractmethod
    def push(self, rows: Array, velocities: Array) -> None:
        """Adds to the velocity of each base."""

    def close(self) -> None:  # noqa: B027 (most engines hold only arrays)
        pass


class CompiledSimulation(Simulation):
    """One whose worlds are plain numbers, so that they can be saved and put back into any other of its kind."""

    snapshot_size: int

    @abstractmethod
    def snapshot(self, rows: Array) -> NDArray[np.float32]:
        """All that decides the futures of these worlds, as [rows, snapshot_size]."""

    @abstractmethod
    def restore(self, rows: Array, snapshots: NDArray[np.float32]) -> None:
        """The inverse of `snapshot`."""
