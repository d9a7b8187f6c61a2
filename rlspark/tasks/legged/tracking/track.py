"""A legged robot performs a recorded motion."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.robots.rotations import inverse, rotate
from rlspark.robots.state import RobotState
from rlspark.settings import Finite, Layer, NonNegative, Positive, setting
from rlspark.sim.simulation import Array
from rlspark.tasks.definition import Options
from rlspark.tasks.disturbances import nearness
from rlspark.tasks.legged.body import BodySettings, LeggedBody
from rlspark.tasks.legged.gait import squares
from rlspark.tasks.legged.settings import PPO, Amounts
from rlspark.tasks.legged.tracking.clips import Order, read_clip
from rlspark.tasks.legged.tracking.following import ClipTargets, ClipView
from rlspark.tasks.legged.tracking.reference import Reference, reference_for
from rlspark.tasks.randomness import Randomisation
from rlspark.tasks.sensors import Gravity, Gyro, JointPositions, JointVelocities, LastAction, Sensors, Targets
from rlspark.tasks.task import RobotTask

# A servo trails its target by kd / kp, so it is given the clip's positions of so many steps later.
LEAD_STEPS = 2
# The actor sees where the feet will be after so many steps.
FORESIGHT_STEPS = (5, 12)
# A foot of the clip is in the air from this height on, as a share of the leg's length.
LIFTED = 0.04
# A robot has lost the clip if its base is off by this share of a leg in height, or by this angle in tilt.
MOST_SAG, MOST_TILT = 0.3, 0.7
WORST_TERM = -50
TRACK_PPO: Layer = {**PPO, "num_envs": 512, "minibatch": 768, "gae_lambda": 0.8, "log_std": -1.5}
DOWN = np.array([0, 0, -1], np.float32)


@dataclass(frozen=True, kw_only=True)
class TrackSettings(BodySettings):
    """None leaves a choice to the clip's file."""

    fps: Positive | None = setting(
        None,
        "The clip's frames in a second. By default from the file, or from a name such as dance_60hz.csv. One that "
        "contradicts the file is refused.",
    )
    quaternions: Order | None = setting(None, 'The order in the clip: "xyzw", as in a CSV file by default, or "wxyz".')
    start: NonNegative = setting(0.0, "Seconds to leave out at the start of the clip.")
    seconds: Positive | None = setting(None, "How much of the clip to take from there, at most 600. By default all.")
    joints: tuple[str, ...] | None = setting(None, "The order of a clip that names no joints. By default the robot's.")

    delay: Amounts = setting((0.0, 0.02), "The range of seconds that a target takes to reach the motors.")
    friction: Amounts = setting((0.6, 1.3), "The range of the floor's coefficient of friction.")
    push: NonNegative = setting(0.2, "The most that a push adds along x and along y, in m/s.")
    noise: NonNegative = setting(1.0, "A factor on the sensors' noise and bias.")

    alive_weight: Finite = setting(6.0, "Pays each step without a fall.")
    joints_weight: Finite = setting(1.0, "Charges for joints that are off the clip.")
    feet_weight: Finite = setting(
        6.0, "Charges for feet that are off the clip, or off the place that catches the body."
    )
    contact_weight: Finite = setting(2.0, "Charges for feet that bear weight while the clip lifts them.")
    speed_weight: Finite = setting(3.0, "Charges for a base whose velocity is off the clip's.")
    spin_weight: Finite = setting(0.4, "The same for its angular velocity.")
    tilt_weight: Finite = setting(3.0, "The same for its tilt.")
    height_weight: Finite = setting(4.0, "The same for its height.")
    smooth_weight: Finite = setting(0.1, "Charges for changes of the action.")


class Track(RobotTask):
    """A legged robot performs `clip`, which is a CSV or an NPZ file of base poses and joint angles.

    Training lasts 10 million steps. A file may hold 50 million numbers. The keywords are `TrackSettings`, which include
    those of `Walk` for the body, from `feet` to `all_joints`.
    """

    training_steps = 10_000_000

    def __init__(
        self,
        robot: str | os.PathLike[str] | Robot | None = None,
        clip: str | os.PathLike[str] | None = None,
        **settings: object,
    ) -> None:
        self.settings = chosen = TrackSettings.of(settings)
        if robot is None or not isinstance(clip, str | os.PathLike):
            raise InputError("Track needs a robot and a clip. Give --env-arg robot=FILE --env-arg clip=FILE.")
        if chosen.terrain is not None:
            raise InputError("A clip is performed on a flat floor. Leave out terrain.")
        self.body = body = LeggedBody(robot if isinstance(robot, Robot) else Robot(robot), chosen)
        self.robot, noise = body.robot, chosen.noise
        span = slice(chosen.start, chosen.seconds and chosen.start + chosen.seconds)
        name, given = os.fspath(clip), (chosen.fps, chosen.quaternions)
        self.reference = reference = reference_for(
            self.robot, body.feet, name, read_clip(name, chosen.joints), *given, span
        )
        self.last_frame = self.max_episode_steps = len(reference.joint_positions) - 1
        self.training = {"ppo": TRACK_PPO}
        unturn = inverse(reference.base_orientation)
        self.wanted_velocity, self.wanted_down = rotate(unturn, reference.base_velocity), rotate(unturn, DOWN)
        self.wanted_spin = rotate(unturn, reference.base_angular_velocity)
        self.wanted_feet = feet_ahead(reference.foot_positions, reference.base_position, reference.base_orientation)
        joints = list(map(self.robot.joint_names.index, self.robot.actuator_names))
        self._clip_targets = self._later(reference.joint_positions, LEAD_STEPS)[:, joints]
        scale = np.where(body.strides, 0.6, 0.4)[body.driven]
        self.action_mode = ClipTargets(self.robot, list(map(joints.index, body.driven)), scale, self._clip_targets)
        self.sensors = Sensors(
            Gyro(noise=0.2 * noise, bias=0.02 * noise, is_seen=False),
            Gravity(noise=0.05 * noise, bias=0.02 * noise, is_seen=False),
            JointPositions(noise=0.01 * noise, bias=0.01 * noise, is_seen=False),
            JointVelocities(noise=0.5 * noise, only=tuple(body.driven)),
            Targets(is_seen=False),
            LastAction(),
            self._view(reference),
        )
        self.randomisation = Randomisation(
            mass=(0.9, 1.1), friction=chosen.friction, kp=(0.9, 1.1), delay=chosen.delay, push=chosen.push
        )

    def __str__(self) -> str:
        return f"{self.body}\n  The clip lasts {self.last_frame * self.robot.step_seconds:g} s."

    def _later(self, rows: Array, steps: int) -> Array:
        return rows[np.minimum(np.arange(len(rows)) + steps, self.last_frame)]

    def _view(self, reference: Reference) -> ClipView:
        driven, feet = self.body.driven, self.wanted_feet.reshape(self.last_frame + 1, -1)
        coming = [self._later(np.hstack([feet, self.wanted_velocity]), steps) for steps in FORESIGHT_STEPS]
        now = reference.joint_positions[:, driven], reference.clearances, self.wanted_velocity, self.wanted_spin
        return ClipView(
            joints=tuple(driven),
            expected=np.hstack([self.wanted_spin, self.wanted_down, reference.joint_positions[:, driven]]),
            cues=np.hstack([*now, self.wanted_down[:, :2], *coming]),
        )

    def placement(self, options: Options) -> dict[str, Any]:
        start, reference = self.randomisation.draw(self.robot, self.random), self.reference
        # The first frames would otherwise be seen only by the few episodes that start there.
        drawn = self.random.uniform(-0.05 * self.last_frame, self.last_frame).astype(int).clip(0, self.last_frame - 1)
        self.frames = frames = drawn * self._is_training
        self.targets = np.column_stack([self._clip_targets[frames], frames]).astype(np.float32)
        start |= {name: getattr(reference, name)[frames] for name in Reference._fields[:6]}
        start["base_position"][:, 2] -= np.minimum(reference.clearances[frames].min(axis=1), 0)
        return start

    def start(self, state: RobotState, options: Options) -> None:
        self.last_actions = np.zeros((len(state), self.action_size), np.float32)

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        """Nothing depends on where the robot is or which way it faces, since its sensors could not tell."""
        body, reference = self.body, self.reference
        self.frames = frames = np.minimum(self.frames + 1, self.last_frame)
        miss = state.local_velocity - self.wanted_velocity[frames]
        is_lifted = reference.clearances[frames] > LIFTED * body.length
        feet = feet_ahead(state.link_positions[:, body.feet], state.base_position, state.base_orientation)
        errors = feet - self.wanted_feet[frames]
        # A foot in the air should land further on, by as much as the robot is faster than the clip.
        errors[..., :2] -= is_lifted[..., None] * miss[:, None, :2] * body.seconds
        loads = state.contact_forces[:, body.feet, 2] * (len(body.feet) / body.weight)
        terms = {
            "alive": np.ones(len(state)),
            "joints": -np.sqrt(squares(state.joint_positions - reference.joint_positions[frames])),
            "feet": -np.sqrt(np.square(errors).sum(axis=2)).sum(axis=1) / body.length,
            "contact": -(loads.clip(0, 1.5) * is_lifted).mean(axis=1),
            "speed": -np.sqrt(squares(miss)),
            "spin": -np.sqrt(squares(state.local_angular_velocity - self.wanted_spin[frames])),
            "tilt": -self._tilt(state),
            "height": -self._sag(state),
            "smooth": -squares(actions - self.last_actions),
        }
        weights = {name: getattr(self.settings, f"{name}_weight") for name in terms}
        return {name: np.maximum(weights[name] * term, WORST_TERM) for name, term in terms.items()}

    def _tilt(self, state: RobotState) -> Array:
        return np.asarray(np.sqrt(squares(state.down - self.wanted_down[self.frames])))

    def _sag(self, state: RobotState) -> Array:
        return np.asarray(
            np.abs(state.base_position[:, 2] - self.reference.base_position[self.frames, 2]) / self.body.length
        )

    def _has_fallen(self, state: RobotState) -> Array:
        return np.asarray((self._sag(state) > MOST_SAG) | (self._tilt(state) > MOST_TILT))

    def terminated(self, state: RobotState) -> Array:
        return np.asarray(self._has_fallen(state) | (self.frames == self.last_frame))

    def info(self, state: RobotState) -> Mapping[str, Array]:
        return {
            "is_success": (self.frames == self.last_frame) & ~self._has_fallen(state),
            "joint_error": np.abs(state.joint_positions - self.reference.joint_positions[self.frames]).mean(axis=1),
        }

    def update(self, state: RobotState, actions: Array) -> None:
        self.last_actions = actions

    def observe(self, state: RobotState) -> Array:
        """What the critic sees beside the sensors."""
        frames, body = self.frames, self.body
        sag = state.base_position[:, 2] - self.reference.base_position[frames, 2]
        feet = feet_ahead(state.link_positions[:, body.feet], state.base_position, state.base_orientation)
        errors = (
            state.local_velocity - self.wanted_velocity[frames],
            (feet - self.wanted_feet[frames]).reshape(len(state), -1),
        )
        is_down = state.contact_forces[:, body.feet, 2] > 0.01 * body.weight
        return np.column_stack([*errors, sag, is_down, nearness((self.last_frame - frames) * self.robot.step_seconds)])


def feet_ahead(feet: Array, base_position: Array, base_orientation: Array) -> Array:
    """[rows, feet, 3]: how far each is ahead of the base and to its left, and how high above the floor."""
    x, y, z, w = base_orientation.T
    cosine, sine = 0.5 - y * y - z * z, x * y + z * w
    cosine, sine = (each[:, None] / np.sqrt(cosine * cosine + sine * sine + 1e-12)[:, None] for each in (cosine, sine))
    east, north = feet[..., 0] - base_position[:, :1], feet[..., 1] - base_position[:, 1:2]
    return np.stack([cosine * east + sine * north, cosine * north - sine * east, feet[..., 2]], axis=-1)
