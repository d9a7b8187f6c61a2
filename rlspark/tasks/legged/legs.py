"""Finds a robot's legs: the chains of joints whose ends reach lowest in its start pose."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.outlines import outline, solid_geoms
from rlspark.sim.simulation import Array

# A foot is at least this share as far below the base as the lowest, which a hanging hand or a tail is not.
_FOOT_DEPTH = 0.7
# A foot's point is the mean of those that reach within this share as far as the furthest.
_TIP = 0.98
# With more joints than this, a leg has an ankle and a flat foot.
_MOST_JOINTS_WITHOUT_ANKLE = 4


@dataclass(frozen=True, eq=False)
class Leg:
    """Its numbers are places in the robot's `joint_names` and `link_names`."""

    joints: tuple[int, ...]
    """From the hip down, without any that it shares with another leg."""
    foot: int
    point: Array
    """In the foot's frame: the centre of a round foot, the tip of another, or an ankle."""

    @property
    def has_ankle(self) -> bool:
        return len(self.joints) > _MOST_JOINTS_WITHOUT_ANKLE


class Skeleton:
    """A robot whose joints can be posed, with its base at the origin. So all positions are in the base's axes."""

    def __init__(self, robot: Robot) -> None:
        self.robot, self.model = robot, robot.description.model
        self.joints, self.links = np.array(robot.description.joints, int), robot.description.links
        self.data = mujoco.MjData(self.model)
        self.data.qpos[:] = robot.description.start_qpos
        self.data.qpos[self.model.jnt_qposadr[robot.description.free_joint] :][:7] = 0, 0, 0, 1, 0, 0, 0
        self.pose(robot.start_pose)

    def pose(self, positions: Array) -> None:
        self.data.qpos[self.model.jnt_qposadr[self.joints]] = positions
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)

    def anchor(self, joint: int) -> Array:
        return np.array(self.data.xanchor[self.joints[joint]])

    def axis(self, joint: int) -> Array:
        return np.array(self.data.xaxis[self.joints[joint]])

    def foot(self, leg: Leg) -> Array:
        body = self.data.body(self.links[leg.foot])
        return np.asarray(body.xpos + body.xmat.reshape(3, 3) @ leg.point)

    def jacobian(self, leg: Leg) -> Array:
        """How the foot moves and then how it turns, for each of the leg's joints."""
        both = np.zeros((6, self.model.nv))
        mujoco.mj_jac(self.model, self.data, both[:3], both[3:], self.foot(leg), self.links[leg.foot])
        return both[:, self.model.jnt_dofadr[self.joints[list(leg.joints)]]]

    def inertias(self) -> Array:
        """What each joint meets while all the others are free."""
        model, dofs = self.model, self.model.jnt_dofadr[self.joints]
        for stage in (mujoco.mj_tendon, mujoco.mj_makeM, mujoco.mj_factorM):
            stage(model, self.data)
        accelerations = np.empty((len(dofs), model.nv))
        mujoco.mj_solveM(model, self.data, accelerations, np.eye(model.nv)[dofs])
        return np.asarray(1 / accelerations[:, dofs].diagonal())

    def chain(self, body: int) -> tuple[int, ...]:
        """The joints between the base and a body."""
        if not body:
            return ()
        own = np.flatnonzero(self.model.jnt_bodyid[self.joints] == body).tolist()
        return (*self.chain(self.model.body_parentid[body]), *own)


def find_legs(skeleton: Skeleton, feet: Sequence[str] | None) -> list[Leg]:
    """`feet` are patterns for the names of the links that the robot walks on."""
    robot, model = skeleton.robot, skeleton.model
    is_solid = solid_geoms(model)
    links = robot.links(*feet) if feet else range(len(skeleton.links))
    bodies = [skeleton.links[link] for link in links]
    geoms: dict[tuple[int, ...], list[int]] = {}
    for geom in np.flatnonzero(is_solid & np.isin(model.body_weldid[model.geom_bodyid], model.body_weldid[bodies])):
        geoms.setdefault(skeleton.chain(model.geom_bodyid[geom]), []).append(int(geom))
    ends = [chain for chain in geoms if len(chain) > 1 and not any(set(chain) < set(other) for other in geoms)]
    legs = [_leg(skeleton, chain, geoms[chain]) for chain in ends]
    if not feet:
        depths = [-skeleton.foot(leg)[2] for leg in legs]
        legs = [leg for leg, depth in zip(legs, depths, strict=True) if depth > max(_FOOT_DEPTH * max(depths), 0)]
    users = Counter(joint for leg in legs for joint in leg.joints)
    legs = [Leg(tuple(joint for joint in leg.joints if users[joint] == 1), leg.foot, leg.point) for leg in legs]
    _check(skeleton, legs)
    return legs


def _check(skeleton: Skeleton, legs: Sequence[Leg]) -> None:
    sides = [skeleton.foot(leg)[1] > 0 for leg in legs]
    if legs and 2 * sum(sides) == len(legs) and all(len(leg.joints) > 1 for leg in legs):
        return
    robot = skeleton.robot
    found = ", ".join(robot.link_names[leg.foot] for leg in legs) or "none"
    raise InputError(
        f"{robot.name} needs as many feet on its left as on its right, each with a collision shape and two joints or "
        f"more, under a base whose x points forward and z up. The feet found are: {found}. Name them with feet=."
    )


def _leg(skeleton: Skeleton, chain: tuple[int, ...], geoms: list[int]) -> Leg:
    """The foot is whatever reaches furthest from the last joint."""
    model, data, anchor = skeleton.model, skeleton.data, skeleton.anchor(chain[-1])
    tips = {geom: _tip(skeleton, geom, anchor) for geom in geoms}
    furthest = max(geoms, key=lambda geom: tips[geom][1])
    point = anchor if len(chain) > _MOST_JOINTS_WITHOUT_ANKLE else tips[furthest][0]
    body = data.body(model.geom_bodyid[furthest])
    return Leg(chain, skeleton.links.index(body.id), (point - body.xpos) @ body.xmat.reshape(3, 3))


def _tip(skeleton: Skeleton, geom: int, anchor: Array) -> tuple[Array, float]:
    """The end of a shape that is furthest from the anchor, and how far its surface reaches there."""
    points, radius = outline(skeleton.model, skeleton.data, geom)
    distances = np.linalg.norm(points - anchor, axis=1)
    return points[distances >= _TIP * distances.max()].mean(axis=0), float(distances.max() + radius)
