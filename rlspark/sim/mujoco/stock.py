"""MuJoCo itself, behind the calls of a `Simulation`."""

import copy

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.description import Description
from rlspark.sim.mujoco.varying import ModelVariation
from rlspark.sim.objects import place_free_body, place_objects, read_objects
from rlspark.sim.simulation import Array, Lag, Pose, Report, Simulation, Variation, split, with_lag

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_Warning = mujoco.mjtWarning
_DIVERGED = [int(each) for each in (_Warning.mjWARN_BADQPOS, _Warning.mjWARN_BADQVEL, _Warning.mjWARN_BADQACC)]
_FULL = [int(_Warning.mjWARN_CONTACTFULL), int(_Warning.mjWARN_CNSTRFULL)]
_XYZW = [1, 2, 3, 0]


class StockMujoco(Simulation):
    """The worlds take turns in one `MjData`, so each costs only the memory of its state.

    A world that diverges reports NaN until it is started again. MuJoCo alone would put it back at its start.
    """

    def __init__(self, description: Description, size: int) -> None:
        _stop_log_file()
        self._description = description
        self.model = model = copy.copy(description.model)
        # Which trees sleep is not a part of the state, so it would pass from one world to the next.
        model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        self._governed = np.flatnonzero(np.isfinite(description.speed_limits))
        self._governed_dofs = model.jnt_dofadr[model.actuator_trnid[self._governed, 0]]
        self._gears = model.actuator_gear[self._governed, 0]
        self._top_speeds = description.speed_limits[self._governed]
        self._load_shares = description.load_shares(description.speed_slopes)[self._governed]
        model.actuator_forcerange[~model.actuator_forcelimited.astype(bool)] = -np.inf, np.inf
        model.actuator_forcelimited[self._governed] = True
        self._data = mujoco.MjData(model)
        self._varying = ModelVariation(description, model)
        self._links = list(description.links)
        self._qpos = model.jnt_qposadr[list(description.joints)]
        self._dofs = model.jnt_dofadr[list(description.joints)]
        self._states = np.full((size, mujoco.mj_stateSize(model, _STATE)), np.nan)
        self._variations = np.zeros((size, sum(Variation.widths(description.sizes))))
        self._loads = np.zeros((size, len(self._governed)))
        self._report_width = sum(Report.widths(description.sizes))

    def start(self, rows: Array, poses: Array, variations: Array) -> Array:
        reports = np.empty((len(rows), self._report_width), np.float32)
        self._variations[rows], self._loads[rows] = variations, 0
        for row, pose, report in zip(rows, poses, reports, strict=True):
            self._varying.apply(self._variations[row])
            # With no keyframe, this resets to the model's defaults.
            mujoco.mj_resetDataKeyframe(self.model, self._data, 0)
            self._place(Pose(*split(np.asarray(pose, float), Pose.widths(self._description.sizes))))
            mujoco.mj_getState(self.model, self._data, self._states[row], _STATE)
            report[:] = self._report()
        return reports

    def step(self, commands: Array, lag: Lag | None = None) -> Array:
        reports = np.full((len(self._states), self._report_width), np.nan, np.float32)
        inputs = with_lag(commands, lag)
        latest, earlier, lags = split(inputs, [self.model.nu] * 2 + [1])
        self._states[~np.isfinite(inputs).all(axis=1)] = np.nan
        for row in np.flatnonzero(np.isfinite(self._states).all(axis=1)).tolist():
            self._load(row)
            if self._advance(row, latest[row], earlier[row], int(lags[row, 0])):
                mujoco.mj_getState(self.model, self._data, self._states[row], _STATE)
                reports[row] = self._report()
            else:
                self._states[row] = np.nan
        return reports

    def push(self, rows: Array, velocities: Array) -> None:
        dof = self.model.jnt_dofadr[self._description.free_joint]
        for row, velocity in zip(rows, velocities, strict=True):
            self._load(row)
            self._data.qvel[dof : dof + 3] += velocity
            mujoco.mj_getState(self.model, self._data, self._states[row], _STATE)

    def data(self, row: int) -> mujoco.MjData:
        """One world with its bodies and cameras in place, to draw or to inspect. It holds until the next call."""
        self._load(row)
        mujoco.mj_forward(self.model, self._data)
        return self._data

    def _load(self, row: int) -> None:
        self._varying.apply(self._variations[row])
        mujoco.mj_setState(self.model, self._data, self._states[row], _STATE)

    def _place(self, pose: Pose) -> None:
        data, joint = self._data, self._description.free_joint
        data.qpos[:] = self._description.start_qpos
        data.qpos[self._qpos] = pose.joint_positions
        data.qvel[self._dofs] = pose.joint_velocities
        if joint is not None:
            base = pose.base_position, pose.base_orientation, pose.base_velocity, pose.base_angular_velocity
            place_free_body(self.model, joint, base, data.qpos, data.qvel)
        place_objects(self.model, self._description.objects, pose.object_motions, data.qpos, data.qvel)

    def _advance(self, row: int, commands: Array, earlier: Array, lag: int) -> bool:
        """Runs the substeps, and returns whether the world is still sound."""
        model, data = self.model, self._data
        data.warning.number[:] = 0
        for controls, substeps in ((earlier, lag), (commands, self._description.substeps - lag)):
            if not substeps:
                continue
            data.ctrl[:] = controls
            if self._governed.size:
                self._advance_within_speed_limits(self._loads[row], substeps)
            else:
                mujoco.mj_step(model, data, substeps)
        if data.warning.number[_FULL].any():
            raise InputError(
                f"MuJoCo's {model.narena:,} bytes for contacts are full, so it would drop some. "
                'Give it more with <size memory="..."/> in the MJCF file.'
            )
        return not data.warning.number[_DIVERGED].any()

    def _advance_within_speed_limits(self, loads: Array, substeps: int) -> None:
        """Before each substep, narrows a motor's range to the force that it has left at its present speed."""
        model, data, governed = self.model, self._data, self._governed
        top, dofs, gears = self._top_speeds, self._governed_dofs, self._gears
        slopes = (self._description.speed_slopes * self._varying.motor_strength)[governed]
        ranges, left = model.actuator_forcerange[governed], np.empty((len(governed), 2))
        speeds = gears * data.qvel[dofs]
        for _ in range(substeps):
            loads *= self._load_shares
            left[:, 0] = np.minimum(loads, 0) - slopes * (top + speeds)
            left[:, 1] = np.maximum(loads, 0) + slopes * (top - speeds)
            model.actuator_forcerange[governed] = np.minimum(np.maximum(left, ranges[:, :1]), ranges[:, 1:])
            mujoco.mj_step(model, data)
            before, speeds = speeds, gears * data.qvel[dofs]
            loads[:] = data.actuator_force[governed] - slopes * (speeds - before)
        model.actuator_forcerange[governed] = ranges

    def _report(self) -> Array:
        model, data, velocity = self.model, self._data, np.empty(6)
        forces = self._contact_forces()
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
            stage(model, data)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, self._links[0], velocity, flg_local=False)
        report = Report(
            joint_positions=data.qpos[self._qpos],
            joint_velocities=data.qvel[self._dofs],
            base_velocity=velocity[3:],
            base_angular_velocity=velocity[:3],
            torques=data.qfrc_actuator[self._dofs],
            link_positions=data.xpos[self._links],
            link_orientations=data.xquat[self._links][:, _XYZW],
            contact_forces=forces[self._links],
            object_motions=read_objects(model, self._description.objects, data),
            object_forces=forces[self._description.object_bodies],
            object_size_scales=self._varying.size_scales,
        )
        return np.concatenate(report, axis=None)

    def _contact_forces(self) -> Array:
        """The sum on each of the model's bodies."""
        model, data = self.model, self._data
        wrenches, sums = np.zeros((data.ncon, 6)), np.zeros((model.nbody, 3))
        if data.ncon:
            for number, wrench in enumerate(wrenches):
                mujoco.mj_contactForce(model, data, number, wrench)
            forces = np.einsum("ca,cax->cx", wrenches[:, :3], data.contact.frame.reshape(-1, 3, 3))
            geoms = data.contact.geom
            # A deformable object has no geom, and the world stands in for it.
            bodies = np.where(geoms >= 0, model.geom_bodyid[geoms], 0)
            np.subtract.at(sums, bodies[:, 0], forces)
            np.add.at(sums, bodies[:, 1], forces)
        return sums


def _stop_log_file() -> None:
    """MuJoCo would leave a MUJOCO_LOG.TXT in the working folder at its first warning."""
    config = mujoco.MjLogConfig.get()
    config.logto_file = False
    config.set()
