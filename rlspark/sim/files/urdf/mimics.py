"""Joints that follow another, as the fingers of a gripper do."""

from collections.abc import Iterator

import mujoco

from rlspark.errors import InputError
from rlspark.sim.files.urdf.elements import Joint, Mimic

WIDENED = "The limits of these mimic joints would stop their leaders, and are widened"
# A mimic's limits are taken for a slip if they leave its leader less than this part of its range.
_LEAST_TRAVEL = 0.25


def add_mimics(spec: mujoco.MjSpec, joints: list[Joint], path: str) -> Iterator[tuple[str, str]]:
    """Adds an equality for each mimic among `joints`, and gives each change that this needs with its joint."""
    by_name = {joint.name: joint for joint in joints}
    for joint in (each for each in joints if each.mimic):
        name, multiplier, offset = _first_leader(joint, by_name, path)
        equality = spec.add_equality(name=joint.name, type=mujoco.mjtEq.mjEQ_JOINT, name1=joint.name, name2=name)
        equality.data[:5] = offset, multiplier, 0, 0, 0
        # ROS moves a mimic whatever its limits are, so makers often leave them with the wrong sign.
        low, high = sorted(offset + multiplier * end for end in spec.joint(name).range)
        if min(high, joint.upper) - max(low, joint.lower) < _LEAST_TRAVEL * (high - low) and high > low:
            set_range(spec.joint(joint.name), min(low, joint.lower), max(high, joint.upper))
            yield WIDENED, joint.name


def _first_leader(joint: Joint, joints: dict[str, Joint], path: str) -> Mimic:
    """How `joint` follows the joint at the head of its chain of mimics."""
    whole, seen = Mimic(joint.name, 1, 0), {joint.name}
    while step := joints[whole.leader].mimic:
        subject = f"Joint {whole.leader} of {path} mimics {step.leader}"
        if step.leader not in joints:
            raise InputError(f"{subject}, and the file has no joint of that name that turns or slides.")
        if step.leader in seen:
            raise InputError(f"{subject}, which follows it in turn. Remove one <mimic>.")
        seen.add(step.leader)
        whole = Mimic(step.leader, whole.multiplier * step.multiplier, whole.offset + whole.multiplier * step.offset)
    return whole


def set_range(joint: mujoco.MjsJoint, lower: float, upper: float) -> None:
    """MuJoCo's limits are both finite, or else both absent."""
    lower, upper = max(lower, -mujoco.mjMAXVAL), min(upper, mujoco.mjMAXVAL)
    joint.range = (0, 0) if upper - lower == 2 * mujoco.mjMAXVAL else (lower, upper)
