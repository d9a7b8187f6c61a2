"""The base, fixed or free, and the state in which everything starts."""

from dataclasses import dataclass

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.description import Mimic
from rlspark.sim.files.urdf.building import WORLD_LINK
from rlspark.sim.scene.draft import Draft
from rlspark.sim.scene.settings import SceneSettings
from rlspark.sim.simulation import Array


@dataclass
class Start:
    """`is_keyframe` holds while the file's author has chosen the whole pose."""

    qpos: Array
    qvel: Array
    is_keyframe: bool


def take_keyframe(draft: Draft) -> Start:
    """Takes the keyframes out of the spec, since they fit only while no joint or actuator comes or goes."""
    model = draft.model
    for key in list(draft.spec.keys):
        draft.spec.delete(key)
    if not model.nkey:
        return Start(model.qpos0.copy(), np.zeros(model.nv), is_keyframe=False)
    if model.nmocap:  # Nothing moves these bodies, so they are mounted where the keyframe has them.
        poses = np.hstack([model.key_mpos[0].reshape(-1, 3), model.key_mquat[0].reshape(-1, 4)])
        for body in np.flatnonzero(model.body_mocapid >= 0).tolist():
            _mount(draft, body, poses[model.body_mocapid[body]])
        draft.compile()
    return Start(model.key_qpos[0].copy(), model.key_qvel[0].copy(), is_keyframe=True)


def find_mimics(draft: Draft) -> tuple[Mimic, ...]:
    """An MJCF file's couplings are left to its equalities, as in MuJoCo."""
    if draft.is_mjcf:
        return ()
    place = draft.joint_names.index
    return tuple(Mimic(place(each.name1), place(each.name2), *each.data[:2].tolist()) for each in draft.spec.equalities)


def joint_limits(model: mujoco.MjModel, joints: list[int]) -> tuple[Array, Array]:
    lower, upper = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.inf, np.inf]).T
    return lower, upper


def pose_joints(draft: Draft, settings: SceneSettings, start: Start) -> None:
    if draft.is_mjcf and settings.joint_positions is None:
        return
    positions = draft.for_joints("joint_positions", settings.joint_positions or 0.0)
    positions = positions.clip(*joint_limits(draft.model, draft.joints))
    for mimic in find_mimics(draft):
        positions[mimic.follower] = mimic.offset + mimic.multiplier * positions[mimic.leader]
    start.qpos[draft.model.jnt_qposadr[draft.joints]] = positions
    start.is_keyframe = False


def place_base(draft: Draft, settings: SceneSettings, start: Start) -> None:
    """Moves the base to where the settings say. The robot's other trees move with it."""
    if settings.base_position is None and settings.base_orientation is None:
        return
    roots = [link for link in draft.links if draft.model.body_parentid[link] == 0]
    poses = [_pose(draft, root, start) for root in roots]
    wanted = poses[0].copy()
    if settings.base_position is not None:
        wanted[:3] = settings.base_position
    if settings.base_orientation is not None:
        wanted[3:] = np.roll(settings.base_orientation, 1) / np.linalg.norm(settings.base_orientation)
    back = np.empty(7)
    mujoco.mju_negPose(back[:3], back[3:], poses[0][:3], poses[0][3:])
    for root, pose in zip(roots, poses, strict=True):
        moved = wanted if root == roots[0] else _composed(wanted, _composed(back, pose))
        if (joint := draft.free_joint(root)) is None:
            _mount(draft, root, moved)
        else:
            start.qpos[draft.model.jnt_qposadr[joint] :][:7] = moved
    start.is_keyframe = False
    draft.compile()


def fix_or_free_base(draft: Draft, is_fixed: bool | None, start: Start) -> None:
    """A base that hangs on hinges or slides, as a planar robot's does, stays on them."""
    model, base = draft.model, draft.links[0]
    joint, pose = draft.free_joint(base), _pose(draft, base, start)
    # Where the base's free joint is, or would be.
    earlier = np.flatnonzero(model.jnt_bodyid >= base)
    address = model.jnt_qposadr[earlier[0]] if earlier.size else model.nq
    dof = model.jnt_dofadr[earlier[0]] if earlier.size else model.nv
    is_mounted = not model.body_jntnum[base]
    has_mass = model.body_mass[(model.body_rootid == base) & (model.body_weldid == 0)].any()
    if is_fixed and joint is not None:
        draft.spec.delete(draft.body(base).joints[0])
        _mount(draft, base, pose)
        start.qpos = np.delete(start.qpos, np.s_[address : address + 7])
        start.qvel = np.delete(start.qvel, np.s_[dof : dof + 6])
    elif is_fixed is False and is_mounted and has_mass:
        if draft.is_mjcf and len(set(model.body_rootid[draft.links])) > 1:
            raise InputError(f"{draft.name} stands on several bases, so it cannot float. Leave fixed_base out.")
        draft.body(base).add_freejoint().align = False
        start.qpos = np.insert(start.qpos, address, pose)
        start.qvel = np.insert(start.qvel, dof, np.zeros(6))
        start.is_keyframe = False
    else:
        is_by_choice = is_fixed or (is_fixed is None and (draft.is_mjcf or draft.file.base == WORLD_LINK))
        if is_mounted and not is_by_choice:
            draft.repairs.append(f"Its base, {model.body(base).name}, has no mass, so it is fixed in place.")
        return
    draft.compile()


def _pose(draft: Draft, root: int, start: Start) -> Array:
    """A top body's position, and its quaternion as w, x, y, z."""
    if (joint := draft.free_joint(root)) is None:
        return np.concatenate([draft.model.body_pos[root], draft.model.body_quat[root]])
    return np.array(start.qpos[draft.model.jnt_qposadr[joint] :][:7])


def _composed(first: Array, second: Array) -> Array:
    pose = np.empty(7)
    mujoco.mju_mulPose(pose[:3], pose[3:], first[:3], first[3:], second[:3], second[3:])
    return pose


def _mount(draft: Draft, root: int, pose: Array) -> None:
    body = draft.body(root)
    body.set_frame(draft.spec.worldbody.add_frame())  # in place of any that the file has put around it
    body.pos, body.quat, body.alt.type = pose[:3], pose[3:], mujoco.mjtOrientation.mjORIENTATION_QUAT
