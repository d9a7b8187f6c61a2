"""Moves states between MuJoCo and the compiled step, so that the two can be compared from the same ones."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.description import BALL, FREE, Description
from rlspark.sim.mujoco.compiled import CompiledMujoco
from rlspark.sim.objects import motions_of
from rlspark.sim.simulation import Array, Pose, Variation, split


class States(NamedTuple):
    """In MuJoCo's conventions, with the same leading axes."""

    qpos: Array
    qvel: Array
    qacc_warmstart: Array
    ctrl: Array

    def at(self, *index: Array | int) -> "States":
        return States(*(part[index] for part in self))


def converged(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy that solves its constraints fully, and spends no time on sensors."""
    model = copy.copy(model)
    model.opt.solver, model.opt.iterations, model.opt.ls_iterations = mujoco.mjtSolver.mjSOL_NEWTON, 100, 50
    model.opt.tolerance = min(model.opt.tolerance, 1e-8)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    return model


def nominal_start(description: Description, count: int) -> tuple[Array, Array]:
    """Rows of a `Pose` of zeros, and of a `Variation` that changes nothing."""
    pose_widths, variation_widths = Pose.widths(description.sizes), Variation.widths(description.sizes)
    poses, variations = np.zeros((count, sum(pose_widths))), np.ones((count, sum(variation_widths)))
    Pose(*split(poses, pose_widths)).base_orientation[:, 3] = 1
    for _, motion in motions_of(description.objects, Pose(*split(poses, pose_widths)).object_motions):
        motion.orientation[:, 3] = 1
    Variation(*split(variations, variation_widths)).com_offset[:] = 0
    return poses, variations


def place(engine: CompiledMujoco, description: Description, states: States) -> None:
    """Starts each of the engine's worlds at one of the states."""
    rows, world = np.arange(len(states.qpos)), engine.world
    engine.start(rows, *nominal_start(description, len(rows)))
    snapshots = engine.snapshot(rows)
    snapshots[:, world.positions.span] = states.qpos[:, _xyzw_order(description.model)]
    snapshots[:, world.speeds.span] = _with_world_spins(description.model, states.qpos, states.qvel)
    snapshots[:, world.accelerations.span] = _with_world_spins(description.model, states.qpos, states.qacc_warmstart)
    engine.restore(rows, snapshots)


def one_step_errors(description: Description, states: States) -> tuple[Array, Array]:
    """For each state, the largest difference from converged MuJoCo in a velocity, and in a position, after a step."""
    model, rows = converged(description.model), np.arange(len(states.qpos))
    # MuJoCo's own tolerance is one of energy, of which a light finger has next to none.
    model.opt.tolerance = 0
    states = States(*(part.astype(np.float32).astype(float) for part in states))
    data, qpos, qvel = mujoco.MjData(model), states.qpos.copy(), states.qvel.copy()
    for row in rows:
        data.qpos, data.qvel, data.qacc_warmstart, data.ctrl = states.at(int(row))
        mujoco.mj_step(model, data, description.substeps)
        qpos[row], qvel[row] = data.qpos, data.qvel
    engine = CompiledMujoco(description, len(rows))
    place(engine, description, states)
    engine.step(states.ctrl)
    snapshots = engine.snapshot(rows)
    speeds = snapshots[:, engine.world.speeds.span] - _with_world_spins(model, qpos, qvel)
    positions = snapshots[:, engine.world.positions.span] - qpos[:, _xyzw_order(model)]
    return abs(speeds).max(axis=1), abs(positions).max(axis=1)


def _xyzw_order(model: mujoco.MjModel) -> Array:
    order = np.arange(model.nq)
    for kind, address in zip(model.jnt_type, model.jnt_qposadr, strict=True):
        if kind in (FREE, BALL):
            first = address + 3 * (kind == FREE)
            order[first : first + 4] = np.roll(order[first : first + 4], -1)
    return order


def _with_world_spins(model: mujoco.MjModel, qpos: Array, rates: Array) -> Array:
    turned = rates.copy()
    for joint in np.flatnonzero(model.jnt_type == FREE):
        address, dof = model.jnt_qposadr[joint] + 3, model.jnt_dofadr[joint] + 3
        for row in range(len(rates)):
            mujoco.mju_rotVecQuat(
                turned[row, dof : dof + 3], rates[row, dof : dof + 3], qpos[row, address : address + 4]
            )
    return turned
