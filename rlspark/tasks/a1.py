"""Unitree's A1 trots at the speed and the rate of turn that it is told."""

from collections.abc import Mapping

import numpy as np

from rlspark import Randomisation, Robot, RobotTask
from rlspark.policy.parameters import Array
from rlspark.robots.state import RobotState
from rlspark.tasks.definition import Options, Sliders

STRIDE_STEPS = 22
COMMAND_STEPS = 250
# An action pays off within a stride, so a short horizon and short traces serve, and have less variance.
_PPO = {"num_envs": 512, "horizon": 16, "hidden": (64, 64), "gamma": 0.97, "gae_lambda": 0.8, "final_log_std": -2.4}
TRAINING = {"ppo": _PPO}


class Walk(RobotTask):
    """The command is forward speed in m/s and turn in rad/s. The option `command` of a reset holds it fixed."""

    robot = Robot(
        "a1/a1.urdf",
        joint_positions=(0.0, 0.8, -1.5) * 4,
        timestep=1 / 200,
        substeps=4,
        kp=30,
        kd=0.6,
        simulator="mujoco",
        solver_iterations=10,
    )
    randomisation = Randomisation(
        mass=(0.85, 1.15), friction=(1.0, 2.5), motor_strength=(0.9, 1.1), joint_positions=0.05, push=0.4
    )
    action_scale = 0.6
    training_steps = 3_000_000
    training = TRAINING
    feet, body = robot.links("*_toe"), robot.links("trunk", "*_hip", "*_upper")

    def start(self, state: RobotState, options: Options) -> None:
        self.is_held = np.full(len(state), "command" in options)
        self.command = np.where(self.is_held[:, None], np.asarray(options.get("command", 0)), self.new_command())
        self.last_actions = np.zeros_like(state.joint_positions)

    def new_command(self) -> Array:
        return self.random.uniform((-0.1, -1.0), (1.1, 1.0)).clip((0, -1), 1)

    def play_sliders(self) -> Sliders:
        return {"command": [("Forward, m/s", 0, 1), ("Turn, rad/s", -1, 1)]}

    def phase(self) -> Array:
        return self.steps * (2 * np.pi / STRIDE_STEPS)

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        velocity, spin = state.local_velocity, state.local_angular_velocity
        miss = np.square(velocity[:, 0] - self.command[:, 0]) + np.square(velocity[:, 1])
        # Diagonal feet swing together, each pair for half of a stride.
        swing = np.sin(self.phase())[:, None] * (1, -1, -1, 1)
        is_down, heights = state.contact_forces[:, self.feet, 2] > 1, state.link_positions[:, self.feet, 2] - 0.02
        return {
            "speed": 1.5 * np.exp(-miss / 0.15),
            "turn": 0.75 * np.exp(-np.square(spin[:, 2] - self.command[:, 1]) / 0.25),
            "trot": 0.5 * (is_down == (swing < 0)).mean(axis=1),
            "lift": -40 * np.square(heights - 0.07 * swing.clip(0)).sum(axis=1),
            "level": -5 * np.square(state.down[:, :2]).sum(axis=1) - 60 * np.square(state.base_position[:, 2] - 0.29),
            "bounce": -np.square(velocity[:, 2]) - 0.05 * np.square(spin[:, :2]).sum(axis=1),
            "hips": -np.square(state.joint_positions[:, ::3]).sum(axis=1),
            "effort": -2e-4 * np.square(state.torques).sum(axis=1),
            "jerk": -0.05 * np.square(actions - self.last_actions).sum(axis=1),
        }

    def terminated(self, state: RobotState) -> Array:
        return np.asarray((state.contact_forces[:, self.body, 2] > 1).any(axis=1) | (state.down[:, 2] > -0.5))

    def info(self, state: RobotState) -> Mapping[str, Array]:
        return {"speed_error": np.abs(state.local_velocity[:, 0] - self.command[:, 0])}

    def update(self, state: RobotState, actions: Array) -> None:
        self.last_actions = actions
        is_due = (self.steps % COMMAND_STEPS == 0) & ~self.is_held
        if is_due.any():
            self.command = np.where(is_due[:, None], self.new_command(), self.command)

    def observe(self, state: RobotState) -> Array:
        base = state.local_velocity, state.local_angular_velocity, state.down
        joints = state.joint_positions, state.joint_velocities, self.last_actions
        return np.column_stack([*base, *joints, self.command, np.sin(self.phase()), np.cos(self.phase())])
