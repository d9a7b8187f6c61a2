"""Writes a world's `Variation` into an `MjModel`."""

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.description import Description
from rlspark.sim.mujoco.model import driven_joints, tree_of
from rlspark.sim.objects import Resizer
from rlspark.sim.simulation import Array, Variation, split

_VARIED = (
    "body_mass", "body_inertia", "body_ipos", "geom_friction", "pair_friction", "dof_armature", "dof_damping",
    "dof_frictionloss", "dof_M0", "actuator_gainprm", "actuator_biasprm", "actuator_forcerange", "jnt_actfrcrange",
    "bvh_aabb",
)  # fmt: skip


class ModelVariation:
    """The softness of constraints stays that of the file, since it follows the weights that MuJoCo compiled."""

    def __init__(self, description: Description, model: mujoco.MjModel) -> None:
        self._description, self._model = description, model
        self._nominal = {name: getattr(model, name).copy() for name in _VARIED}
        self._carries = np.array([np.isin(range(model.nbody), each) for each in tree_of(model).subtrees])
        self._is_affine = has_affine_actuators(model)
        self._holds_position, self._holds_speed = servo_kinds(model)
        drivers = first_actuators(model)
        self._driven_joints, self._drivers = list(drivers), list(drivers.values())
        self._applied: Array | None = None
        self.motor_strength: Array = np.ones(model.nu)
        self.size_scales: Array = np.ones(len(description.objects))
        self._resizer = Resizer(model, description.objects)

    def apply(self, row: Array) -> None:
        if self._applied is not None and np.array_equal(row, self._applied):
            return
        self._applied = None
        for name, values in self._nominal.items():
            getattr(self._model, name)[:] = values
        variation = Variation(*split(row, Variation.widths(self._description.sizes)))
        self._model.geom_friction[:, 0] *= variation.friction
        self._model.pair_friction[:, :2] *= variation.friction
        self.size_scales = variation.object_size_scale.copy()
        self._resizer.resize(self.size_scales)
        self._vary_inertia(variation)
        self._vary_motors(variation)
        self._applied = row.copy()

    def _vary_inertia(self, variation: Variation) -> None:
        model, links = self._model, list(self._description.links)
        dofs = model.jnt_dofadr[list(self._description.joints)]
        (scales, sizes), objects = np.ones((2, model.nbody)), self._description.object_bodies
        scales[links], scales[objects] = variation.mass_scale, variation.object_mass_scale
        sizes[objects] = variation.object_size_scale
        model.body_mass *= scales
        # MuJoCo's implicit integrators take the mass of a lone free body from here.
        model.body_subtreemass[:] = (self._carries * model.body_mass).sum(axis=1)
        model.body_inertia *= (scales * sizes**2)[:, None]
        model.dof_armature[dofs] *= variation.armature_scale
        model.dof_damping[dofs] *= variation.damping_scale
        model.dof_frictionloss[dofs] *= variation.joint_friction_scale
        # MuJoCo takes the mass matrix of a "simple" body from here, and never computes it.
        bare = self._nominal["dof_M0"] - self._nominal["dof_armature"]
        # Only free bodies change their size, and their last three degrees of freedom turn.
        is_turning = np.arange(model.nv) - model.body_dofadr[model.dof_bodyid] >= 3
        factors = scales[model.dof_bodyid] * np.where(is_turning, sizes[model.dof_bodyid] ** 2, 1)
        model.dof_M0 += bare * (factors - 1) + (model.dof_armature - self._nominal["dof_armature"])
        if variation.com_offset.any():
            self._move_centres(links, variation.com_offset.reshape(-1, 3))

    def _move_centres(self, links: list[int], offsets: Array) -> None:
        model = self._model
        for link in np.compress(offsets.any(axis=1), links):
            if model.body_simple[link] == 1 and model.body_dofnum[link]:
                raise InputError(
                    f"MuJoCo holds the centre of mass of {model.body(link).name} at its joint, so com_offset cannot "
                    'move it. Give that body simple="false" in the MJCF file.'
                )
        model.body_ipos[links] += offsets
        # These short cuts take the centres to be where they were.
        model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
        # The midphase, without which a terrain's boxes are slow, has its bounding boxes in the inertial frames.
        for link, offset in zip(links, offsets, strict=True):
            shift = np.empty(3)
            mujoco.mju_rotVecQuat(shift, np.array(offset, float), model.body_iquat[link] * [1, -1, -1, -1])
            model.bvh_aabb[model.body_bvhadr[link] :][: model.body_bvhnum[link], :3] -= shift

    def _vary_motors(self, variation: Variation) -> None:
        model, self.motor_strength = self._model, variation.motor_strength.copy()
        scales = variation.motor_strength, variation.kp_scale, variation.kd_scale
        if all((scale == 1).all() for scale in scales):
            return
        if not self._is_affine:
            raise InputError("Motor strength and gains vary only for motor, position, velocity and affine actuators.")
        strength, kp, kd = scales
        stiffness = np.where(self._holds_position, kp, 1)
        model.actuator_gainprm[:, :3] *= (strength * np.where(self._holds_speed, kd, stiffness))[:, None]
        model.actuator_biasprm[:, :2] *= (strength * stiffness)[:, None]
        model.actuator_biasprm[:, 2] *= strength * kd
        limited = model.actuator_forcelimited.astype(bool) & np.isfinite(model.actuator_forcerange).all(axis=1)
        model.actuator_forcerange[limited] *= strength[limited, None]
        model.jnt_actfrcrange[self._driven_joints] *= strength[self._drivers, None]


def has_affine_actuators(model: mujoco.MjModel) -> bool:
    return bool(
        model.nu == model.nactuator == model.nout
        and (model.actuator_gaintype <= int(mujoco.mjtGain.mjGAIN_AFFINE)).all()
        and (model.actuator_biastype <= int(mujoco.mjtBias.mjBIAS_AFFINE)).all()
        and (model.actuator_plugin < 0).all()
    )


def servo_kinds(model: mujoco.MjModel) -> tuple[Array, Array]:
    """Which actuators take a position as their command, and which a speed."""
    bias = model.actuator_biasprm * (model.actuator_biastype > 0)[:, None]
    return bias[:, 1] != 0, (bias[:, 1] == 0) & (bias[:, 2] != 0)


def first_actuators(model: mujoco.MjModel) -> dict[int, int]:
    """For each joint that is driven directly, the actuator whose strength also scales the joint's own force range."""
    joints = driven_joints(model).tolist()
    return {joint: joints.index(joint) for joint in joints if joint >= 0}
