"""Measures a gripper by opening and closing it in MuJoCo, so that mimics, tendons and linkages need no rules."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.outlines import outline, solid_geoms
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import target_limits
from rlspark.tasks.arm.joints import ArmJoints, actuators_on

_SETTLING_SECONDS, _LEVELS = 0.8, 13
# The fingertips are this share of the way from the hand's last joint to their ends, and at most so many metres.
_TIP_SHARE, _TIP_METRES = 0.1, 0.012
_LEAST_OPENING = 0.01


class Grasp(NamedTuple):
    """How a gripper takes a thing of some width, in the frame of the hand's body."""

    point: Array
    """Where the thing's centre is."""
    inset: float
    """How far the fingers reach beyond that."""
    closed: Array
    """The controls that grip it. They close no further than a thinner thing needs, since that only adds force."""
    open: Array
    """The controls that leave room round the thing."""
    open_pose: Array
    """The positions of the gripper's joints there."""


class Gripper:
    """Its links and actuators are places among the robot's.

    Attributes:
        sides: The links that press on a thing from one side, and from the other.
        links: Those with a solid shape that the arm's last joint carries.
        axes: In the hand's frame. The fingers close along the first column, and point along the third.
        opening: The most room between its fingertips.
    """

    def __init__(self, robot: Robot, joints: ArmJoints) -> None:
        self._robot, self._joints, self.actuators = robot, joints, actuators_on(robot, joints.gripper)
        self._model = model = copy.copy(robot.description.model)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_GRAVITY
        carried = np.isin(model.body_weldid[model.geom_bodyid], [joints.hand, *model.jnt_bodyid[joints.gripper]])
        self._geoms = np.flatnonzero(solid_geoms(model) & carried).tolist()
        ends = np.array(target_limits(robot), float)[:, self.actuators]
        if not self.actuators or not self._geoms or np.abs(ends).max() > 1e9:
            raise self._lacking("fingers with collision shapes, a motor and a range")
        self._links_of_points = np.concatenate(self._each_point()[1])
        self.links = sorted(set(self._links_of_points.tolist()))
        self._find_sides(ends)
        welds = model.body_weldid[list(robot.description.links)]
        self.has_fixed_finger = any((welds[side] == joints.hand).all() for side in self.sides)
        self._controls = np.linspace(*self._closed_and_open(ends), _LEVELS)
        self._settled = [self._settle(controls) for controls in self._controls]
        self._gaps = np.array([np.diff(self._faces(points))[0] for points, _ in self._settled])
        self.opening = round(float(self._gaps.max()), 3)
        if self.opening < _LEAST_OPENING or self._gaps[0] > self.opening / 2:
            raise self._lacking("fingers that open and close on each other")

    def grasp(self, width: float, room: float) -> Grasp:
        """For a thing that is `width` across. The fingers open to `room` for it, if they can."""
        gaps, levels = np.maximum.accumulate(self._gaps), np.arange(_LEVELS)
        holding, points = np.interp(width, gaps, levels), [points for points, _ in self._settled]
        middle = np.interp(holding, levels, [np.mean(self._faces(each)) for each in points])
        reach = np.interp(holding, levels, [(each @ self.axes[:, 2]).max() for each in points])
        across, inset = (points[0][self._is_tip] @ self.axes[:, 1]).mean(), round(width / 4, 4)
        level = min(int(np.searchsorted(gaps, min(room, 0.99 * gaps[-1]))), _LEVELS - 1)
        point = self.axes @ (middle, across, reach - inset)
        closed = np.array([np.interp(np.interp(width / 4, gaps, levels), levels, each) for each in self._controls.T])
        return Grasp(
            point.round(4), inset, closed.round(4), self._controls[level].round(4), self._settled[level][1].round(4)
        )

    def _find_sides(self, ends: Array) -> None:
        """The tips are furthest out while the fingers are closed. They part along the closing axis as those open."""
        model, last = self._model, self._joints.arm[-1]
        anchor, axis = model.jnt_pos[last], model.jnt_axis[last]
        # Of two fingers with a motor each, the first moves alone.
        first = np.arange(ends.shape[1]) == 0
        clouds = [self._settle(np.where(first, end, ends.mean(axis=0)))[0] for end in ends]
        is_moved = np.linalg.norm(clouds[1] - clouds[0], axis=1) > 1e-3
        if not is_moved.any():
            raise self._lacking("fingers that its motor moves")
        is_finger = ~np.isin(model.body_weldid[list(self._robot.description.links)], self._joints.hand)
        outward = np.mean([cloud[is_finger[self._links_of_points]].mean(axis=0) for cloud in clouds], axis=0) - anchor
        outward /= np.linalg.norm(outward)
        forward = axis * np.sign(axis @ outward) if abs(axis @ outward) > 0.6 else outward
        middle = self._settle(ends.mean(axis=0))[0]
        depths = np.max([cloud @ forward for cloud in (*clouds, middle)], axis=0)
        self._is_tip = depths > depths.max() - min(_TIP_SHARE * (depths.max() - anchor @ forward), _TIP_METRES)
        travels = (clouds[1] - clouds[0])[self._is_tip]
        if not len(travels := travels[is_moved[self._is_tip]]):
            raise self._lacking("fingertips that its motor moves")
        closing = np.linalg.svd(travels - np.outer(travels @ forward, forward), full_matrices=False)[2][0]
        closing *= np.sign(closing[np.argmax(np.abs(closing).round(2))])
        self.axes = np.column_stack([closing, np.cross(forward, closing), forward]).round(4)
        owners = self._links_of_points
        places = {
            link: (middle[self._is_tip & (owners == link)] @ closing).mean() for link in set(owners[self._is_tip])
        }
        divide = (min(places.values()) + max(places.values())) / 2
        near = [int(link) for link in sorted(places) if places[link] < divide]
        self.sides = near, [int(link) for link in sorted(places) if link not in near]
        if not near:
            raise self._lacking("two fingers that face each other")

    def _closed_and_open(self, ends: Array) -> tuple[Array, Array]:
        opens_upward = []
        for is_own in np.eye(ends.shape[1], dtype=bool):
            gaps = [np.diff(self._faces(self._settle(np.where(is_own, end, ends.mean(axis=0)))[0])) for end in ends]
            opens_upward.append(bool(gaps[1] > gaps[0]))
        lowest, highest = ends
        return np.where(opens_upward, lowest, highest), np.where(opens_upward, highest, lowest)

    def _faces(self, points: Array) -> tuple[float, float]:
        """How far along the closing axis the inside of each side's tips is."""
        near, far = (
            points[self._is_tip & np.isin(self._links_of_points, side)] @ self.axes[:, 0] for side in self.sides
        )
        return float(near.max()), float(far.min())

    def _settle(self, controls: Array) -> tuple[Array, Array]:
        """The corners of its shapes in the hand's frame, and its joints' positions."""
        model, data = self._model, mujoco.MjData(self._model)
        mujoco.mj_resetDataKeyframe(model, data, 0)
        data.ctrl[self.actuators] = controls
        mujoco.mj_step(model, data, round(_SETTLING_SECONDS / model.opt.timestep))
        hand, points = data.body(self._joints.hand), np.concatenate(self._each_point(data)[0])
        return (points - hand.xpos) @ hand.xmat.reshape(3, 3), data.qpos[model.jnt_qposadr[self._joints.gripper]]

    def _each_point(self, data: mujoco.MjData | None = None) -> tuple[list[Array], list[Array]]:
        """For each geom, its corners in the world, and its link once for each."""
        model, links = self._model, self._robot.description.links
        data = data or mujoco.MjData(model)
        corners = []
        for geom in self._geoms:
            points, radius = outline(model, data, geom)
            ways = np.vstack([np.eye(3), -np.eye(3)]) @ data.xmat[self._joints.hand].reshape(3, 3).T
            corners.append((points[:, None] + radius * ways).reshape(-1, 3) if radius else points)
        owners = [links.index(model.geom_bodyid[geom]) for geom in self._geoms]
        return corners, [np.full(len(points), owner) for points, owner in zip(corners, owners, strict=True)]

    def _lacking(self, what: str) -> InputError:
        hand = self._model.body(self._joints.hand).name
        return InputError(
            f"{self._robot.name} has no gripper on {hand}: it needs {what}. Give a file that has the arm with its "
            "gripper, or name the fingers' links with fingers=."
        )
