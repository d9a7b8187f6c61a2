"""A scene while it is being built."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase

import mujoco
import numpy as np

from rlspark.errors import InputError, unknown_name
from rlspark.sim.description import FREE
from rlspark.sim.files import RobotFiles, build_spec
from rlspark.sim.simulation import Array

_Target = mujoco.mjtTrn


class Draft:
    """The file's `MjSpec`, which the steps of building edit, and its `model` as of the last `compile`.

    Bodies keep their numbers throughout. Joints do not, since the base may gain or lose one.

    Attributes:
        links: The robot's bodies, with the base first. The others are the scene's.
        joint_names: The robot's joints that turn or slide.
        repairs: What to tell the user.
        empty: A spec with MuJoCo's own defaults, for what we add, which would otherwise take the file's.
    """

    def __init__(self, files: RobotFiles, visual: bool) -> None:
        self.name, self.is_mjcf, self.is_visual = os.path.basename(files.path), files.is_mjcf, visual
        self.file = build_spec(files, visual)
        self.spec = self.file.spec
        self.repairs = list(self.file.repairs)
        self.empty = mujoco.MjSpec()
        self.compile()
        model = self.model
        roots = _robot_roots(model, model.body(self.file.base).id) if self.is_mjcf else model.body_rootid[1:]
        self.links: list[int] = np.flatnonzero(np.isin(model.body_rootid, roots)).tolist()
        self.joint_names = [name for name in self.file.joint_names if model.joint(name).bodyid[0] in self.links]

    def compile(self) -> None:
        try:
            self.model = self.spec.compile()
        except ValueError as error:
            raise InputError(f"MuJoCo cannot load {self.name}. {' '.join(str(error).split())}") from None

    @property
    def joints(self) -> list[int]:
        return [self.model.joint(name).id for name in self.joint_names]

    @property
    def is_robot_geom(self) -> Array:
        return np.isin(self.model.geom_bodyid, self.links)

    def body(self, number: int) -> mujoco.MjsBody:
        return self.spec.body(self.model.body(number).name)

    def free_joint(self, body: int) -> int | None:
        joint = int(self.model.body_jntadr[body])
        return joint if joint >= 0 and self.model.jnt_type[joint] == FREE else None

    def posed(self, qpos: Array) -> mujoco.MjData:
        data = mujoco.MjData(self.model)
        data.qpos[:] = qpos
        mujoco.mj_kinematics(self.model, data)
        return data

    def for_joints(self, setting: str, value: float | tuple[float, ...]) -> Array:
        """A setting as one number for each joint."""
        if isinstance(value, tuple) and len(value) != len(self.joint_names):
            raise InputError(
                f"{setting} has {len(value)} numbers, and {self.name} has {len(self.joint_names)} joints: "
                f"{', '.join(self.joint_names)}."
            )
        return np.full(len(self.joint_names), value, float)


def find_links(robot: str, names: Sequence[str], pattern: str) -> list[int]:
    """The places of the names that match, where `*` stands for any text."""
    found = [place for place, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)]
    if not found:
        raise unknown_name(f"link of {robot}", pattern, names)
    return found


def _robot_roots(model: mujoco.MjModel, likeliest: int) -> list[int]:
    """The top bodies of the trees that an actuator drives, such as both arms of a pair.

    Several trees may share a mount, as fingers do a palm. That is any fixed body that the file lists before them.
    """
    driven = [body for actuator in range(model.nactuator) for body in _driven_bodies(model, actuator) if body]
    roots = sorted(set(model.body_rootid[driven].tolist())) or [likeliest]
    jointed = set(model.body_rootid[model.jnt_bodyid].tolist())
    mounts = [
        body for body in range(1, roots[0]) if model.body_rootid[body] not in jointed and not model.body_weldid[body]
    ]
    return [*mounts, *roots] if len(roots) > 1 else roots


def _driven_bodies(model: mujoco.MjModel, actuator: int) -> list[int]:
    kind, target = _Target(model.actuator_trntype[actuator]), model.actuator_trnid[actuator, 0]
    if kind in (_Target.mjTRN_JOINT, _Target.mjTRN_JOINTINPARENT):
        return [model.jnt_bodyid[target]]
    if kind in (_Target.mjTRN_SITE, _Target.mjTRN_SLIDERCRANK):
        return [model.site_bodyid[target]]
    if kind == _Target.mjTRN_TENDON:
        owners = {
            int(mujoco.mjtWrap.mjWRAP_JOINT): model.jnt_bodyid,
            int(mujoco.mjtWrap.mjWRAP_SITE): model.site_bodyid,
        }
        path = range(model.tendon_adr[target], model.tendon_adr[target] + model.tendon_num[target])
        return [owners[model.wrap_type[at]][model.wrap_objid[at]] for at in path if model.wrap_type[at] in owners]
    return [target] if kind == _Target.mjTRN_BODY else []
