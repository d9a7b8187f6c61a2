"""The steps from a robot's files to its `Description`, in order."""

import mujoco
import numpy as np

from rlspark.sim.actuators import resting_controls
from rlspark.sim.description import Description
from rlspark.sim.files import RobotFiles
from rlspark.sim.objects import find_objects
from rlspark.sim.scene.collisions import filter_collisions, named_pairs
from rlspark.sim.scene.draft import Draft, find_links
from rlspark.sim.scene.floor import stand
from rlspark.sim.scene.inertia import speed_limits, steady_servos
from rlspark.sim.scene.motors import add_motors, keeps_actuators
from rlspark.sim.scene.objects import add_objects
from rlspark.sim.scene.settings import SceneSettings
from rlspark.sim.scene.start import Start, find_mimics, fix_or_free_base, place_base, pose_joints, take_keyframe
from rlspark.sim.scene.terrain import add_terrain

URDF_TIMESTEP = 1 / 240

_Integrator = mujoco.mjtIntegrator
# MuJoCo's own impedance of 0.9 lets a light link sink a radian past its limit, and creep under dry friction.
_HARD_IMPEDANCE = 0.999


def describe(files: RobotFiles, settings: SceneSettings, visual: bool = False) -> Description:
    """With no settings, an MJCF scene is unchanged. With `visual`, the model has the shapes that are only seen."""
    draft = Draft(files, visual)
    original, was_floating = draft.model, draft.free_joint(draft.links[0]) is not None
    for sensor in list(draft.spec.sensors):  # Nothing reads them, and they may name what is about to go.
        draft.spec.delete(sensor)
    _set_options(draft, settings)
    start = take_keyframe(draft)
    pose_joints(draft, settings, start)
    place_base(draft, settings, start)
    fix_or_free_base(draft, settings.fixed_base, start)
    stand(draft, settings, start)
    add_terrain(draft, settings.terrain)
    start.qpos = add_objects(draft, settings.objects, start.qpos)
    start.qvel = np.pad(start.qvel, (0, draft.model.nv - len(start.qvel)))
    filter_collisions(draft, settings, start.qpos, was_floating)
    add_motors(draft, settings)
    _override_file(draft, settings)
    draft.spec.add_key(name="start")
    draft.compile()
    # PyBullet's engines split a substep until the gains are stable.
    if settings.kp is not None and settings.armature is None and settings.simulator != "pybullet":
        steady_servos(draft, start.qpos)
    _write_keyframe(draft.model, original, settings, start)
    _note_odd_joints(draft)
    limits, slopes, droops = speed_limits(draft, settings, start.qpos)
    has_terrain = settings.terrain is not None
    return Description(
        model=draft.model,
        substeps=settings.substeps,
        links=tuple(draft.links),
        joints=tuple(draft.joints),
        start_qpos=start.qpos,
        speed_limits=limits,
        speed_slopes=slopes,
        speed_droops=droops,
        compiled_contacts=_named_links(draft, settings.compiled_contacts),
        compiled_pairs=tuple(named_pairs(draft, settings.compiled_pairs)),
        newton_iterations=settings.newton_iterations,
        contacts={draft.model.body(name).id: contact for name, contact in draft.file.contacts.items()},
        mimics=find_mimics(draft),
        repairs=tuple(draft.repairs),
        has_terrain=has_terrain,
        objects=find_objects(draft.model, draft.links, [each.name for each in settings.objects], has_terrain),
    )


def _set_options(draft: Draft, settings: SceneSettings) -> None:
    option = draft.spec.option
    option.timestep = settings.timestep or (option.timestep if draft.is_mjcf else URDF_TIMESTEP)
    is_explicit = _Integrator(option.integrator) in (_Integrator.mjINT_EULER, _Integrator.mjINT_RK4)
    if is_explicit and (settings.kp is not None or not draft.is_mjcf):
        option.integrator = _Integrator.mjINT_IMPLICITFAST
    if settings.impratio is not None:
        option.cone, option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, settings.impratio
    if not draft.is_mjcf:
        _complete_urdf(draft)


def _complete_urdf(draft: Draft) -> None:
    """Gives MuJoCo what a URDF takes for granted: limits, dry friction and mimics that do not yield."""
    quickest = 2 * draft.spec.option.timestep, 1
    for joint in draft.spec.joints:
        joint.solref_limit = joint.solref_friction = quickest
        joint.solimp_limit[:2] = joint.solimp_friction[:2] = _HARD_IMPEDANCE
    for equality in draft.spec.equalities:
        equality.solref, equality.solimp[:2] = quickest, _HARD_IMPEDANCE
    for body in draft.spec.bodies[1:]:
        body.simple = False  # so that its centre of mass can be moved


def _override_file(draft: Draft, settings: SceneSettings) -> None:
    joints = [draft.spec.joint(name) for name in draft.joint_names]
    if settings.armature is not None:
        for joint, inertia in zip(joints, draft.for_joints("armature", settings.armature), strict=True):
            joint.armature = inertia
    if settings.damping is not None:
        for joint, damping in zip(joints, draft.for_joints("damping", settings.damping), strict=True):
            joint.damping[0] = damping
    if settings.joint_friction is not None:
        for joint, loss in zip(joints, draft.for_joints("joint_friction", settings.joint_friction), strict=True):
            joint.frictionloss = loss
    if settings.friction is not None:
        for geom in draft.spec.geoms:
            geom.friction[0] = settings.friction
        for pair in draft.spec.pairs:
            pair.friction[:2] = settings.friction


def _named_links(draft: Draft, patterns: tuple[str, ...] | None) -> tuple[int, ...] | None:
    if patterns is None:
        return None
    names = [draft.model.body(link).name for link in draft.links]
    return tuple(sorted({draft.links[place] for each in patterns for place in find_links(draft.name, names, each)}))


def _note_odd_joints(draft: Draft) -> None:
    model = draft.model
    if not model.nv:
        draft.repairs.append("Nothing in it can move, since its base is fixed and it has no joints.")
    others = set(np.flatnonzero(np.isin(model.jnt_bodyid, draft.links)).tolist()) - set(draft.joints)
    if others := others - {draft.free_joint(draft.links[0])}:
        links = dict.fromkeys(model.body(model.jnt_bodyid[joint]).name for joint in sorted(others))
        draft.repairs.append(
            f"These links are on ball, planar or free joints, which are simulated but not in joint_names: "
            f"{', '.join(links)}. The state has their link_positions and link_orientations."
        )


def _write_keyframe(model: mujoco.MjModel, original: mujoco.MjModel, settings: SceneSettings, start: Start) -> None:
    """The model's one keyframe is its start, with controls that hold it."""
    model.key_qpos[0], model.key_qvel[0] = start.qpos, start.qvel
    model.key_ctrl[0] = resting_controls(model, start.qpos)
    if original.nkey and keeps_actuators(original, settings) and settings.joint_positions is None:
        model.key_act[0] = original.key_act[0]
        if np.any(original.key_ctrl[0]):
            model.key_ctrl[0] = original.key_ctrl[0]
