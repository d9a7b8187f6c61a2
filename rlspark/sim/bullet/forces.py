"""What actuators, springs and dampers do to the joints. Both engines apply it before each substep."""

import math
from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.sim.actuators import transmission
from rlspark.sim.bullet.parts import scalar_joints
from rlspark.sim.description import Description
from rlspark.sim.mujoco.varying import first_actuators, servo_kinds
from rlspark.sim.scene.inertia import rounded
from rlspark.sim.simulation import Array, Variation, split

Clip = Callable[[Array, Array | float, Array | float], Array]

# A substep is divided until it is at most this share of the longest stable one, which leaves room for variations.
_STABLE_SHARE = 0.9
_POSES = 8


class Forces(NamedTuple):
    motors: Array
    passive: Array
    carried: Array
    """For the next call, with an element for each actuator."""


ForceLaw = Callable[[Array, Array, Array, Array], Forces]
"""Takes the commands, the joints' positions and speeds, and what the last call has carried over."""


class JointForces:
    """Its vectors have an element for each hinge and slide of the model, and hold numbers or traced values.

    Attributes:
        pieces: Bullet has no implicit springs or dampers, so a substep is divided into so many to keep them stable.
        least_stable: The joint that needs the most.
        armatures: For each joint.
        bare_inertias: What each joint meets at the start, without its armature.
    """

    def __init__(self, description: Description) -> None:
        model, self._sizes = description.model, description.sizes
        joints = scalar_joints(model)
        dofs = model.jnt_dofadr[joints]
        self.joints = joints
        self.robot_joints = np.searchsorted(joints, description.joints)
        self._moments = _moments(model)[:, joints]
        self._gains = model.actuator_gainprm[:, :3] * np.where(model.actuator_gaintype[:, None], 1, [1, 0, 0])
        self._biases = model.actuator_biasprm[:, :3] * (model.actuator_biastype > 0)[:, None]
        self._holds_position, self._holds_speed = servo_kinds(model)
        self._control_range = _range(model.actuator_ctrllimited, model.actuator_ctrlrange)
        self._force_range = _range(model.actuator_forcelimited, model.actuator_forcerange)
        self._joint_range = _range(model.jnt_actfrclimited[joints], model.jnt_actfrcrange[joints])
        first = first_actuators(model)
        self._first_actuators = np.array([first.get(joint, -1) for joint in joints], int)
        self._stiffness, self._rest = model.jnt_stiffness[joints], model.qpos_spring[model.jnt_qposadr[joints]]
        self._damping = model.dof_damping[dofs]
        self.armatures = model.dof_armature[dofs]

        inverse_inertias = _inverse_inertias(description)
        self._inertias = 1 / inverse_inertias[0].diagonal()[dofs]
        self.bare_inertias = np.maximum(self._inertias - self.armatures, 1e-30)
        self._substep_seconds = model.opt.timestep
        self.pieces, self.least_stable = self._divide(model, inverse_inertias)

        is_governed = np.isfinite(description.speed_limits)
        steepest = self._steepest_slopes(1 / inverse_inertias.diagonal(axis1=1, axis2=2).max(axis=0)[dofs])
        self._is_governed, self._slopes = (
            is_governed.any(),
            np.minimum(description.speed_slopes, steepest) * is_governed,
        )
        self._load_shares = description.load_shares(self._slopes)
        self._reach = description.speed_limits * np.where(is_governed, self._slopes, 1)

    @property
    def key(self) -> str:
        """All that a trace depends on."""
        traced = (each for name, each in vars(self).items() if not name.endswith("inertias"))
        return repr([np.asarray(each, object).tolist() for each in traced])

    def first_carried(self, speeds: Array) -> Array:
        return np.asarray(self._slopes * (self._moments @ speeds))

    def varied(self, variation: Variation, clip: Clip) -> ForceLaw:
        """Works out once all that holds for an episode, since PyBullet's engine calls the result in Python."""

        def within(bounds: Array, scales: Array | float = 1.0) -> Callable[[Array], Array]:
            lowest, highest = bounds * np.where(np.isinf(bounds), 1.0, scales)
            return (lambda values: values) if np.isinf(bounds).all() else lambda values: clip(values, lowest, highest)

        kp = np.where(self._holds_position, variation.kp_scale, 1.0)
        gain, gain_by_length, gain_by_rate = self._gains.T * np.where(self._holds_speed, variation.kd_scale, kp)
        offset, by_length, by_rate = self._biases.T * np.array([kp, kp, variation.kd_scale])
        has_affine_gain, to_joints = self._gains[:, 1:].any(), self._moments.T * variation.motor_strength
        within_controls, within_forces = within(self._control_range), within(self._force_range)
        within_joints = within(self._joint_range, np.append(variation.motor_strength, 1.0)[self._first_actuators])
        damping = self._damping * self.for_every_joint(variation.damping_scale)

        def law(commands: Array, positions: Array, speeds: Array, carried: Array) -> Forces:
            lengths, rates = self._moments @ positions, self._moments @ speeds
            whole_gain = gain + gain_by_length * lengths + gain_by_rate * rates if has_affine_gain else gain
            forces = whole_gain * within_controls(commands) + offset + by_length * lengths + by_rate * rates
            momenta = self._slopes * rates
            if self._is_governed:
                # A motor gives at most its load, and what takes it to its speed limit. Its load is the part of its
                # last force that did not speed it up.
                loads = (carried - momenta) * self._load_shares
                pushing = clip(loads, 0.0, math.inf)
                forces = clip(forces, loads - pushing - self._reach - momenta, pushing + self._reach - momenta)
            forces = within_forces(forces)
            passive = self._stiffness * (self._rest - positions) - damping * speeds
            return Forces(within_joints(to_joints @ forces), passive, forces + momenta)

        return law

    def for_every_joint(self, values: Array, others: ArrayLike = 1.0) -> Array:
        """From an element for each of the robot's joints."""
        every = np.full(len(self.joints), others, values.dtype)
        every[self.robot_joints] = values
        return every

    def check(self, variations: Array) -> None:
        """Refuses rows of `Variation`s that PyBullet lacks, or under which a joint is sure to shake."""
        variation = Variation(*split(variations, Variation.widths(self._sizes)))
        if variation.com_offset.any():
            raise InputError('PyBullet cannot move a centre of mass. Leave com_offset out, or use simulator="mujoco".')
        seconds, squares = self._substep_seconds / self.pieces, np.square(self._moments)
        stiffness = self._stiffness - (variation.kp_scale * self._biases[:, 1]) @ squares
        damping = self._damping * np.ones_like(stiffness)
        damping[:, self.robot_joints] *= variation.damping_scale
        damping -= (variation.kd_scale * self._biases[:, 2]) @ squares
        heaviest = np.hstack([variation.mass_scale, variation.armature_scale * self.armatures.any()]).max(axis=1)
        inertias = heaviest[:, None] * self._inertias
        if (damping * seconds / 2 + stiffness * seconds**2 / 4 > inertias).any():
            raise InputError(
                "With these mass_scale, kp_scale, kd_scale and damping_scale, a joint would shake in PyBullet. "
                'Shorten the timestep, narrow them, or use simulator="mujoco".'
            )

    def _steepest_slopes(self, inertias: Array) -> Array:
        """For each actuator. The description's slopes count on implicit damping, and explicit damping leaves less."""
        left = np.where(self._damping > 0, inertias * self.pieces / self._substep_seconds - self._damping / 2, math.inf)
        return rounded(np.where(self._moments != 0, left, math.inf).min(axis=1, initial=math.inf))

    def _divide(self, model: mujoco.MjModel, inverse_inertias: Array) -> tuple[int, int]:
        """Semi-implicit Euler is stable while M - h D / 2 - h² K / 4 is positive definite."""
        if not model.nv:
            return 1, -1
        to_dofs = np.eye(model.nv)[model.jnt_dofadr[self.joints]]
        moments = self._moments @ to_dofs
        stiffness = np.diag(self._stiffness @ to_dofs) - moments.T * self._biases[:, 1] @ moments
        damping = np.diag(model.dof_damping) - moments.T * self._biases[:, 2] @ moments
        roots = np.linalg.cholesky(inverse_inertias)
        pieces = 1
        while True:
            seconds = self._substep_seconds / pieces / _STABLE_SHARE
            demand = damping * seconds / 2 + stiffness * seconds**2 / 4
            excess = np.linalg.eigvalsh(roots.mT @ demand @ roots).max()
            if excess <= 1:
                return pieces, int(model.dof_jntid[(inverse_inertias[0].diagonal() * demand.diagonal()).argmax()])
            pieces = math.ceil(pieces * math.sqrt(excess))


def _moments(model: mujoco.MjModel) -> Array:
    """How far each actuator moves for a unit of each joint."""
    moments = np.zeros((model.nu, model.njnt))
    for actuator in range(model.nu):
        for joint, ratio in transmission(model, actuator).items():
            moments[actuator, joint] = ratio
    return moments


def _range(is_limited: Array, ranges: Array) -> Array:
    return np.where(is_limited[:, None], ranges, [-math.inf, math.inf]).T


def _inverse_inertias(description: Description) -> Array:
    """The inverse of the mass matrix at the start, and in a few other poses, since a folded limb is lighter."""
    model, random = description.model, np.random.default_rng(0)
    data, joints = mujoco.MjData(model), scalar_joints(model)
    ranges = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-math.pi, math.pi]).T
    data.qpos[:] = description.start_qpos
    inertias = np.empty((_POSES, model.nv, model.nv))
    for inertia in inertias:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_makeM(model, data)
        mujoco.mj_fullM(model, data, inertia)
        data.qpos[model.jnt_qposadr[joints]] = random.uniform(*ranges)
    return np.linalg.inv(inertias)
