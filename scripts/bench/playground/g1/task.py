"""Playground's G1 joystick task, with EnvPool's observation, starts and reward terms, and `Walk`'s footholds."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from rlspark.robots.robot import Robot
from rlspark.robots.rotations import about_z, rotate
from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import SomeTargets
from rlspark.tasks.definition import Options
from rlspark.tasks.legged.body import BodySettings, LeggedBody
from rlspark.tasks.legged.gait import Gait, squares
from rlspark.tasks.mirror import Mirror
from rlspark.tasks.randomness import Randomisation
from rlspark.tasks.sensors import Command, Gravity, Gyro, JointPositions, JointVelocities, Moment, Sensor, Sensors
from rlspark.tasks.task import RobotTask
from scripts.bench.playground.sensors import Velocimeter

# Playground's keyframe "knees_bent".
POSE = (*(-0.312, 0, 0, 0.669, -0.363, 0) * 2, 0, 0, 0.073, 0.2, 0.2, 0, 0.6, 0, 0, 0, 0.2, -0.2, 0, 0.6, 0, 0, 0)
# The legs and the waist, and how far each may move within the range to which EnvPool holds its target.
DRIVEN, REACH = tuple(range(15)), (*(0.9, 0.5, 0.4, 0.75, 0.5, 0.26) * 2, 0.4, 0.3, 0.3)
HIPS, KNEES = [1, 2, 7, 8], [3, 9]
LARGEST_COMMAND = np.array([1, 0.5, 1], np.float32)
STRIDE_STEPS, MEAN_COMMAND_STEPS = 36, 250
JUDGED_WEIGHT = 1.5
UP = np.array([0, 0, 1], np.float32)
IMU = Velocimeter(noise=0.1, position=(0.04525, 0, -0.08339))

_PPO = {
    "num_envs": 512,
    "horizon": 12,
    "minibatch": 768,
    "clip": 0.2,
    "hidden": (192, 128),
    "weight_decay": 0.02,
    "target_kl": 0.06,
    "gamma": 0.98,
    "gae_lambda": 0.85,
    "log_std": -1.3,
    "final_log_std": -2.5,
    "symmetry": 1.0,
}


class Phase(Sensor):
    """The cosine and the sine of the left foot's phase, which is zero at the top of its swing."""

    name = "phase"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(2)

    def measure(self, moment: Moment) -> Array:
        phase = vars(moment.task)["phase"]
        return np.column_stack([np.cos(phase), np.sin(phase)])

    def mirror(self, joints: Mirror) -> Mirror:
        return Mirror.of_signs(-1, -1)


class Joystick(RobotTask):
    """`scene` is Playground's scene_mjx_feetonly_flat_terrain.xml."""

    sensors = Sensors(
        IMU,
        Gyro(noise=0.2),
        Gravity(noise=0.05),
        Command(least=0.01),
        JointPositions(noise=0.03, only=DRIVEN),
        JointVelocities(noise=1.5, only=DRIVEN),
        Phase(),
    )
    # EnvPool pushes by up to 2 m/s in any direction, every 5 to 10 s.
    randomisation = Randomisation(push=1.5, push_seconds=4, base_velocity=0.5)
    training_steps = 46_000_000
    training = MappingProxyType({"ppo": _PPO})

    def __init__(self, scene: str) -> None:
        file = Robot(scene, joint_positions=POSE)
        model = file.description.model
        # With servos of ours, damping is implicit, so a step takes four substeps in place of ten.
        self.robot = file.with_settings(
            kp=tuple(model.actuator_gainprm[:, 0]),
            armature=tuple(model.dof_armature[6:]),
            timestep=0.005,
            newton_iterations=3,
            compiled_contacts=("*_ankle_roll_link",),
        )
        self.body = LeggedBody(file, BodySettings(pose=POSE))
        self.gait = Gait(self.body, STRIDE_STEPS, step_height=0.11)
        self.action_mode = SomeTargets(self.robot, DRIVEN, REACH)
        self.pose, (self.torso,) = np.array(POSE, np.float32), self.robot.links("torso_link")

    def placement(self, options: Options) -> dict[str, Any]:
        return self.randomisation.draw(self.robot, self.random) | {
            "base_position": (0, 0, 0.755),
            "base_orientation": about_z(self.random.uniform(-math.pi, math.pi)),
            "joint_positions": self.pose * self.random.uniform(0.5, 1.5, len(POSE)),
        }

    def start(self, state: RobotState, options: Options) -> None:
        self.command, self.feet = self.draw_command(), self.gait.positions(state)
        self.phase_step = self.random.uniform(1.25, 1.5) * (math.tau * self.robot.step_seconds)
        self.phase = 0 * self.phase_step
        self.last_actions = np.zeros((len(state), self.action_size), np.float32)

    def draw_command(self) -> Array:
        shares = self.random.noise(4)
        return np.asarray(shares[:, :3] * LARGEST_COMMAND * (shares[:, 3:] > -0.8))

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        self.phase = (self.steps - 1).astype(np.float32) * self.phase_step
        before, self.feet = self.feet, self.gait.positions(state)
        miss = np.sqrt(squares(IMU.velocity(state)[:, :2] - self.command[:, :2]))
        is_stepping = self.command.any(axis=1) | (miss > 0.15)
        moments = np.rint((self.phase / math.tau + 0.25) * STRIDE_STEPS).astype(int)
        errors = self.gait.errors(state, self.feet, before, self.command, np.where(is_stepping, moments, -1), None)
        shaping = {
            "alive": np.where(self.terminated(state), -20.0, 3.0),
            "progress": -miss,
            "turn": -0.3 * np.abs(state.local_angular_velocity[:, 2] - self.command[:, 2]),
            "gait": -0.7 * errors.timing,
            "lift": -0.7 * errors.lift,
            "stride": -3 * errors.stride,
            "apart": -15 * np.maximum(0.19 - self.feet_apart(), 0),
            "crouch": -5 * np.maximum(0.72 - state.base_position[:, 2], 0),
            "smooth": -0.03 * squares(actions - self.last_actions),
        }
        judged = {name: JUDGED_WEIGHT * term for name, term in self.judged_terms(state, miss).items()}
        return {name: np.maximum(term, -20) for name, term in (judged | shaping).items()}

    def judged_terms(self, state: RobotState, miss: Array) -> dict[str, Array]:
        """EnvPool's larger terms, under its names. Its reward is their sum times the step's seconds."""
        offsets, forces = np.abs(state.joint_positions - self.pose), state.contact_forces[:, self.body.feet, 2]
        nearness = np.abs((self.phase / math.pi) % 2 - 1)
        nearness = np.column_stack([nearness, 1 - nearness])
        heights = state.link_positions[:, self.body.feet, 2] - 0.15 * nearness * nearness * (3 - 2 * nearness)
        speed, is_moving = np.sqrt(squares(state.base_velocity[:, :2])), self.command.any(axis=1)
        torso_up = rotate(state.link_orientations[:, self.torso], UP)
        return {
            "tracking_lin_vel": np.exp(-4 * miss * miss),
            "tracking_ang_vel": 0.75 * np.exp(-4 * np.square(state.local_angular_velocity[:, 2] - self.command[:, 2])),
            "feet_phase": np.exp(-100 * squares(heights)) * (is_moving | (speed > 0.1)),
            "ang_vel_xy": -0.15 * squares(state.local_angular_velocity[:, :2] + state.joint_velocities[:, 13:15]),
            "orientation": -2 * squares(torso_up - UP),
            "feet_slip": -0.25 * speed * (forces > 0).sum(axis=1),
            "stand_still": -offsets.sum(axis=1) * ~is_moving,
            "contact_force": -0.01 * np.clip(forces - 500, 0, 300).sum(axis=1),
            "joint_deviation": -offsets[:, HIPS].sum(axis=1) - 0.1 * offsets[:, KNEES].sum(axis=1),
            "pose": -0.1 * squares(offsets),
        }

    def feet_apart(self) -> Array:
        return np.asarray(np.sqrt(squares(self.feet[:, 0, :2] - self.feet[:, 1, :2])))

    def terminated(self, state: RobotState) -> Array:
        """Sooner than in EnvPool, which waits until the torso is upside down, or a foot touches the other leg."""
        return np.asarray((state.down[:, 2] > -0.6) | (state.base_position[:, 2] < 0.52) | (self.feet_apart() < 0.115))

    def update(self, state: RobotState, actions: Array) -> None:
        self.last_actions = actions
        is_due = self.random.uniform() < 1 / MEAN_COMMAND_STEPS
        self.command = np.where(is_due[:, None], self.draw_command(), self.command)

    def observe(self, state: RobotState) -> Array:
        """What the critic sees beside the sensors."""
        base = state.local_velocity, state.local_angular_velocity, state.down[:, :2], state.base_position[:, 2]
        return np.column_stack([*base, self.feet[..., 2], self.gait.feet_down(state), self.feet_apart()])
