"""Three URDF robots on both engines: `python -m scripts.bench.robots` prints the errors of one step."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import mujoco
import numpy as np

from rlspark import Robot, load_policy
from rlspark.policy.parameters import Array
from rlspark.robots import comparison
from rlspark.robots.state import RobotState
from rlspark.tasks.a1 import Walk
from rlspark.tasks.episodes import TaskEpisodes
from rlspark.tasks.kuka import Reach
from scripts.bench import Results
from scripts.bench.timing import scaled
from scripts.bench.trials import Size

TROT = load_policy(Path(__file__).with_name("gaits") / "A1.npz")


def robot_named(name: str) -> Robot:
    if name == "Laikago":
        return Robot("laikago/laikago_toes_zup.urdf", joint_positions=(0, 0, -0.3) * 4, timestep=1 / 500, kp=400, kd=3)
    return {"A1": Walk, "KUKA": Reach}[name].robot


def errors(name: str, steps: int, simulator: str = "mujoco") -> comparison.StepErrors:
    """A1 trots under a trained policy, and the others sway about their start pose."""
    robot = robot_named(name).with_settings(simulator=simulator)
    return comparison.step_errors(
        robot, steps, _trotting() if name == "A1" else lambda _, n: comparison.sine_commands(robot, n)
    )


def _trotting() -> Callable[[RobotState, int], Array]:
    task = Walk()
    task.command, task.last_actions = np.array([[0.7, 0.3]]), np.zeros((1, 12))

    def targets(state: RobotState, step: int) -> Array:
        task.steps = np.array([step])
        task.last_actions = TROT(task.observe(state))
        return task.control(task.last_actions)

    return targets


def measure(size: Size) -> Results:
    steps, repeats = scaled(400, size.scale), range(size.repeats)
    return {
        "rlspark": {"rate": [a1_steps_a_second(256, "compiled", steps) for _ in repeats]},
        "stock engine": {"rate": [a1_steps_a_second(8, "stock", steps) for _ in repeats]},
        "mj_step": {"rate": [a1_mujoco_alone(2 * steps) for _ in repeats]},
    }


def a1_steps_a_second(worlds: int, engine: str, steps: int) -> float:
    """With the task, and without the policy."""
    episodes, seconds = TaskEpisodes(Walk(), Walk.robot.worlds(worlds, engine)), 0.0
    observations = episodes.reset(np.arange(worlds), np.arange(worlds), None)
    for _ in range(steps):
        actions, started = TROT(observations), time.process_time()
        observations = episodes.step(actions).observations
        seconds += time.process_time() - started
    return steps * worlds / seconds


def a1_mujoco_alone(steps: int) -> float:
    """The same for nothing but `mj_step`."""
    mj_step, seconds = mujoco.mj_step, 0.0

    def timed(*arguments: object) -> None:
        nonlocal seconds
        started = time.process_time()
        mj_step(*arguments)
        seconds += time.process_time() - started

    with mock.patch.object(mujoco, "mj_step", timed):
        a1_steps_a_second(1, "stock", steps)
    return steps / seconds


if __name__ == "__main__":
    for each in ("A1", "Laikago", "KUKA"):
        found = errors(each, 1000, *sys.argv[1:])
        figures = (f"{np.median(values):.0e} / {np.quantile(values, 0.99):.0e}" for values in found[:2])
        print(each, *figures, f"{found.touching.mean():.0%} in contact", sep=" | ")
