"""Has MuJoCo parse a bundled MJCF file, and finds the robot in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mujoco

from rlspark.errors import InputError
from rlspark.sim.files.documents import read_bytes
from rlspark.sim.files.mjcf.visuals import remove_visuals
from rlspark.sim.files.records import RobotFiles, RobotSpec

_SINGLE_AXIS = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE


def build(files: RobotFiles, visual: bool) -> RobotSpec:
    spec = parse_spec(files.xml, files.assets, files.path)
    seen = {key: read_bytes(Path(file)) for key, file in files.visuals.items() if visual and os.path.isfile(file)}
    remove_visuals(spec, seen.keys() if visual else None)
    spec.assets = files.assets | seen
    spec.compiler.fusestatic = False  # A fused body would lose its name and its place among the links.
    if not (bodies := spec.bodies[1:]):
        raise InputError(f"{files.path} has no <body>. Give the file of the robot, or of a scene that includes it.")
    joints = [joint for body in bodies for joint in body.joints if joint.type in _SINGLE_AXIS]
    for kind, elements in {"body": bodies, "joint": joints}.items():
        for number, element in enumerate(elements):
            element.name = element.name or f"unnamed_{kind}{number}"
    base = max(spec.worldbody.bodies, key=lambda body: len(body.find_all("joint")))
    limited = [joint for joint in joints if joint.actfrclimited and joint.actfrcrange.any()]
    couplings = [each for each in spec.equalities if each.type == mujoco.mjtEq.mjEQ_JOINT and each.active]
    return RobotSpec(
        spec=spec,
        base=base.name,
        floats=any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in base.joints),
        link_names=tuple(body.name for body in bodies),
        joint_names=tuple(joint.name for joint in joints),
        effort_limits={joint.name: float(abs(joint.actfrcrange).max()) for joint in limited},
        velocity_limits={},
        mimics={each.name1: each.name2 for each in couplings if each.name2},
        contacts={},
        repairs=(),
    )


def parse_spec(xml: bytes, assets: dict[str, bytes], path: str) -> mujoco.MjSpec:
    with _refusing(path), mujoco.MjVfs() as vfs:
        for key, content in assets.items():
            vfs[key] = content
        return mujoco.MjSpec.from_string(xml.decode(), vfs=vfs)


@contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load {path}. {' '.join(str(error).split())}") from None
