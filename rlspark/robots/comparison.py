"""Steps a robot on the compiled engine and in the real simulator, side by side."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.robots.worlds import RobotWorlds
from rlspark.sim.scene.inertia import effective_inertia
from rlspark.sim.simulation import Array, Pose

_EPISODE_STEPS = 100
_SPEEDS = ("joint_velocities", "base_velocity", "base_angular_velocity")
_DROP_METRES, _DROP_SECONDS = 0.1, 3.0
_CLEAR_METRES, _TOUCH_METRES, _BISECTIONS = 2.0, 0.002, 12


class StepErrors(NamedTuple):
    """For each step, the largest difference in any element, and whether the real simulator had a contact."""

    positions: Array
    velocities: Array
    touching: Array


def with_gains(robot: Robot) -> Robot:
    """The robot with its own actuators or, if its file has none, with gains that are stiff and stable."""
    if robot.kp is not None or robot.files.is_mjcf or not robot.joint_names:
        return robot
    description = robot.description
    inertia = effective_inertia(description.model, list(description.joints), description.start_qpos)
    per_substep = inertia / description.model.opt.timestep
    return robot.with_settings(kp=min(8, 0.1 / description.model.opt.timestep) * per_substep, kd=0.3 * per_substep)


def sine_commands(robot: Robot, step: int) -> Array:
    """Commands about those of the start, each at its own pace."""
    lower, upper = robot.control_limits
    if robot.kp is not None:
        ranges = dict(zip(robot.joint_names, np.transpose(robot.joint_limits), strict=True))
        lower, upper = np.reshape([ranges.get(name, (-np.inf, np.inf)) for name in robot.actuator_names], (-1, 2)).T
    spans = np.where(robot.position_servos, np.minimum((upper - lower) / 4, 0.4), (upper - lower) / 20)
    paces = 2 + np.arange(len(spans)) % 5
    waves = np.where(np.isfinite(spans), spans, 0.1) * np.sin(paces * step * robot.step_seconds)
    return np.asarray(np.clip(robot.start_controls + waves, lower, upper))


def step_errors(robot: Robot, steps: int, commands: Callable[[RobotState, int], Array]) -> StepErrors:
    """Plays episodes in the real simulator. Before each step, the compiled engine is given its state."""
    rows = []
    with robot.worlds(1, "stock") as stock, robot.worlds(1, "compiled") as compiled:
        for step in range(steps):
            if step % _EPISODE_STEPS == 0:
                state, _ = stock.reset(), compiled.reset()
            _follow(compiled, stock, state)
            command = commands(state, step)
            state, other = stock.step(command), compiled.step(command)
            rows.append(_errors(state, other))
    return StepErrors(*np.hstack(rows))


def self_contact_errors(robot: Robot, tries: int) -> StepErrors | None:
    """Of one step from rest in random poses where links just touch. None if no such pose is found."""
    poses = list(_touching_poses(robot, tries))
    if not poses:
        return None
    start: dict[str, Array] = {"joint_positions": np.array(poses)}
    states = []
    for engine in ("stock", "compiled"):
        with robot.worlds(len(poses), engine) as worlds:
            if robot.is_floating:
                start["base_position"] = np.add(worlds.defaults["base_position"], (0, 0, _CLEAR_METRES))
            worlds.reset(None, **start)
            states.append(worlds.step(robot.start_controls))
    return StepErrors(*_errors(*states))


def _errors(real: RobotState, compiled: RobotState) -> Array:
    """The fields of `StepErrors` for each world."""
    moved = np.abs(real.link_positions - compiled.link_positions).max(axis=(1, 2))
    sped = np.abs(np.hstack([getattr(real, name) - getattr(compiled, name) for name in _SPEEDS])).max(axis=1)
    return np.array([moved, sped, real.contact_forces.any(axis=(1, 2))])


def _touching_poses(robot: Robot, tries: int) -> Iterator[Array]:
    """On the way from the start to a random pose in which links overlap, bisection finds where they meet."""
    description, rng = robot.description, np.random.default_rng(0)
    model, data = description.model, mujoco.MjData(description.model)
    is_link = np.isin(model.geom_bodyid, description.links)
    data.qpos[:] = description.start_qpos

    def overlaps(pose: Array) -> bool:
        data.qpos[model.jnt_qposadr[list(description.joints)]] = pose
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        return bool((is_link[data.contact.geom].all(axis=1) & (data.contact.dist < -_TOUCH_METRES)).any())

    lower, upper = np.clip(robot.joint_limits, robot.start_pose - np.pi, robot.start_pose + np.pi)
    for inside in filter(overlaps, rng.uniform(lower, upper, (tries, len(robot.joint_names)))):
        outside = robot.start_pose
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if overlaps(middle) else (inside, middle)
        yield inside


def _follow(compiled: RobotWorlds, stock: RobotWorlds, state: RobotState) -> None:
    pose = {name: getattr(state, name) for name in Pose._fields if compiled.robot.is_floating or "base" not in name}
    if compiled.robot.simulator == "mujoco":
        # A state lacks ball joints, so both engines start those afresh.
        stock.reset(**pose)
        compiled.reset(**pose)
    else:
        # Bullet gains one contact point in a substep, so the engine keeps those that it has.
        simulation: Any = compiled.simulation
        simulation.follow(np.arange(1), *compiled.start_rows(1, pose))


def resting_height(robot: Robot, worlds: RobotWorlds) -> float:
    """Of the base, after it is dropped under the commands of its start."""
    state = worlds.reset(base_position=worlds.defaults["base_position"] + np.array([0, 0, _DROP_METRES]))
    for _ in range(round(_DROP_SECONDS / robot.step_seconds)):
        state = worlds.step(robot.start_controls)
    return float(state.base_position[0, 2])


def steps_a_second(robot: Robot, worlds: RobotWorlds) -> float:
    """On one core, over an episode of `sine_commands`."""
    worlds.reset()
    commands = [sine_commands(robot, step) for step in range(_EPISODE_STEPS)]
    started = time.process_time()
    for command in commands:
        worlds.step(command)
    return _EPISODE_STEPS * worlds.size / (time.process_time() - started)
