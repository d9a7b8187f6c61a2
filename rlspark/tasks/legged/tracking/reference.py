"""A clip as a robot should perform it: checked against that robot, on its floor, and at its control rate."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.outlines import lowest_point
from rlspark.sim.simulation import Array
from rlspark.tasks.legged.tracking.clips import Clip, Order

MAX_SECONDS = 600
# No robot keeps up such speeds, in rad/s and m/s, for a hundredth of a clip.
_FASTEST_JOINT, _FASTEST_BASE = 40, 12
# Retargeting leaves a joint a little past its limit, in radians, and the feet a little off the floor, in metres.
_PAST_LIMIT, _OFF_FLOOR = 0.2, 0.25
_CHECKED_FRAMES = 600


class Reference(NamedTuple):
    """Float32, with a row for each step. Velocities are in world axes."""

    base_position: Array
    base_orientation: Array
    joint_positions: Array
    base_velocity: Array
    base_angular_velocity: Array
    joint_velocities: Array
    foot_positions: Array
    """[steps, feet, 3], of their links."""
    clearances: Array
    """[steps, feet]: how far each sole is above the floor."""


def reference_for(
    robot: Robot, feet: Sequence[int], name: str, clip: Clip, fps: float | None, order: Order | None, span: slice
) -> Reference:
    """`span` is in seconds. Raises `InputError` for a clip that cannot be this robot's as it is described."""
    fps, joints = _rate(name, clip, fps), _joints_of(robot, name, clip)
    order, positions = order or clip.order or "xyzw", clip.base[:, :3]
    if np.abs(np.linalg.norm(clip.base[:, 3:], axis=1) - 1).max() > 0.05:
        raise InputError(f"Columns 4 to 7 of {name} are no unit quaternion. A frame is x, y, z, that, and the joints.")
    _check_pace(name, fps, positions, joints)
    rotations = {each: Rotation.from_quat(np.roll(clip.base[:, 3:], -(each == "wxyz"), 1)) for each in ("xyzw", "wxyz")}
    _check_order(robot, feet, name, positions, joints, rotations.pop(order), rotations.popitem())

    times, step = np.arange(len(joints)) / fps, robot.step_seconds
    stop = times[-1] if span.stop is None else span.stop
    if not span.start + 2 * step <= stop <= times[-1] + 1 / fps + step:
        raise InputError(f"{name} lasts {times[-1]:.4g} s, so it has no part from {span.start:g} s to {stop:g} s.")
    if stop - span.start > MAX_SECONDS:
        raise InputError(f"The clip lasts {stop - span.start:.0f} s, and the limit is {MAX_SECONDS}. Give seconds=.")
    steps = np.minimum(span.start + np.arange(round((stop - span.start) / step) + 1) * step, times[-1])
    turned = Slerp(times, Rotation.from_quat(np.roll(clip.base[:, 3:], -(order == "wxyz"), 1)))(steps)
    positions, joints = (make_interp_spline(times, each, k=1)(steps) for each in (positions, joints))
    return _on_floor(robot, feet, name, positions - (*positions[0, :2], 0), turned, joints.clip(*robot.joint_limits))


def _rate(name: str, clip: Clip, given: float | None) -> float:
    in_name = re.findall(r"(\d+(?:\.\d+)?)[ _-]?(?:hz|fps)", Path(name).name, re.IGNORECASE)
    stated = [clip.fps] if clip.fps else sorted(set(map(float, in_name)))
    if given and stated and not any(abs(given - each) <= 0.01 * each for each in stated):
        raise InputError(
            f"{name} says that its rate is {' or '.join(f'{each:g}' for each in stated)} frames a second, not "
            f"fps={given:g}. Leave fps out, or mend what the file or its name says."
        )
    if not (fps := given or (stated[0] if len(stated) == 1 else None)) or not 1 <= fps <= 10_000:
        raise InputError(
            f"{name} does not give one rate of 1 to 10,000 frames a second. Give fps: LAFAN1's sets have 30."
        )
    return fps


def _joints_of(robot: Robot, name: str, clip: Clip) -> Array:
    joints, wanted = clip.joints, robot.joint_names
    if clip.joint_names is not None:
        places = {each.lower().removesuffix("_joint"): at for at, each in enumerate(clip.joint_names)}
        keys = {each: each.lower().removesuffix("_joint") for each in wanted}
        if missing := [each for each, key in keys.items() if key not in places]:
            raise InputError(f"{name} lacks these joints of {robot.name}: {', '.join(missing)}.")
        if len(clip.joint_names) != joints.shape[1] or len(places) != joints.shape[1]:
            raise InputError(f"{name} must name each of its {joints.shape[1]} joints once, and names {len(places)}.")
        joints = joints[:, [places[key] for key in keys.values()]]
    if joints.shape[1] != len(wanted):
        raise InputError(
            f"{name} has {joints.shape[1]} joints, and {robot.name} has {len(wanted)}: {', '.join(wanted)}."
        )
    excess = np.percentile(np.abs(joints - joints.clip(*robot.joint_limits)), 90, axis=0)
    if excess.max() > _PAST_LIMIT:
        raise InputError(
            f"In {name}, {wanted[excess.argmax()]} is often {excess.max():.2g} past its limit, so these are not the "
            f"joints of {robot.name} in radians. Give their order with joints=, or save them as: {', '.join(wanted)}."
        )
    return joints


def _check_pace(name: str, fps: float, positions: Array, joints: Array) -> None:
    joint_speed = np.percentile(np.abs(np.diff(joints, axis=0)).max(axis=1), 99) * fps
    base_speed = np.percentile(np.linalg.norm(np.diff(positions, axis=0), axis=1), 99) * fps
    if joint_speed > _FASTEST_JOINT or base_speed > _FASTEST_BASE:
        raise InputError(
            f"At a rate of {fps:g} frames a second, {name} has joints at {joint_speed:.3g} rad/s and a base at "
            f"{base_speed:.3g} m/s, which no robot can follow. Give its true fps, and its positions in metres."
        )


def _check_order(
    robot: Robot,
    feet: Sequence[int],
    name: str,
    positions: Array,
    joints: Array,
    taken: Rotation,
    other: tuple[str, Rotation],
) -> None:
    """Read in the wrong order, a base may well be upright. But its feet then slide and wander off the floor."""
    first = np.unique(np.linspace(0, len(joints) - 2, _CHECKED_FRAMES // 2).astype(int))
    frames = np.column_stack([first, first + 1]).ravel()

    def unrest(rotations: Rotation) -> float:
        places, clearances = _feet(robot, feet, positions[frames], rotations[frames], joints[frames])
        slide = np.linalg.norm(places[1::2] - places[::2], axis=2).min(axis=1).mean()
        return float(10 * slide + np.abs(clearances.min(axis=1)).mean())

    if unrest(other[1]) < 0.6 * unrest(taken):
        raise InputError(
            f"The feet in {name} stay on the floor only if the order of its quaternions is {other[0]}. "
            f"Give quaternions={other[0]}, or mend the file."
        )


def _on_floor(
    robot: Robot, feet: Sequence[int], name: str, positions: Array, turned: Rotation, joints: Array
) -> Reference:
    places, clearances = _feet(robot, feet, positions, turned, joints)
    floor = float(np.percentile(clearances.min(axis=1), 30))
    if abs(floor) > _OFF_FLOOR:
        raise InputError(f"The feet in {name} are {floor:.2g} m above the floor. Give the base in metres, with z up.")
    step, lowered = robot.step_seconds, np.array([0, 0, floor])
    spins = (turned[1:] * turned[:-1].inv()).as_rotvec() / step
    padded = np.vstack([spins[:1], spins, spins[-1:]])
    reference = Reference(
        base_position=positions - lowered,
        base_orientation=turned.as_quat(),
        joint_positions=joints,
        base_velocity=np.gradient(positions, step, axis=0),
        base_angular_velocity=(padded[1:] + padded[:-1]) / 2,
        joint_velocities=np.gradient(joints, step, axis=0),
        foot_positions=places - lowered,
        clearances=clearances - floor,
    )
    # Rounded, so that every kind of CPU has the same.
    return Reference._make((part.round(4) + 0.0).astype(np.float32) for part in reference)


def _feet(robot: Robot, feet: Sequence[int], positions: Array, turned: Rotation, joints: Array) -> tuple[Array, Array]:
    """For each frame, where each foot's link is, and the height of its sole."""
    description, model = robot.description, robot.description.model
    data, bodies = mujoco.MjData(model), [description.links[foot] for foot in feet]
    base, addresses = model.jnt_qposadr[description.free_joint], model.jnt_qposadr[list(description.joints)]
    places, soles = np.empty((len(joints), len(feet), 3)), np.empty((len(joints), len(feet)))
    for frame, pose in enumerate(np.hstack([positions, np.roll(turned.as_quat(), 1, axis=1)])):
        data.qpos[base : base + 7], data.qpos[addresses] = pose, joints[frame]
        mujoco.mj_kinematics(model, data)
        places[frame], soles[frame] = data.xpos[bodies], [lowest_point(model, data, body) for body in bodies]
    return places, soles
