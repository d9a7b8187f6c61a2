"""Trajectories in real MuJoCo, for any robot, from which the compiled step is measured."""

from collections.abc import Callable

import mujoco
import numpy as np

from rlspark import Robot
from rlspark.sim.simulation import Array
from scripts.bench.mujoco_states import States, converged

_HOLD_SECONDS = 0.1
_STRIDES_PER_SECOND = 2.5

Motion = Callable[[Robot, mujoco.MjData, Array], Array]
"""Gives the controls, from a normal random number for each that is drawn ten times a second."""


def trot(robot: Robot, data: mujoco.MjData, noise: Array) -> Array:
    """For four legs with a hip, a thigh and a knee each. Diagonal feet lift together, and swing along the body."""
    phases = 2 * np.pi * _STRIDES_PER_SECOND * data.time + np.array([0, np.pi, np.pi, 0])
    lifts = 0.4 * np.maximum(np.sin(phases), 0) * np.sign(robot.start_pose[2::3])
    offsets = 0.03 * noise
    offsets[1::3] += 0.12 * np.cos(phases) - lifts / 2
    offsets[2::3] += lifts
    return _towards(robot, data, offsets)


def sway(robot: Robot, data: mujoco.MjData, noise: Array) -> Array:
    """Small random targets round the start pose, which a biped keeps its feet through."""
    return _towards(robot, data, 0.03 * noise)


def flail(robot: Robot, data: mujoco.MjData, noise: Array) -> Array:
    """Large random controls, under which a robot with legs falls and tangles."""
    spans = _spans(robot)
    return np.asarray(
        robot.start_controls + noise * np.where(robot.position_servos, np.minimum(0.15 * spans, 0.5), 0.1 * spans)
    )


def record(robot: Robot, motion: Motion, seconds: float, episodes: int = 12) -> States:
    """[episodes, substeps, ...]"""
    model, random = converged(robot.description.model), np.random.default_rng(0)
    data, hold, states = mujoco.MjData(model), round(_HOLD_SECONDS / model.opt.timestep), []
    for _ in range(episodes):
        mujoco.mj_resetDataKeyframe(model, data, 0)
        data.qpos = robot.description.start_qpos
        for step in range(round(seconds / model.opt.timestep)):
            if step % hold == 0:
                noise = random.normal(size=model.nu)
            data.ctrl = motion(robot, data, noise)
            states.append([getattr(data, name).copy() for name in States._fields])
            mujoco.mj_step(model, data)
    return States(*(np.reshape(part, (episodes, len(part) // episodes, -1)) for part in zip(*states, strict=True)))


def _spans(robot: Robot) -> Array:
    lowest, highest = robot.control_limits
    return np.where(np.isfinite(highest - lowest), highest - lowest, 2.0)


def _towards(robot: Robot, data: mujoco.MjData, offsets: Array) -> Array:
    """The controls that hold each joint at an offset from the start pose. A torque motor gets a PD loop."""
    model = robot.description.model
    joints = model.actuator_trnid[:, 0]
    addresses, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    targets = robot.description.start_qpos[addresses] + offsets
    torques = _spans(robot) * (1.2 * (targets - data.qpos[addresses]) - 0.02 * data.qvel[dofs])
    return np.asarray(np.where(robot.position_servos, targets, torques))
