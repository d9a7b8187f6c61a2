"""Finds a pose in which a robot stands on bent knees, with its feet under its hips and around its weight."""

from collections.abc import Sequence

import numpy as np

from rlspark.errors import InputError
from rlspark.sim.simulation import Array
from rlspark.tasks.legged.builds import build_of
from rlspark.tasks.legged.legs import Leg, Skeleton

# With half of the feet down, carrying the robot should take no more than this share of any motor's torque.
_LOAD = 0.55
_LEVEL, _BALANCED = 0.05, 0.12
_REACHED_METRES = 0.002
_ITERATIONS, _LARGEST_TURN = 40, 0.3


def find_stance(skeleton: Skeleton, legs: Sequence[Leg], drop: float | None = None) -> Array:
    """The position of every joint. It is the file's own start pose, if that stands well.

    `drop` asks for feet that far below the base.
    """
    robot = skeleton.robot
    skeleton.pose(robot.start_pose)
    if drop is None and _stands(skeleton, legs):
        return robot.start_pose
    hips = np.array([skeleton.anchor(pitch_joints(skeleton, leg)[0]) for leg in legs])
    lengths = np.array([_length(skeleton, leg) for leg in legs])
    targets = np.array([skeleton.foot(leg) for leg in legs])
    extensions = build_of(len(legs)).extensions
    drops = [(share * lengths - hips[:, 2]).min() for share in extensions] if drop is None else [drop]
    found = None
    for depth in drops:
        targets[:, 0], targets[:, 2] = hips[:, 0], -depth
        if _bend_all(skeleton, legs, targets) is None:
            continue
        targets[:, 0] += _lean(skeleton, legs)
        if (pose := _bend_all(skeleton, legs, targets)) is not None:
            found = pose
            if _carries(skeleton, legs):
                break
    if found is None:
        raise InputError(
            f"No pose within its limits puts the feet of {robot.name} under its hips"
            f"{'' if drop is None else ' at that height'}. Give pose=, with a position for each of these joints: "
            f"{', '.join(robot.joint_names)}."
        )
    # So that every kind of CPU finds the same pose.
    return found.round(3) + 0.0


def _stands(skeleton: Skeleton, legs: Sequence[Leg]) -> bool:
    """Whether the feet are level and under the weight, and the legs bent and clear of their limits."""
    robot, joints = skeleton.robot, [joint for leg in legs for joint in leg.joints]
    lowest, highest = _usable_range(skeleton)
    if ((robot.start_pose < lowest) | (robot.start_pose > highest))[joints].any():
        return False
    heights = np.array([skeleton.foot(leg)[2] for leg in legs])
    hips = np.array([skeleton.anchor(pitch_joints(skeleton, leg)[0])[2] for leg in legs])
    lengths = np.array([_length(skeleton, leg) for leg in legs])
    extensions, (least, most) = (hips - heights) / lengths, build_of(len(legs)).usable_extensions
    is_level = np.ptp(heights) < _LEVEL * lengths.min()
    is_balanced = abs(_lean(skeleton, legs)) < _BALANCED * lengths.min()
    return bool(is_level and is_balanced and least < extensions.min() and extensions.max() < most)


def pitch_joints(skeleton: Skeleton, leg: Leg) -> tuple[int, int]:
    """The hip and the knee that swing the leg forward."""
    found = [joint for joint in leg.joints if abs(skeleton.axis(joint)[1]) > 0.7]
    if len(found) < 2:
        robot = skeleton.robot
        raise InputError(
            f"The leg of {robot.link_names[leg.foot]} has no hip and knee that turn about the base's y axis, so a "
            f"stance cannot be found. Give pose=, with a position for each of: {', '.join(robot.joint_names)}."
        )
    return found[0], found[1]


def _length(skeleton: Skeleton, leg: Leg) -> float:
    """Of the thigh and the shin together, as seen from the side."""
    points = np.array([*map(skeleton.anchor, pitch_joints(skeleton, leg)), skeleton.foot(leg)])
    return float(np.linalg.norm(np.diff(points[:, ::2], axis=0), axis=1).sum())


def _usable_range(skeleton: Skeleton) -> tuple[Array, Array]:
    lowest, highest = skeleton.robot.joint_limits
    margin = np.minimum(0.1 * (highest - lowest), 0.1)
    return lowest + margin, highest - margin


def _lean(skeleton: Skeleton, legs: Sequence[Leg]) -> float:
    """How far the centre of mass is ahead of the middle of the feet."""
    return float(skeleton.data.subtree_com[skeleton.links[0], 0] - np.mean([skeleton.foot(leg)[0] for leg in legs]))


def _bend_all(skeleton: Skeleton, legs: Sequence[Leg], targets: Array) -> Array | None:
    """Leaves the skeleton in the pose that it finds."""
    pose = skeleton.robot.start_pose
    for leg, target in zip(legs, targets, strict=True):
        if (bent := _bend(skeleton, leg, pose, target)) is None:
            return None
        pose = bent
    skeleton.pose(pose)
    return pose


def _bend(skeleton: Skeleton, leg: Leg, pose: Array, target: Array) -> Array | None:
    """Tries the knee both ways, and takes the one nearer to `pose`. In a tie, only a biped's points forward."""
    skeleton.pose(pose)
    hip, knee = pitch_joints(skeleton, leg)
    backward = np.zeros(len(pose))
    backward[[hip, knee]] = 0.7 * skeleton.axis(hip)[1], -1.4 * skeleton.axis(knee)[1]
    ways = (-1, 1) if leg.has_ankle else (1, -1)
    solutions = [each for way in ways if (each := _reach(skeleton, leg, pose + way * backward, target)) is not None]
    return min(solutions, key=lambda each: round(float(np.linalg.norm(each - pose)), 2), default=None)


def _reach(skeleton: Skeleton, leg: Leg, guess: Array, target: Array) -> Array | None:
    """Inverse kinematics by Gauss-Newton. A flat foot stays turned as it is in the start pose."""
    joints, rows = list(leg.joints), 6 if leg.has_ankle else 3
    lowest, highest = (limits[joints] for limits in _usable_range(skeleton))
    foot_axes = skeleton.data.xmat[skeleton.links[leg.foot]].reshape(3, 3).T
    skeleton.pose(skeleton.robot.start_pose)
    flat, pose = foot_axes.copy(), guess.copy()
    for _ in range(_ITERATIONS):
        pose[joints] = pose[joints].clip(lowest, highest)
        skeleton.pose(pose)
        miss = np.concatenate([target - skeleton.foot(leg), np.cross(foot_axes, flat).sum(axis=0) / 2])[:rows]
        turns = np.linalg.lstsq(skeleton.jacobian(leg)[:rows], miss, rcond=1e-3)[0]
        if np.abs(turns).max() < 1e-6:
            break
        pose[joints] += turns * min(_LARGEST_TURN / np.abs(turns).max(), 1)
    # A leg with no joint to move it sideways lands where it lands.
    return pose if np.abs(miss[:3:2]).max() < _REACHED_METRES else None


def _carries(skeleton: Skeleton, legs: Sequence[Leg]) -> bool:
    robot = skeleton.robot
    force = robot.mass * np.linalg.norm(skeleton.model.opt.gravity) / (len(legs) / 2)
    return all(
        (force * np.abs(skeleton.jacobian(leg)[2]) <= _LOAD * robot.effort_limits[list(leg.joints)]).all()
        for leg in legs
    )
