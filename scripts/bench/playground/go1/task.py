"""Playground's Go1 joystick task, with EnvPool's observation, starts and reward terms. It is learned in two stages."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array
from rlspark.tasks.definition import Options
from rlspark.tasks.legged.gait import squares
from rlspark.tasks.sensors import Command, Gravity, Gyro, JointPositions, JointVelocities, Sensors
from rlspark.tasks.task import RobotTask
from scripts.bench.playground.go1.sensors import EarlierAction
from scripts.bench.playground.sensors import Velocimeter

SHIN_LENGTH, FOOT_RADIUS, STEP_HEIGHT = 0.213, 0.023, 0.1
LARGEST_COMMAND = np.array([1.5, 0.8, 1.2], np.float32)
NONZERO_SHARES = np.array([0.9, 0.25, 0.5], np.float32)
# EnvPool holds a command for 5 s on average. Shorter holds give more practice at the changes, where robots fall.
MEAN_COMMAND_STEPS = 150
POSE_WEIGHTS = np.sqrt(np.tile([1, 1, 0.1], 4), dtype=np.float32)
# After mj_step, MuJoCo's sensors are one substep older than its joint positions.
ONE_SUBSTEP = (0.004, 0.004)
IMU = Velocimeter(noise=0.1, delay=ONE_SUBSTEP, position=(-0.01592, -0.06659, -0.00617))

_PPO = {
    "num_envs": 512,
    "horizon": 16,
    "stagger": True,
    "epochs": 2,
    "hidden": (128, 64),
    "clip": 0.2,
    "gamma": 0.97,
    "gae_lambda": 0.8,
    "optimiser": "muon",
    "muon_gain": 5.0,
    "weight_decay": 0.075,
    "learner": "driver",
}
_FIRST_STAGE = _PPO | {
    "minibatch": 1024,
    "learning_rate": 2e-3,
    "final_learning_share": 0.8,
    "target_kl": 0.035,
    "log_std": -1.2,
    "final_log_std": -1.6,
    "symmetry": 0.5,
}
_SECOND_STAGE = _PPO | {
    "minibatch": 2048,
    "learning_rate": 1.6e-3,
    "final_learning_share": 0.08,
    "target_kl": 0.03,
    "log_std": -1.7,
    "final_log_std": -2.6,
    "symmetry": 1.0,
}


class Feet(NamedTuple):
    """[worlds, feet] in a step, in the order front right, front left, rear right, rear left."""

    heights: Array
    speeds: Array
    """Along the floor, as the mean over the step. EnvPool takes the speed at its end."""
    is_down: Array
    lands: Array
    air_seconds: Array
    peaks: Array


def sums(rows: Array) -> Array:
    return np.asarray(np.einsum("wi->w", rows))


class Joystick(RobotTask):
    """The second stage. `scene` is Playground's scene_mjx_feetonly_flat_terrain.xml."""

    action_scale = 0.5
    sensors = Sensors(
        IMU,
        Gyro(noise=0.2, delay=ONE_SUBSTEP),
        Gravity(noise=0.05, delay=ONE_SUBSTEP),
        JointPositions(noise=0.03),
        JointVelocities(noise=1.5),
        EarlierAction(),
        Command(),
    )
    training_steps = 16_000_000
    training = MappingProxyType({"ppo": _SECOND_STAGE})

    def __init__(self, scene: str) -> None:
        # The file allows one Newton iteration, which moves the robot quite differently from two.
        self.robot = Robot(scene, substeps=5, newton_iterations=1)
        self.shins = self.robot.links("FR_calf", "FL_calf", "RR_calf", "RL_calf")
        self.pose = self.robot.start_pose.astype(np.float32)
        self.soft_limits = 0.95 * np.array(self.robot.joint_limits, np.float32)

    def placement(self, options: Options) -> dict[str, ArrayLike]:
        half_yaw = self.random.uniform(-math.pi, math.pi) / 2
        zeros = np.zeros_like(half_yaw)
        return {
            "base_orientation": np.column_stack([zeros, zeros, np.sin(half_yaw), np.cos(half_yaw)]),
            "base_velocity": self.random.uniform(-0.5, 0.5, 3),
            "base_angular_velocity": self.random.uniform(-0.5, 0.5, 3),
        }

    def start(self, state: RobotState, options: Options) -> None:
        self.command = self.random.noise(3) * LARGEST_COMMAND
        self.last_actions, self.earlier_actions = np.zeros((2, len(state), self.action_size), np.float32)
        self.foot_positions = self.find_feet(state)
        self.air_seconds, self.peaks = np.zeros((2, len(state), len(self.shins)), np.float32)

    def find_feet(self, state: RobotState) -> Array:
        """Their centres, as [worlds, 3, feet]."""
        x, y, z, w = state.link_orientations[:, self.shins].transpose(2, 0, 1).copy()
        half_up_axis = np.stack([x * z + y * w, y * z - x * w, 0.5 - x * x - y * y], axis=1)
        knees = state.link_positions[:, self.shins].transpose(0, 2, 1)
        return np.asarray(knees - 2 * SHIN_LENGTH * half_up_axis)

    def follow_feet(self, state: RobotState) -> Feet:
        """Brings the feet's arrays up to date, so a step calls it once."""
        before, self.foot_positions = self.foot_positions, self.find_feet(state)
        x, y, _ = (self.foot_positions - before).transpose(1, 0, 2)
        heights = self.foot_positions[:, 2].copy()
        is_down = heights < FOOT_RADIUS
        feet = Feet(
            heights=heights,
            speeds=np.sqrt(x * x + y * y) / self.robot.step_seconds,
            is_down=is_down,
            lands=is_down & (self.air_seconds > 0),
            air_seconds=self.air_seconds + self.robot.step_seconds,
            peaks=np.maximum(self.peaks, heights),
        )
        self.air_seconds, self.peaks = feet.air_seconds * ~is_down, feet.peaks * ~is_down
        return feet

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        feet = self.follow_feet(state)
        terms = self.judged_terms(state, actions, feet)
        return terms | self.shaping(state, feet, terms)

    def judged_terms(self, state: RobotState, actions: Array, feet: Feet) -> dict[str, Array]:
        """EnvPool's, under its names. Its reward is their sum times the step's seconds, and never below zero."""
        velocity, joints, torques = IMU.velocity(state), state.joint_positions, np.abs(state.torques)
        offsets, is_moving = joints - self.pose, squares(self.command) > 0.01**2
        turn_miss = state.local_angular_velocity[:, 2] - self.command[:, 2]
        return {
            "tracking_lin_vel": np.exp(-4 * squares(velocity[:, :2] - self.command[:, :2])),
            "tracking_ang_vel": 0.5 * np.exp(-4 * np.square(turn_miss)),
            "pose": 0.5 * np.exp(-squares(offsets * POSE_WEIGHTS)),
            "lin_vel_z": -0.5 * np.square(sums(velocity * state.down)),
            "ang_vel_xy": -0.05 * squares(state.base_angular_velocity[:, :2]),
            "orientation": -5 * squares(state.down[:, :2]),
            "dof_pos_limits": -sums(np.abs(joints - joints.clip(*self.soft_limits))),
            "stand_still": -sums(np.abs(offsets)) * ~is_moving,
            "torques": -2e-4 * (np.sqrt(squares(torques)) + sums(torques)),
            "action_rate": -0.01 * squares(actions - self.last_actions),
            "energy": -1e-3 * sums(torques * np.abs(state.joint_velocities)),
            "feet_clearance": -2 * sums(np.abs(feet.heights - STEP_HEIGHT) * np.sqrt(feet.speeds)),
            "feet_height": -0.2 * squares((feet.peaks / STEP_HEIGHT - 1) * feet.lands) * is_moving,
            "feet_slip": -0.1 * squares(feet.speeds * feet.is_down) * is_moving,
            "feet_air_time": 0.1 * sums((feet.air_seconds - 0.1) * feet.lands) * is_moving,
        }

    def shaping(self, state: RobotState, feet: Feet, judged: Mapping[str, Array]) -> dict[str, Array]:
        """A fall forfeits the rest of an episode, which a short horizon hardly sees. So it and its causes cost more."""
        nearness_to_floor = np.clip(2 - 40 * feet.heights, 0, 1)
        return {
            "alive": np.where(self.terminated(state), -40.0, 1.0),
            "drag": -0.15 * sums(feet.speeds * nearness_to_floor),
            "crouch": -5 * np.maximum(0.295 - state.base_position[:, 2], 0),
            "smooth": 0.5 * judged["action_rate"],
        }

    def terminated(self, state: RobotState) -> Array:
        """Sooner than in EnvPool, which waits until the robot is upside down. Its trunk can sink through the floor."""
        return np.asarray((state.down[:, 2] > -0.6) | (state.base_position[:, 2] < 0.15))

    def update(self, state: RobotState, actions: Array) -> None:
        self.earlier_actions, self.last_actions = self.last_actions, actions
        if len(due := np.flatnonzero(self.random.uniform() < 1 / MEAN_COMMAND_STEPS)):
            # Each part is drawn again half of the time, and then is often zero.
            coins, shares, values = self.random.noise(9)[due].reshape(-1, 3, 3).transpose(1, 0, 2)
            drawn = values * LARGEST_COMMAND * (np.abs(shares) < NONZERO_SHARES)
            self.command[due] = np.where(coins < 0, drawn, self.command[due])

    def observe(self, state: RobotState) -> Array:
        """What the critic sees beside the sensors."""
        base = state.local_velocity, state.local_angular_velocity, state.down[:, :2], state.base_position[:, 2:]
        return np.concatenate([*base, self.foot_positions[:, 2], self.air_seconds, self.peaks], axis=1)


class Trot(Joystick):
    """The first stage. Without its bonuses the robot learns to stand, and if they stay it wastes energy."""

    training_steps = 2_500_000
    training = MappingProxyType({"ppo": _FIRST_STAGE})

    def shaping(self, state: RobotState, feet: Feet, judged: Mapping[str, Array]) -> dict[str, Array]:
        wanted = self.command[:, :2]
        progress = np.sqrt(squares(wanted)) - np.sqrt(squares(IMU.velocity(state)[:, :2] - wanted))
        fr, fl, rr, rl = np.minimum(feet.heights, STEP_HEIGHT).T / (STEP_HEIGHT - FOOT_RADIUS)
        diagonal_lift = np.abs(fr + rl - fl - rr) - np.abs(fr - rl) - np.abs(fl - rr)
        keeps_stepping = (feet.air_seconds < 0.35).all(axis=1)
        urgency = np.minimum(2 * np.sqrt(squares(self.command)), 1)
        costs = sum(term for name, term in judged.items() if not name.startswith("tracking")) - 0.5
        return super().shaping(state, feet, judged) | {
            "progress": 1.6 * progress,
            "trot": 0.6 * diagonal_lift * keeps_stepping * urgency,
            "long_steps": 40 * judged["feet_air_time"],
            "refund": -0.4 * np.asarray(costs),
        }
