"""Compares rlspark's reading of robot files with another reader's: Pinocchio's for URDF, and MuJoCo's own for MJCF.

    python -m scripts.compare_robot_files FILE...

It prints a row for each file, and exits with 1 if a file that both read differs by more than 1%. Pinocchio comes from
`pip install pin`.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np
import pinocchio

from rlspark import InputError
from rlspark.sim.files import RobotFiles, RobotSpec, build_spec, read_files
from rlspark.sim.files.documents import parse
from rlspark.sim.files.macros import has_macros

TOLERANCE = 0.01
POSES = 5
STEPS = 100


class Differences(NamedTuple):
    """The largest relative difference of each kind."""

    mass: float
    limits: float
    accelerations: float


def against_pinocchio(files: RobotFiles, with_repairs: bool) -> Differences:
    """Accelerations are from rest, in random poses and under random torques, with each joint free.

    `with_repairs` gives Pinocchio our values for the links and limits that were repaired, to judge all the others.
    """
    robot = build_spec(files)
    ours = robot.spec.compile()
    root = parse(Path(files.path).read_bytes(), files.path)
    if has_macros(root):
        root = parse(files.xml, files.path)
    if with_repairs:
        _copy_repairs(root, robot, ours)
    theirs = _read_in_pinocchio(root, robot)
    joints = [theirs.joints[theirs.getJointId(name)] for name in robot.joint_names]
    our_limits, their_limits = [], []
    for name, joint in zip(robot.joint_names, joints, strict=True):
        our_limits += [robot.effort_limits.get(name, 0), robot.velocity_limits.get(name, 0), *ours.joint(name).range]
        ends = theirs.lowerPositionLimit[joint.idx_q], theirs.upperPositionLimit[joint.idx_q]
        their_limits += [theirs.effortLimit[joint.idx_v], theirs.velocityLimit[joint.idx_v]]
        their_limits += ends if joint.nq == 1 and ends[0] < ends[1] else (0, 0)
    their_limits = [each if np.isfinite(each) else 0 for each in their_limits]
    random = np.random.default_rng(0)
    return Differences(
        mass=_difference([ours.body_mass.sum()], [sum(inertia.mass for inertia in theirs.inertias)]),
        limits=_difference(our_limits, their_limits),
        accelerations=max(_acceleration_difference(robot, ours, theirs, joints, random) for _ in range(POSES)),
    )


def _read_in_pinocchio(root: Element, robot: RobotSpec) -> Any:
    root[:] = [element for element in root if element.tag in ("link", "joint")]
    for link in root.findall("link"):
        link[:] = link.findall("inertial")
    for element in root.iter():  # Pinocchio drops an <inertial> if a space follows one of its numbers.
        element.attrib = {name: value.strip() for name, value in element.items()}
    top = {joint.get("type") for joint in root.findall(f"joint/child[@link='{robot.base}']/..")}
    root_joint = [pinocchio.JointModelFreeFlyer()] if robot.floats and not top else []
    return pinocchio.buildModelFromXML(tostring(root, "unicode"), *root_joint)


def _copy_repairs(root: Element, robot: RobotSpec, model: Any) -> None:
    for sentence in robot.repairs:
        change, _, names = sentence.removesuffix(".").rpartition(": ")
        for name in names.split(", "):
            if "mimic" in change:
                for limit in root.findall(f"joint[@name='{name}']/limit"):
                    limit.attrib.update(zip(("lower", "upper"), map(str, model.joint(name).range), strict=True))
            elif re.search("inertia|1 mg", change):
                # A repair may be evened out on the links that are welded to this one.
                for body in np.flatnonzero(model.body_weldid == model.body(name).weldid):
                    for link in root.findall(f"link[@name='{model.body(body).name}']"):
                        link[:] = [_inertial(model.body(body))]


def _inertial(body: Any) -> Element:
    axes = pinocchio.Quaternion(*body.iquat).matrix()
    matrix = axes * body.inertia @ axes.T
    inertial = Element("inertial")
    SubElement(inertial, "origin", xyz=" ".join(map(str, body.ipos)))
    SubElement(inertial, "mass", value=str(body.mass[0]))
    entries = {f"i{'xyz'[i]}{'xyz'[j]}": str(matrix[i, j]) for i in range(3) for j in range(i, 3)}
    SubElement(inertial, "inertia", entries)
    return inertial


def _acceleration_difference(
    robot: RobotSpec, ours: Any, theirs: Any, joints: list[Any], random: np.random.Generator
) -> float:
    data, pose, torques = mujoco.MjData(ours), pinocchio.neutral(theirs), np.zeros(theirs.nv)
    for name, joint in zip(robot.joint_names, joints, strict=True):
        position = random.uniform(*np.clip(ours.joint(name).range if ours.joint(name).limited else (-3, 3), -3, 3))
        # Pinocchio keeps a continuous joint's cosine and sine.
        pose[joint.idx_q : joint.idx_q + joint.nq] = position if joint.nq == 1 else (np.cos(position), np.sin(position))
        data.joint(name).qpos = position
        data.joint(name).qfrc_applied = torques[joint.idx_v] = random.uniform(-1, 1)
    mujoco.mj_forward(ours, data)
    expected = pinocchio.aba(theirs, theirs.createData(), pose, np.zeros(theirs.nv), torques)
    found = [data.joint(name).qacc_smooth[0] for name in robot.joint_names]
    return _difference(found, [expected[joint.idx_v] for joint in joints], least=1)


def against_mujoco(files: RobotFiles) -> Differences:
    """For accelerations, it compares the velocities after some steps under random controls, with contacts."""
    ours, theirs = build_spec(files).spec.compile(), mujoco.MjModel.from_xml_path(files.path)
    velocities = []
    for model in (ours, theirs):
        data, random = mujoco.MjData(model), np.random.default_rng(0)
        mujoco.mj_resetDataKeyframe(model, data, 0 if model.nkey else -1)
        for _ in range(STEPS):
            data.ctrl = random.uniform(-0.1, 0.1, model.nu)
            mujoco.mj_step(model, data)
        velocities.append(data.qvel)
    return Differences(
        mass=_difference(ours.body_mass, theirs.body_mass),
        limits=_difference(ours.jnt_range, theirs.jnt_range),
        accelerations=_difference(velocities[0], velocities[1]),
    )


def _difference(ours: Any, theirs: Any, least: float = 1e-9) -> float:
    errors = np.abs(np.subtract(ours, theirs)) / np.maximum(np.abs(theirs), least)
    return float(np.nan_to_num(errors, nan=np.inf).max(initial=0))


def compare(path: str) -> tuple[str, str]:
    """The verdict, and its details."""
    try:
        files = read_files(path)
        build_spec(files).spec.compile()
    except (InputError, ValueError) as error:
        return "refused", " ".join(str(error).split())
    try:
        found = against_mujoco(files) if files.is_mjcf else against_pinocchio(files, with_repairs=False)
        verdict = "agrees"
        if max(found) > TOLERANCE:
            is_repaired = not files.is_mjcf and max(against_pinocchio(files, with_repairs=True)) <= TOLERANCE
            verdict = "agrees but for repairs" if is_repaired else "differs"
    except ValueError as error:
        return "read only by rlspark", " ".join(str(error).split())
    return verdict, ", ".join(f"{name} {value:.0e}" for name, value in found._asdict().items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", metavar="FILE")
    verdicts: Counter[str] = Counter()
    for path in parser.parse_args().files:
        verdict, details = compare(path)
        verdicts[verdict] += 1
        print(f"{verdict:22} {path}: {details}", flush=True)
    print("; ".join(f"{verdict}: {count}" for verdict, count in verdicts.most_common()))
    return int(verdicts["differs"] > 0)


if __name__ == "__main__":
    sys.exit(main())
