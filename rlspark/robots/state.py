"""What a reset or a step gives: named views of each world's `Report`."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.sim.simulation import Array, Report, Sizes, split
from rlspark.sim.terrain.scanner import Scanner


class RobotState:
    """Float32 arrays with a row for each world, in SI units and world axes. A quaternion is x, y, z, w.

    A link's pose is that of its frame in the robot's file, and not of its centre of mass. Link 0 is the base.

    Attributes:
        joint_positions, joint_velocities: [worlds, joints]
        torques: What the motors gave each joint in the last substep, [worlds, joints].
        base_position, base_orientation, base_velocity, base_angular_velocity: [worlds, 3 or 4]
        link_positions, link_orientations: [worlds, links, 3 or 4]
        contact_forces: The sum on each link in the last substep, [worlds, links, 3].
    """

    def __init__(self, rows: Array, joints: int, links: int, scanner: Scanner | None = None) -> None:
        self._scanner = scanner
        parts = split(rows, Report.widths(Sizes(joints, links, actuators=0)))
        self.joint_positions, self.joint_velocities, self.base_velocity, self.base_angular_velocity = parts[:4]
        self.torques = parts[4]
        by_link = (part.reshape(len(rows), links, part.shape[1] // links) for part in parts[5:])
        self.link_positions, self.link_orientations, self.contact_forces = by_link
        self.base_position, self.base_orientation = self.link_positions[:, 0], self.link_orientations[:, 0]

    def __len__(self) -> int:
        return len(self.base_position)

    def in_base_frame(self, vectors: Array) -> Array:
        """[worlds, 3] in the base's own axes."""
        columns = np.ascontiguousarray(np.asarray(vectors, np.float32).T).reshape(3, 1, -1)
        terms = self._axes * columns
        return np.ascontiguousarray((terms[0] + terms[1] + terms[2]).T)

    @cached_property
    def local_velocity(self) -> Array:
        """The base's velocity in its own axes: forward, to the left and up."""
        return self.in_base_frame(self.base_velocity)

    @cached_property
    def local_angular_velocity(self) -> Array:
        return self.in_base_frame(self.base_angular_velocity)

    @cached_property
    def down(self) -> Array:
        """The direction of gravity in the base's axes, which is (0, 0, -1) while it is level."""
        return np.ascontiguousarray(-self._axes[2].T)

    @cached_property
    def heading(self) -> Array:
        """[worlds, 2]: the level unit vector along which the base's x points."""
        forward = self._axes[:2, 0]
        return np.asarray(forward / np.sqrt(np.square(forward).sum(axis=0) + np.float32(1e-12))).T

    @cached_property
    def link_heights(self) -> Array:
        """[worlds, links]: how far each link's frame is above the terrain."""
        x, y, z = np.moveaxis(self.link_positions, -1, 0)
        return np.asarray(z - self.ground_at(x, y))

    def ground_at(self, x: Array, y: Array) -> Array:
        """The height of the terrain at any points."""
        if self._scanner is None:
            raise InputError("Heights above the ground need a terrain. Give the Robot terrain=rlspark.Terrain(...).")
        return self._scanner(*np.broadcast_arrays(x, y))

    def scan(self, points: ArrayLike, shifts: Array | float = 0.0) -> Array:
        """[worlds, points]: the base's height above the terrain at points that are ahead of it and to its left.

        `shifts` move each world's points along the world's x and y.
        """
        ahead, left = np.asarray(points, np.float32).reshape(-1, 2).T.copy()
        (x, y), (cosine, sine) = (self.base_position[:, :2] + shifts).T[..., None], self.heading.T[..., None]
        ground = self.ground_at(x + (cosine * ahead - sine * left), y + (sine * ahead + cosine * left))
        return np.asarray(self.base_position[:, 2:] - ground)

    @cached_property
    def _axes(self) -> Array:
        """The base's rotation matrix, as [3, 3, worlds]."""
        x, y, z, w = self.base_orientation.T.copy()
        halved = [
            [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
            [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
            [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
        ]
        return np.asarray(2 * np.array(halved))
