"""Judges an exported legged controller in plain MuJoCo: `python scripts/bench/judge_controller.py walk.onnx scene.xml`.

It imports nothing of rlspark, and knows only the ONNX file, its metadata and the robot's file. The file's actuators are
turned off, and a PD loop here applies torques within their limits. The joints' own damping and friction stay.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias
from xml.etree import ElementTree

import mujoco
import numpy as np
import onnxruntime
from mujoco.batch import Batch
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Figures: TypeAlias = dict[str, float | bool | list[float]]

SETTLING_SECONDS, MEASURED_SECONDS = 3, 5
PUSH_SECONDS, COMMAND_SECONDS = 4, 5
GROUND_GROUP, SKY_METRES = 5, 100
FILM_STEPS = 3


class Trial(NamedTuple):
    """What a robot is asked for and put through, in m/s, kg and seconds."""

    forward: tuple[float, ...] = (-0.5, -0.25, 0.25, 0.5, 0.75, 1)
    push: float = 1.0
    payload: float = 3.0
    delay: float = 0.03


BIPED = Trial(forward=(-0.3, -0.15, 0.25, 0.5, 0.8), push=0.5, delay=0.02)


class Rig:
    """The controller, and the robot with its feet on the floor. `build` may add ground, in `GROUND_GROUP`."""

    def __init__(
        self,
        controller: Path,
        scene: Path,
        timestep: float | None,
        with_visuals: bool,
        build: Callable[[mujoco.MjSpec], None] | None = None,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(controller, options)
        self.inputs = {port.name: port.shape[1] for port in self.session.get_inputs()}
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.kp, self.kd, self.pose = (
            np.array(metadata[key].split(","), float)
            for key in ("joint_stiffness", "joint_damping", "default_joint_pos")
        )
        self.period = float(metadata["control_period"])
        self.height_points = np.array(metadata.get("height_points", "0,0").split(","), float).reshape(-1, 2)
        spec = load_urdf(scene) if scene.suffix.lower() == ".urdf" else load_mjcf(scene, with_visuals)
        if build:
            build(spec)
        self.model = model = spec.compile()
        self._has_ground, self._at_rest = build is not None, mujoco.MjData(model)
        mujoco.mj_kinematics(model, self._at_rest)
        self.substeps = max(round(self.period / (timestep or model.opt.timestep)), 1)
        model.opt.timestep = self.period / self.substeps
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
        joints = [model.joint(name).id for name in metadata["joint_names"].split(",")]
        self.positions, self.velocities = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        self.limits = np.array([effort_limit(model, joint) for joint in joints])
        if model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE:
            raise SystemExit(f"The first joint in {scene} must be the base's free joint.")
        self.trunk = int(np.argmax(model.body_mass * (model.body_weldid == model.jnt_bodyid[0])))
        self.start = self._standing()

    def _standing(self) -> Array:
        qpos = np.array(self.model.qpos0)
        qpos[:7], qpos[self.positions] = (0, 0, 5, 1, 0, 0, 0), self.pose
        qpos[2] -= self.clearance(mujoco.MjData(self.model), qpos)
        return qpos

    def clearance(self, data: mujoco.MjData, qpos: Array) -> float:
        """How far the robot's lowest point is above the floor."""
        model, data.qpos[:] = self.model, qpos
        mujoco.mj_kinematics(model, data)
        floor = int(np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)[0])
        is_robot = model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[0]
        solid = np.flatnonzero(is_robot & (model.geom_contype + model.geom_conaffinity > 0))
        return float(min(mujoco.mj_geomDistance(model, data, floor, geom, 10, None) for geom in solid))

    def ground_under(self, points: Array) -> Array:
        """The height of the ground at [..., 2], by a ray from above. The floor is at 0."""
        heights, groups = np.zeros(points.shape[:-1]), np.uint8(np.arange(mujoco.mjNGROUP) == GROUND_GROUP)
        for index in np.ndindex(heights.shape) if self._has_ground else ():
            depth = mujoco.mj_ray(
                self.model, self._at_rest, (*points[index], SKY_METRES), (0, 0, -1), groups, 1, -1, None
            )
            heights[index] = max(SKY_METRES - depth, 0) if depth >= 0 else 0
        return heights

    def scan(self, qpos: Array) -> Array:
        """The base's height above the ground at each of the controller's points."""
        w, x, y, z = qpos[:, 3:7].T
        turns = np.exp(1j * np.arctan2(x * y + z * w, 0.5 - y * y - z * z))
        offsets = turns[:, None] * (self.height_points @ (1, 1j))
        return qpos[:, 2:3] - self.ground_under(qpos[:, None, :2] + np.stack([offsets.real, offsets.imag], axis=-1))

    def steps(self, seconds: float) -> int:
        return round(seconds / self.period)


def load_mjcf(path: Path, with_visuals: bool) -> mujoco.MjSpec:
    spec = mujoco.MjSpec.from_file(str(path))
    spec.compiler.discardvisual = not with_visuals
    return spec


def load_urdf(path: Path) -> mujoco.MjSpec:
    """With a free base and a floor, and links that pass through each other. MuJoCo cannot read most makers' visuals."""
    robot = ElementTree.parse(path).getroot()
    for link in robot.findall("link"):
        link[:] = [child for child in link if child.tag != "visual"]
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, "unicode"))
    spec.modelfiledir = str(path.parent)
    spec.worldbody.first_body().add_freejoint()
    for geom in spec.geoms:
        geom.conaffinity = 0
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), rgba=(0.3, 0.4, 0.5, 1))
    spec.worldbody.add_light(pos=(0, 0, 3), type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    return spec


def effort_limit(model: mujoco.MjModel, joint: int) -> float:
    """The least that the file states. A motor's control range bounds its force, and a position servo's does not."""
    limits = [np.abs(model.jnt_actfrcrange[joint]).max() if model.jnt_actfrclimited[joint] else np.inf]
    is_on_joint = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (model.actuator_trnid[:, 0] == joint)
    for actuator in map(model.actuator, np.flatnonzero(is_on_joint)):
        if actuator.forcelimited:
            limits.append(np.abs(actuator.gear[0] * actuator.forcerange).max())
        if actuator.ctrllimited and actuator.biastype == mujoco.mjtBias.mjBIAS_NONE:
            limits.append(np.abs(actuator.gear[0] * actuator.gainprm[0] * actuator.ctrlrange).max())
    return float(min(limits))


@dataclass
class Episodes:
    """`commands` and `pushes` are [steps, episodes, 3 or 2]. `starts` are rows of qpos, and the others numbers."""

    commands: Array
    pushes: Array | None = None
    delays: Array | float = 0.0
    payloads: Array | float = 0.0
    frictions: Array | None = None
    starts: Array | None = None
    start_qvel: Array | float = 0.0


def play(rig: Rig, episodes: Episodes) -> Iterator[tuple[Batch, NDArray[np.bool_]]]:
    """After each step of the controller, the simulations and which have fallen. Those stay as they fell.

    So does any that the caller marks as fallen.
    """
    count = episodes.commands.shape[1]
    batch, rows = Batch(rig.model, count, nthread=1), np.arange(count)
    batch.expand("body_mass")[:, rig.trunk] += episodes.payloads
    if episodes.frictions is not None:
        batch.expand("geom_friction")[:, :, 0] = episodes.frictions[:, None]
        if rig.model.npair:
            batch.expand("pair_friction")[:, :, :2] = episodes.frictions[:, None, None]
    batch.set_const()
    qpos, qvel, forces = map(batch.bind, ("qpos", "qvel", "qfrc_applied"))
    qpos[:] = rig.start if episodes.starts is None else episodes.starts
    qvel[:] = episodes.start_qvel
    lags = np.rint(np.broadcast_to(episodes.delays, count) / rig.model.opt.timestep).astype(int)
    sent = np.tile(qpos[:, rig.positions], (lags.max() // rig.substeps + 2, 1, 1))  # the newest first
    memory, fallen = np.zeros((count, rig.inputs["memory"])), np.zeros(count, bool)
    # On stairs the edge of a step may come close under a trunk that is well above its feet.
    least_height = (0.45 if episodes.starts is None else 0.25) * rig.start[2]
    for step, command in enumerate(episodes.commands):
        readings = {
            "gyro": qvel[:, 3:6],
            "gravity": in_base_axes(qpos, np.array([0.0, 0.0, -1.0])),
            "joint_positions": qpos[:, rig.positions],
            "joint_velocities": qvel[:, rig.velocities],
            "command": command,
            "memory": memory,
        }
        if "heights" in rig.inputs:
            readings["heights"] = np.zeros((count, len(rig.height_points)))
            readings["heights"][~fallen] = rig.scan(qpos[~fallen])
        inputs = {name: readings[name].astype(np.float32) for name in rig.inputs}
        targets, memory = rig.session.run(["joint_targets", "next_memory"], inputs)
        sent = np.concatenate([targets[None], sent[:-1]])
        fallen |= (readings["gravity"][:, 2] > -0.5) | (qpos[:, 2] - rig.ground_under(qpos[:, :2]) < least_height)
        fallen |= ~np.isfinite(targets).all(axis=1)
        if episodes.pushes is not None:
            qvel[:, :2] += episodes.pushes[step]
        standing = np.flatnonzero(~fallen)
        for substep in range(rig.substeps if len(standing) else 0):
            arrived = sent[-((substep - lags) // rig.substeps), rows]
            torques = rig.kp * (arrived - qpos[:, rig.positions]) - rig.kd * qvel[:, rig.velocities]
            forces[:, rig.velocities] = torques.clip(-rig.limits, rig.limits)
            batch.step(standing)
        # MuJoCo puts a simulation that diverges back at its start, which must not pass for standing.
        fallen[standing] |= batch.bind("time")[standing].ravel() < (step + 0.999) * rig.period
        yield batch, fallen


def in_base_axes(qpos: Array, vectors: Array) -> Array:
    scalar, axis = qpos[:, 3:4], -qpos[:, 4:7]
    return np.asarray(vectors + 2 * np.cross(axis, np.cross(axis, vectors) + scalar * vectors))


def tracking(rig: Rig, trial: Trial) -> list[Figures]:
    """For each command, the mean motion, its distance from the command, and the mean of that distance at each step."""
    asked = [(x, 0, 0) for x in trial.forward] + [(0, 0.3, 0), (0, -0.3, 0), (0, 0, 1), (0, 0, -1)]
    commands = np.tile(np.array(asked, float), (rig.steps(SETTLING_SECONDS + MEASURED_SECONDS), 1, 1))
    motions, falls = [], np.zeros(len(asked), bool)
    for batch, falls in play(rig, Episodes(commands)):  # noqa: B007
        motions.append(np.column_stack([in_base_axes(batch.qpos, batch.qvel[:, :3])[:, :2], batch.qvel[:, 5]]))
    errors = (np.array(motions) - commands)[rig.steps(SETTLING_SECONDS) :].swapaxes(0, 1)
    return [
        {
            "command": list(command),
            "motion": (command + error.mean(axis=0)).round(3).tolist(),
            "speed_error": float(np.linalg.norm(error[:, :2].mean(axis=0))),
            "speed_error_by_step": float(np.linalg.norm(error[:, :2], axis=1).mean()),
            "turn_error": float(abs(error[:, 2].mean())),
            "fell": bool(fell),
        }
        for command, error, fell in zip(asked, errors, falls, strict=True)
    ]


def standing(rig: Rig, speed_before: float) -> Figures:
    """How often a foot leaves the floor, and how far the base moves, from 1.5 s after the command becomes zero."""
    commands = np.zeros((rig.steps(SETTLING_SECONDS + MEASURED_SECONDS), 1, 3))
    commands[: rig.steps(SETTLING_SECONDS - 1.5), :, 0] = speed_before
    data, touching, places, fell = mujoco.MjData(rig.model), [], [], False
    for batch, fallen in play(rig, Episodes(commands)):
        data.qpos[:], fell = batch.qpos[0], bool(fallen[0])
        mujoco.mj_fwdPosition(rig.model, data)
        bodies = rig.model.geom_bodyid[data.contact.geom]
        touching.append(set(bodies[bodies.min(axis=1) == 0].ravel()) - {0})
        places.append(data.qpos[:2].copy())
    first = rig.steps(SETTLING_SECONDS)
    lifts = sum(len(touching[step - 1] - touching[step]) for step in range(first, len(touching)))
    return {"foot_steps": lifts, "drift": float(np.linalg.norm(places[-1] - places[first])), "fell": fell}


def falls(rig: Rig, trial: Trial, count: int, seconds: float, seed: int) -> list[Figures]:
    """The episodes that end in a fall. Commands change, and pushes of half to all of its size come from any side."""
    random, steps = np.random.default_rng(seed), rig.steps(seconds)
    least, most, push = (trial.forward[0], -0.3, -0.8), (trial.forward[-1], 0.3, 0.8), trial.push
    drawn = random.uniform(least, most, (steps // rig.steps(COMMAND_SECONDS) + 1, count, 3))
    drawn *= random.random((len(drawn), count, 1)) > 0.15
    commands = drawn.repeat(rig.steps(COMMAND_SECONDS), axis=0)[:steps]
    angles, sizes = random.uniform(0, 2 * np.pi, (steps, count)), random.uniform(push / 2, push, (steps, count))
    first_pushes = random.integers(rig.steps(1), rig.steps(PUSH_SECONDS), count)
    is_due = np.arange(steps)[:, None] % rig.steps(PUSH_SECONDS) == first_pushes
    pushes = np.stack([np.cos(angles), np.sin(angles)], axis=2) * (sizes * is_due)[..., None]
    delays, payloads, frictions = random.uniform((0, 0, 0.4), (trial.delay, trial.payload, 1.25), (count, 3)).T
    lasted = np.zeros(count, int)
    for _, fallen in play(rig, Episodes(commands, pushes, delays, payloads, frictions)):
        lasted += ~fallen
    return [
        {
            "seconds": lasted[row] * rig.period,
            "delay": delays[row],
            "payload": payloads[row],
            "friction": frictions[row],
            "command": commands[lasted[row], row].round(2).tolist(),
        }
        for row in np.flatnonzero(lasted < steps)
    ]


def film(rig: Rig, trial: Trial, out: Path) -> None:
    """It stands, walks, runs, turns and stops."""
    script = np.array([(0, 0, 0), (0.5, 0, 0), (trial.forward[-1], 0, 0), (0.3, 0, 1), (0, 0, 0)], float)
    played = play(rig, Episodes(script.repeat(rig.steps(1.6), axis=0)[:, None]))
    save_film(rig, [batch.qpos[0].copy() for batch, _ in played], out)


def save_film(rig: Rig, poses: list[Array], out: Path) -> None:
    """Shows a row of qpos for each step, from the side. Without a display, set MUJOCO_GL=egl."""
    from PIL import Image

    data, camera, frames = mujoco.MjData(rig.model), mujoco.MjvCamera(), []
    camera.distance, camera.azimuth, camera.elevation = min(4.5 * rig.start[2], 2.9), 110, -12
    with mujoco.Renderer(rig.model, 240, 360) as renderer:
        for costly in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            renderer.scene.flags[costly] = False
        for qpos in poses[::FILM_STEPS]:
            data.qpos[:], camera.lookat = qpos, (*qpos[:2], 0.85 * rig.start[2])
            mujoco.mj_fwdPosition(rig.model, data)
            renderer.update_scene(data, camera)
            frames.append(Image.fromarray(renderer.render()))
    frames[0].save(out, save_all=True, append_images=frames[1:], duration=1000 * FILM_STEPS * rig.period, loop=0)


def _line(figures: Figures) -> str:
    return "  ".join(f"{name} {x:.3f}" if isinstance(x, float) else f"{name} {x}" for name, x in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("controller", type=Path, help="the .onnx file")
    parser.add_argument("scene", type=Path, help="MJCF with a flat floor, or a URDF")
    parser.add_argument("--episodes", type=int, default=500, help="in which falls are counted (default: 500)")
    parser.add_argument("--seconds", type=float, default=20, help="of each of those (default: 20)")
    parser.add_argument("--biped", action="store_true", help=f"{BIPED}, in place of {Trial()}")
    parser.add_argument("--payload", type=float, help="the most, in kg")
    parser.add_argument("--push", type=float, help="the most that one adds, in m/s")
    parser.add_argument("--timestep", type=float, help="of the physics and the PD loop (default: the file's)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--film", type=Path, metavar="FILE.gif")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    rig = Rig(given.controller, given.scene, given.timestep, with_visuals=given.film is not None)
    chosen = {name: value for name in ("payload", "push") if (value := getattr(given, name)) is not None}
    trial = (BIPED if given.biped else Trial())._replace(**chosen)
    report = {"tracking": tracking(rig, trial), "standing": [standing(rig, 0), standing(rig, 0.5)], "falls": []}
    if given.episodes:
        report["falls"] = falls(rig, trial, given.episodes, given.seconds, given.seed)
    if given.film:
        film(rig, trial, given.film)
    if given.json:
        print(json.dumps(report | {"episodes": given.episodes}))
        return
    for title, rows in report.items():
        print(title, *map(_line, rows[:12]), sep="\n  ")
    print(f"{len(report['falls'])} of {given.episodes} episodes fell. This took {time.process_time():.0f} s of CPU.")


if __name__ == "__main__":
    main()
