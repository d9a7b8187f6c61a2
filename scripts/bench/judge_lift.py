"""Scores an exported controller of `Lift` in plain MuJoCo, at the timestep of the arm's MJCF scene.

It imports nothing of rlspark. The scene gets a cube, and servos with the gains that the controller states.
"""

import argparse
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

SECONDS, NEAR_ENOUGH = 3.0, 0.05


def build(
    scene: Path, about: dict[str, str], side: float, mass: float, friction: float, impratio: float
) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(scene))
    spec.compiler.discardvisual = True
    own = spec.compile()
    for element in (*spec.actuators, *spec.keys):
        spec.delete(element)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if impratio:
        spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, impratio
    gains = (np.array(about[key].split(","), float) for key in ("joint_stiffness", "joint_damping"))
    for name, kp, kd in zip(about["joint_names"].split(","), *gains, strict=True):
        servo = spec.add_actuator(mujoco.MjSpec().default, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=kp, kv=kd)
        is_on_joint = (own.actuator_trntype == 0) & (own.actuator_trnid[:, 0] == own.joint(name).id)
        for limited in np.flatnonzero(is_on_joint & own.actuator_forcelimited):
            servo.forcelimited, servo.forcerange = True, own.actuator_forcerange[limited]
    cube = spec.worldbody.add_body(name="cube")
    cube.add_freejoint()
    box = cube.add_geom(mujoco.MjSpec().default, type=mujoco.mjtGeom.mjGEOM_BOX, size=[side / 2] * 3, mass=mass)
    box.friction[0], box.priority = friction, 9
    return spec.compile()


def succeeds(session: onnxruntime.InferenceSession, given: argparse.Namespace, random: np.random.Generator) -> bool:
    about = session.get_modelmeta().custom_metadata_map
    side, density, friction = random.uniform((given.size[0], 400, 0.6), (given.size[1], 1000, 1.4))
    model = build(given.scene, about, side, density * side**3, friction, given.impratio)
    data, joints = mujoco.MjData(model), [model.joint(name).id for name in about["joint_names"].split(",")]
    angles, speeds = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    start, goal = random.uniform(given.places[::2], given.places[1::2], (2, 2))
    goal, yaw = np.append(goal, random.uniform(*given.heights)), random.uniform(-np.pi, np.pi)
    data.qpos[angles] = np.array(about["default_joint_pos"].split(","), float)
    data.qpos[-7:] = *start, side / 2, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)
    memory, period = np.zeros(session.get_inputs()[-1].shape[1]), float(about["control_period"])
    for _ in range(round(SECONDS / period)):
        readings = {
            "joint_positions": data.qpos[angles],
            "joint_velocities": data.qvel[speeds],
            "cube_position": data.qpos[-7:-4],
            "cube_orientation": np.roll(data.qpos[-4:], -1),
            "goal": goal,
            "memory": memory,
        }
        inputs = {name: np.array([values], np.float32) for name, values in readings.items()}
        [data.ctrl], [memory] = session.run(["joint_targets", "next_memory"], inputs)
        mujoco.mj_step(model, data, round(period / model.opt.timestep))
    return bool(np.linalg.norm(data.qpos[-7:-4] - goal) < NEAR_ENOUGH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("controller", help="the .onnx file")
    parser.add_argument("scene", type=Path, help="MJCF with a floor at z = 0")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--size", type=float, nargs=2, default=(0.03, 0.05), help="the least and the most side")
    parser.add_argument(
        "--places", type=float, nargs=4, default=(0.42, 0.62, -0.25, 0.25), help="x from, to, y from, to"
    )
    parser.add_argument("--heights", type=float, nargs=2, default=(0.1, 0.35), help="of the goal")
    parser.add_argument("--impratio", type=float, default=0, help="with elliptic cones (default: the file's cones)")
    given, random = parser.parse_args(), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(given.controller)
    print(f"{sum(succeeds(session, given, random) for _ in range(given.episodes))} of {given.episodes} succeeded.")


if __name__ == "__main__":
    main()
