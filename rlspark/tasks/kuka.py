"""KUKA's iiwa arm brings its flange to a point."""

from collections.abc import Mapping

import numpy as np

from rlspark import Randomisation, Robot, RobotTask
from rlspark.policy.parameters import Array
from rlspark.robots.state import RobotState
from rlspark.tasks.definition import Options, Sliders

LOWEST, HIGHEST = (0.3, -0.4, 0.2), (0.65, 0.4, 0.7)


class Reach(RobotTask):
    """An action moves the joints' targets. It succeeds if it ends within 5 cm of the point, after 3 s."""

    robot = Robot(
        "kuka_iiwa/model.urdf",
        fixed_base=True,
        joint_positions=(0, 0.4, 0, -1.4, 0, 1.0, 0),
        timestep=1 / 500,
        substeps=25,
        kp=(1000, 1000, 500, 500, 100, 50, 5),
        kd=(20, 40, 8, 15, 1, 1, 0),
        simulator="mujoco",
        solver_iterations=5,
    )
    randomisation = Randomisation(mass=(0.8, 1.2), motor_strength=(0.9, 1.1), joint_positions=0.3)
    max_episode_steps = 60
    training_steps = 2_000_000

    def start(self, state: RobotState, options: Options) -> None:
        self.point = self.random.uniform(LOWEST, HIGHEST)
        self.targets = state.joint_positions

    def control(self, actions: Array) -> Array:
        self.targets = np.clip(self.targets + 0.08 * actions, *self.robot.joint_limits)
        return self.targets

    def offset(self, state: RobotState) -> Array:
        return np.asarray(self.point - state.link_positions[:, -1])

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        distance = np.linalg.norm(self.offset(state), axis=1)
        return {"near": np.exp(-distance / 0.1) - distance, "effort": -0.02 * np.square(actions).sum(axis=1)}

    def info(self, state: RobotState) -> Mapping[str, Array]:
        return {"is_success": np.linalg.norm(self.offset(state), axis=1) < 0.05}

    def observe(self, state: RobotState) -> Array:
        joints = state.joint_positions, state.joint_velocities, self.targets - state.joint_positions
        return np.hstack([*joints, self.point, self.offset(state)])

    def marked_points(self, state: RobotState) -> Array:
        return self.point

    def play_sliders(self) -> Sliders:
        return {"point": list(zip(("Goal x, m", "Goal y, m", "Goal z, m"), LOWEST, HIGHEST, strict=True))}
