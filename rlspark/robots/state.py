"""What a reset or a step gives: named views of each world's `Report`."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError, unknown_name
from rlspark.robots.model import RobotModel
from rlspark.robots.rotations import compose, rotate
from rlspark.sim.objects import motions_of
from rlspark.sim.simulation import Array, Report, split
from rlspark.sim.terrain.scanner import Scanner


class Frame(NamedTuple):
    position: Array
    orientation: Array


class ObjectState(NamedTuple):
    """The pose and the velocities are those of the object's own frame."""

    position: Array
    orientation: Array
    velocity: Array
    angular_velocity: Array
    joint_positions: Array
    """Of its own hinges and slides, as a drawer has one."""
    joint_velocities: Array
    contact_force: Array
    """The sum on it in the last substep."""
    size_scale: Array


class _Objects(dict[str, ObjectState]):
    def __missing__(self, name: str) -> ObjectState:
        raise unknown_name("object", name, self)


class RobotState:
    """Float32 arrays with a row for each world, in SI units and world axes. A quaternion is x, y, z, w.

    A link's pose is that of its frame in the robot's file, and not of its centre of mass. Link 0 is the base.

    Attributes:
        joint_positions, joint_velocities: [worlds, joints]
        torques: What the motors gave each joint in the last substep, [worlds, joints].
        base_position, base_orientation, base_velocity, base_angular_velocity: [worlds, 3 or 4]
        link_positions, link_orientations: [worlds, links, 3 or 4]
        contact_forces: The sum on each link in the last substep, [worlds, links, 3].
        rows: All of its numbers side by side.
    """

    def __init__(self, rows: Array, robot: RobotModel, scanner: Scanner | None = None) -> None:
        self.rows, self._robot, self._scanner, links = rows, robot, scanner, robot.description.sizes.links
        parts = split(rows, Report.widths(robot.description.sizes))
        self.object_motions, self._object_forces, self._size_scales = parts[8:]
        self.joint_positions, self.joint_velocities, self.base_velocity, self.base_angular_velocity = parts[:4]
        self.torques = parts[4]
        by_link = (part.reshape(len(rows), links, part.shape[1] // links) for part in parts[5:8])
        self.link_positions, self.link_orientations, self.contact_forces = by_link
        self.base_position, self.base_orientation = self.link_positions[:, 0], self.link_orientations[:, 0]

    def __len__(self) -> int:
        return len(self.base_position)

    @cached_property
    def objects(self) -> Mapping[str, ObjectState]:
        """Those of `robot.object_names`, by name.

        Each has `position`, `orientation`, `velocity`, `angular_velocity`, `joint_positions`, `joint_velocities`,
        `contact_force` and `size_scale`.
        """
        states = _Objects()
        for place, (each, motion) in enumerate(motions_of(self._robot.description.objects, self.object_motions)):
            force = self._object_forces[:, 3 * place : 3 * place + 3]
            states[each.name] = ObjectState(*motion, force, self._size_scales[:, place])
        return states

    def frame(self, name: str) -> Frame:
        """The pose of an MJCF file's site, or else of a link or an object. A URDF's frames are links."""
        robot, model = self._robot, self._robot.description.model
        if name not in robot.site_names:
            return self._body_frame(name)
        site, links = model.site(name), robot.description.links
        body, offset = int(site.bodyid[0]), site.pos.astype(np.float32)
        owner = robot.link_names[links.index(body)] if body in links else model.body(body).name
        if body not in links and owner not in self.objects:
            return self._fixed_frame(site.id)
        if body not in links:
            offset = offset * self.objects[owner].size_scale[:, None]
        position, orientation = self._body_frame(owner)
        turn = np.roll(site.quat, -1).astype(np.float32)
        return Frame(position + rotate(orientation, offset), compose(orientation, turn))

    def _body_frame(self, name: str) -> Frame:
        robot = self._robot
        if name in robot.link_names:
            link = robot.link_names.index(name)
            return Frame(self.link_positions[:, link], self.link_orientations[:, link])
        if name not in self.objects:
            raise unknown_name(f"frame of {robot.name}", name, [*robot.site_names, *robot.link_names, *self.objects])
        return Frame(*self.objects[name][:2])

    def _fixed_frame(self, site: int) -> Frame:
        at_start, wxyz = self._robot.description.ground.data, np.empty(4)
        mujoco.mju_mat2Quat(wxyz, at_start.site_xmat[site])
        parts = at_start.site_xpos[site], np.roll(wxyz, -1)
        return Frame(*(np.tile(part.astype(np.float32), (len(self), 1)) for part in parts))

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
        """The base's angular velocity in its own axes."""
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
