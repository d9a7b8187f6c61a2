"""Playground's PandaPickCube, with EnvPool's starts, actions and reward terms, and bonuses that lead to a grasp."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import JointChanges
from rlspark.tasks.arm.columns import axes_of
from rlspark.tasks.definition import Options
from rlspark.tasks.task import RobotTask
from scripts.bench.playground.panda.view import joined

CUBE_START = np.array([0.7, 0, 0.03], np.float32)
UNTURNED = np.array([1, 0, 0, 0, 1, 0], np.float32)
# EnvPool pays for nearing the goal only once the hand has been this near to the cube.
REACHED = 0.012

_PPO = {
    "num_envs": 512,
    "horizon": 12,
    "minibatch": 768,
    "clip": 0.2,
    "weight_decay": 0.02,
    "target_kl": 0.05,
    "gamma": 0.95,
    "gae_lambda": 0.7,
    "log_std": -0.6,
    "final_log_std": -1.8,
    "bounds": 0.03,
    "actor_obs": ("view",),
}


def lengths(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("wi,wi->w", rows, rows)))


def matrices(quaternions: Array) -> Array:
    """As MuJoCo has them: nine numbers, row by row."""
    return np.array(axes_of(list(quaternions.T.copy()))).transpose(2, 1, 0).reshape(-1, 9)


class PickCube(RobotTask):
    """`scene` is Playground's mjx_single_cube.xml. EnvPool's episodes last 150 steps, most of them at the goal."""

    max_episode_steps = 70
    training_steps = 2_000_000
    training = MappingProxyType({"ppo": _PPO})

    def __init__(self, scene: str) -> None:
        self.robot = Robot(scene, newton_iterations=5)
        self.action_mode = JointChanges(self.robot, speed=2.0)
        self.fingers = self.robot.links("left_finger", "right_finger")
        self.pose = self.robot.start_pose[:7].astype(np.float32)

    def placement(self, options: Options) -> dict[str, Any]:
        return {"objects": {"box": {"position": CUBE_START[:2] + self.random.uniform(-0.2, 0.2, 2)}}}

    def start(self, state: RobotState, options: Options) -> None:
        self.goal = CUBE_START + self.random.uniform((-0.2, -0.2, 0.2), (0.2, 0.2, 0.4))
        self.has_reached, self.is_held = np.zeros((2, len(state)), bool)
        self.locate(state)

    def locate(self, state: RobotState) -> None:
        hand, cube = state.frame("gripper"), state.objects["box"]
        self.to_cube, self.to_goal = cube.position - hand.position, self.goal - cube.position
        self.hand_axes, self.cube_axes = matrices(hand.orientation), matrices(cube.orientation)

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        way_before = lengths(self.to_cube) + lengths(self.to_goal)
        self.locate(state)
        gap, miss, turn = lengths(self.to_cube), lengths(self.to_goal), lengths(self.cube_axes[:, :6] - UNTURNED)
        forces = state.contact_forces[:, self.fingers]
        left, right = (forces * self.hand_axes[:, None, 1::3]).sum(axis=2).T
        self.has_reached = self.has_reached | (gap < REACHED)
        self.is_held = (np.minimum(left, -right) > 0.5) & (gap < 0.03)
        is_between = np.clip(2 - gap / 0.015, 0, 1)
        return {
            "gripper_box": 4 * (1 - np.tanh(5 * gap)),
            "box_target": 8 * (1 - np.tanh(4.5 * miss + 0.5 * turn)) * self.has_reached,
            "robot_target_qpos": 0.3 * (1 - np.tanh(lengths(state.joint_positions[:, :7] - self.pose))),
            "progress": 250 * np.clip(way_before - gap - miss, -0.04, 0.04),
            "near": 2 * 0.015 / (0.015 + gap),
            "close": 0.5 * np.where(is_between > 0, is_between, -0.5) * -actions[:, 7],
            "hold": 2.0 * self.is_held * self.has_reached,
        }

    def terminated(self, state: RobotState) -> Array:
        position = state.objects["box"].position
        return np.asarray((np.abs(position).max(axis=1) > 1) | (position[:, 2] < 0))

    def info(self, state: RobotState) -> Mapping[str, Array]:
        return {"is_success": (lengths(self.to_goal) < 0.05) & self.has_reached, "is_held": self.is_held}

    def observe(self, state: RobotState) -> Mapping[str, Array]:
        parts = {
            "joint_positions": state.joint_positions[:, :8],
            "joint_velocities": state.joint_velocities[:, :8],
            "hand_axes": self.hand_axes[:, 3:],
            "cube_axes": self.cube_axes[:, 3:],
            "to_cube": self.to_cube,
            "to_goal": self.to_goal,
            "servo_errors": self.targets - state.joint_positions[:, :8],
        }
        return {"view": joined(parts), "truth": np.column_stack([self.has_reached, self.is_held])}
