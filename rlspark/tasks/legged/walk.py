"""Any legged robot follows commands of forward speed, sideways speed and turn, and stands still at zero."""

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import fields
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError, unknown_name
from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.settings import Finite, checked
from rlspark.sim.simulation import Array
from rlspark.tasks.controller import find_symmetry
from rlspark.tasks.definition import Options
from rlspark.tasks.legged.body import LeggedBody
from rlspark.tasks.legged.settings import WalkSettings
from rlspark.tasks.randomness import Randomisation, trunk_of
from rlspark.tasks.sensors import Clock, Command, Gravity, Gyro, JointPositions, JointVelocities, LastAction, Sensors
from rlspark.tasks.task import RobotTask

_say_once = cache(logging.getLogger(__name__).info)

LEAST_COMMAND = 0.05
MEAN_COMMAND_STEPS = 200


def squares(rows: Array) -> Array:
    """Each row's sum of squares, in a third of the time of `np.square(rows).sum(axis=1)`."""
    return np.asarray(np.einsum("wi,wi->w", rows, rows))


class Walk(RobotTask):
    """The keywords are `WalkSettings`. The option `command` of a reset holds the command fixed."""

    def __init__(self, robot: str | os.PathLike[str] | Robot = "a1/a1.urdf", **settings: object) -> None:
        for name in settings.keys() - (known := [field.name for field in fields(WalkSettings)]):
            raise unknown_name("argument of Walk", name, ["robot", *known])
        self.settings = chosen = WalkSettings(**settings)  # type: ignore[arg-type]
        self.body = body = LeggedBody(robot if isinstance(robot, Robot) else Robot(robot), chosen)
        self.robot, self.speed = body.robot, body.length / body.seconds
        self.action_scale = chosen.action_scale * np.where(body.strides, 1, 0.5)
        self.step_height = chosen.step_height or 0.27 * body.length
        forward = chosen.forward or (-0.5 * self.speed, 0.75 * self.speed)
        sideways = chosen.sideways or (-0.35 * self.speed, 0.35 * self.speed)
        self.command_ranges = np.transpose([forward, sideways, chosen.turn])
        clock = Clock(seconds=chosen.stride_seconds or 2.7 * body.seconds, least_command=LEAST_COMMAND)
        self.stride_steps = clock.steps(self.robot)
        noise, history = chosen.noise, chosen.history
        self.sensors = Sensors(
            Gyro(noise=0.2 * noise, bias=0.02 * noise, history=history),
            Gravity(noise=0.05 * noise, bias=0.02 * noise, history=history),
            JointPositions(noise=0.01 * noise, bias=0.02 * noise, history=history),
            JointVelocities(noise=1.0 * noise, history=history),
            LastAction(history=history),
            Command(),
            clock,
            mirror=chosen.mirror,
        )
        self.randomisation = Randomisation(
            mass=(0.9, 1.1),
            payload=chosen.payload or (0, 0.22 * self.robot.mass),
            friction=chosen.friction,
            motor_strength=(0.9, 1.1),
            kp=(0.9, 1.1),
            kd=(0.8, 1.2),
            armature=(1, 1) if body.knows_joints else (0.5, 1.5),
            damping=(0.85, 1.15),
            joint_friction=(0.3, 1.5),
            delay=chosen.delay,
            joint_positions=0.15,
            base_velocity=0.2 * self.speed,
            push=0.6 * self.speed if chosen.push is None else chosen.push,
            push_seconds=4,
        )
        _say_once(f"{body}\n  stride_seconds={self.stride_steps * self.robot.step_seconds:g} {self._mirror_found()}")

    def placement(self, options: Options) -> dict[str, ArrayLike]:
        start = self.randomisation.draw(self.robot, self.random)
        # The joints' damping is high or low together. Drawn apart, twelve factors would always average out.
        least = 0.6 if self.body.knows_joints else -0.15
        start["damping_scale"] *= self.random.uniform(least, 1.2, 1).clip(0, 1.1)
        if self.robot.simulator == "mujoco":  # PyBullet cannot move a centre of mass.
            start["com_offset"] = np.zeros((len(self.steps), len(self.robot.link_names), 3))
            start["com_offset"][:, trunk_of(self.robot)] = 0.1 * self.body.length * self.random.noise(3)
        return dict(start)

    def start(self, state: RobotState, options: Options) -> None:
        self.command, self.next_command_step = self.draw_command()
        if "command" in options:
            self.command[:] = checked("The option command", options["command"], tuple[Finite, Finite, Finite])
            self.next_command_step[:] = -1
        self.last_actions = np.zeros((len(state), self.action_size), np.float32)
        self.feet = self.body.foot_positions(state)

    def draw_command(self) -> tuple[Array, Array]:
        """A command, and the step of the next. Each part is often zero, as a joystick's is."""
        shares = self.random.noise(8) * 0.5 + 0.5
        lowest, highest = self.command_ranges
        is_used = (shares[:, 3:6] < (0.85, 0.5, 0.6)) & (shares[:, 6:7] >= self.settings.standing)
        command = ((lowest + (highest - lowest) * shares[:, :3]) * is_used).astype(np.float32)
        return command, self.steps + (MEAN_COMMAND_STEPS * (0.25 + 1.5 * shares[:, 7])).astype(int)

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        body, weights, velocity, spin = self.body, self.settings, state.local_velocity, state.local_angular_velocity
        miss = squares(velocity[:, :2] - self.command[:, :2]) / self.speed**2
        turn_miss = np.square(spin[:, 2] - self.command[:, 2])
        is_moving = squares(self.command) > LEAST_COMMAND**2
        # A robot that stands may step to catch a push.
        keeps_time = is_moving | (miss < 0.15**2)
        phase = (self.steps % self.stride_steps).astype(np.float32) * (math.tau / self.stride_steps)
        swing = np.maximum(np.outer(np.sin(phase) * is_moving, body.gait.astype(np.float32)), 0)
        before, self.feet = self.feet, body.foot_positions(state)
        is_down = self.is_down(state)
        slide = (self.feet[:, :2] - before[:, :2]) * is_down[:, None]
        slide_unit = self.speed * self.robot.step_seconds
        off_pose = state.joint_positions - self.robot.start_pose.astype(np.float32)
        looseness = np.where(body.strides, 0.25, 1).astype(np.float32)
        return {
            "alive": np.full(len(state), weights.alive_weight),
            "speed": weights.speed_weight / (1 + miss / 0.15**2),
            "turn": weights.turn_weight / (1 + turn_miss / 0.35**2),
            "gait": -weights.gait_weight * keeps_time * (is_down == (swing > 0.2)).mean(axis=1),
            "lift": -weights.lift_weight
            * keeps_time
            * squares(self.feet[:, 2] / self.step_height - swing)
            / len(body.feet),
            "slip": -weights.slip_weight * np.sqrt(squares(slide.reshape(len(state), -1))) / slide_unit,
            "tilt": -weights.tilt_weight * squares(state.down[:, :2]),
            "height": -weights.height_weight
            * np.square((state.base_position[:, 2] - body.height) / body.length + 0.03),
            "bounce": -weights.bounce_weight
            * (np.square(velocity[:, 2] / self.speed) + squares(spin[:, :2]) * body.seconds**2),
            "pose": -weights.pose_weight * squares(off_pose * looseness),
            "effort": -weights.effort_weight * squares(state.torques) / body.torque**2,
            "smooth": -weights.smooth_weight * squares(actions - self.last_actions),
        }

    def is_down(self, state: RobotState) -> Array:
        return np.asarray(state.contact_forces[:, self.body.feet, 2] > 0.01 * self.body.weight)

    def terminated(self, state: RobotState) -> Array:
        has_sunk = state.base_position[:, 2] < self.body.height - 0.45 * self.body.length
        return np.asarray(has_sunk | (state.down[:, 2] > -0.6))

    def info(self, state: RobotState) -> Mapping[str, Array]:
        return {
            "speed_error": np.sqrt(squares(state.local_velocity[:, :2] - self.command[:, :2])),
            "turn_error": np.abs(state.local_angular_velocity[:, 2] - self.command[:, 2]),
        }

    def update(self, state: RobotState, actions: Array) -> None:
        self.last_actions = actions
        if (is_due := self.steps == self.next_command_step).any():
            command, step = self.draw_command()
            self.command[is_due], self.next_command_step[is_due] = command[is_due], step[is_due]

    def observe(self, state: RobotState) -> Array:
        """What the critic sees beside the sensors."""
        base = state.local_velocity, state.local_angular_velocity, state.down[:, :2], state.base_position[:, 2:]
        return np.concatenate([*base, self.feet[:, 2], self.is_down(state)], axis=1)

    def _mirror_found(self) -> str:
        try:
            mirror = find_symmetry(self).actions
        except InputError as error:
            if self.settings.mirror is not None:
                raise
            return f"\n  It trains without symmetry. {error}"
        names = self.robot.actuator_names
        return f"mirror=[{','.join('-' * (sign < 0) + names[at] for at, sign in zip(mirror.order, mirror.signs, strict=True))}]"
