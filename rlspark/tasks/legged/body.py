"""A legged robot, made ready to learn: standing, with servos and a physics that suit its size.

Robots of different sizes move alike if lengths go with the legs, times with a pendulum of that length, and torques
with the weight on such a lever (Alexander and Jayes, 1983). The constants here are in those units.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.settings import Finite, Positive, Settings, setting, split_names
from rlspark.sim.scene.inertia import servo_inertia
from rlspark.sim.scene.settings import Gains, Iterations
from rlspark.sim.simulation import Array
from rlspark.sim.terrain.settings import Terrain
from rlspark.tasks.legged.builds import build_of
from rlspark.tasks.legged.legs import Leg, Skeleton, find_legs
from rlspark.tasks.legged.stance import find_stance
from rlspark.tasks.legged.terrain import terrain_for
from rlspark.tasks.legged.upper_body import helping_joints, striking_pairs
from rlspark.tasks.levels import standing_height
from rlspark.tasks.mirror import Mirror, find_mirror
from rlspark.tasks.randomness import trunk_of

_STIFFNESS, _SERVO_DAMPING, _TOP_SPEED = 1.15, 0.18, 4.5
# A PD loop with this period is still stable on the file's own inertias, by a factor of two.
_SLOWEST_SERVO_SECONDS = 0.0025
# A servo reaches its motor's limit no sooner than at this error, in radians.
_LEAST_SATURATING_ERROR = 0.4
# A URDF seldom says how its gears resist, so training tries the range that makers' MJCF files of such robots have.
_ARMATURE, _JOINT_FRICTION, _JOINT_DAMPING, _MOST_JOINT_DAMPING = 0.007, 0.004, 0.25, 2.0
# So that a factor on a joint's damping or friction always has something to multiply.
_TRACE = 0.01
# An exporter that knows no limit writes one such as 1e9. No leg's motor is this strong or this fast.
_PLACEHOLDER = 1e5


@dataclass(frozen=True, kw_only=True)
class BodySettings(Settings):
    """None leaves a choice to the model."""

    feet: tuple[str, ...] | None = setting(
        None,
        "The links that it walks on, in which `*` stands for any text. By default the ends of the chains of joints "
        "that reach lowest in the file's start pose.",
    )
    pose: tuple[Finite, ...] | None = setting(
        None,
        "Each joint's position when it stands. By default the file's start pose, if the feet are level under the "
        "weight and the knees bent. Otherwise each foot goes under its hip at 70% of the leg's length, or up to 85% "
        "where the motors are weak, and each knee bends the way that is nearer to the file's pose.",
    )
    height: Positive | None = setting(None, "The base's height when it stands, for which a pose is then found.")
    mirror: tuple[str, ...] | None = setting(
        None,
        "Each joint's image, with a minus if it turns the other way. By default it is found from the joints' places "
        "and axes. A robot with none trains without the symmetry loss.",
    )
    kp: Gains | None = setting(
        None,
        "The servos' stiffness: one number, or one for each joint. By default 1.15 m g L for each radian, and at most "
        "2.5 times a joint's effort limit.",
    )
    kd: Gains | None = setting(
        None,
        "The servos' damping. By default 0.18 T times `kp`, and no more than leaves a PD loop at 400 Hz a margin of "
        "two on the file's inertias.",
    )
    speed_limit: Positive | tuple[Positive, ...] | None = setting(
        None, "The motors' top speed. By default a URDF's velocity limit if that is below 100,000, or 4.5 / T."
    )
    corner_speed: float = setting(0.5, "The share of that speed from which their torque falls.")
    timestep: Positive = setting(0.005, "Seconds in a substep.")
    substeps: Iterations = setting(4, "Substeps between two actions.")
    newton_iterations: Iterations | Literal["auto"] | None = setting(
        "auto", "Caps the solver in training, by default at 2, or at 3 on a terrain. None lets it converge."
    )
    all_collisions: bool = setting(False, "Trains with all of the file's collisions, and not with the feet's alone.")
    all_joints: bool = setting(
        False, "Gives a biped actions for its elbows, wrists and head too, which otherwise hold."
    )
    terrain: Terrain | str | os.PathLike[str] | Sequence[str] | Mapping[str, Any] | None = setting(
        None, '"rough", some kinds of ground, "scene", the path of a height map, settings of `Terrain`, or a `Terrain`.'
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("feet", "mirror"):
            if (texts := getattr(self, name)) is not None:
                object.__setattr__(self, name, split_names(texts))
        if self.pose is not None and self.height is not None:
            raise InputError("A pose decides the height. Give one of pose and height.")


class LeggedBody:
    """What was found in the file, and the robot with the settings that follow from it.

    Attributes:
        robot: Starts in its stance. Its sliding friction is 1, so that a factor on it is the coefficient itself.
        length, seconds, speed, torque: Its units: the hips' height, a pendulum's time, their ratio, and a moment.
        feet, trunk: Their links.
        driven: For each action, its joint.
        stance: Where each foot stands, in the base's axes.
        striking: For a biped, the pairs of links that hit each other in training.
        strides: For each joint, whether it swings a leg forward.
        knows_joints: Whether the file states the joints' damping, as an MJCF file does.
    """

    def __init__(self, robot: Robot, settings: BodySettings) -> None:
        robot = robot if robot.is_floating else robot.with_settings(fixed_base=False)
        if not robot.is_floating:
            raise InputError(f"The base of {robot.name} cannot move freely, so it cannot walk. Give it a free joint.")
        if settings.pose is not None:
            robot = robot.with_settings(joint_positions=settings.pose)
        skeleton = Skeleton(robot)
        self.legs = legs = find_legs(skeleton, settings.feet)
        self.build, self.is_biped = build_of(len(legs)), len(legs) == 2
        pose = robot.start_pose if settings.pose is not None else _stance(skeleton, legs, settings.height)
        skeleton.pose(pose)
        self.feet, self.stance = [leg.foot for leg in legs], np.array([skeleton.foot(leg) for leg in legs])
        self.foot_orientations = np.roll(
            skeleton.data.xquat[[skeleton.links[foot] for foot in self.feet]], -1, 1
        ).round(6)
        is_in_leg = np.isin(range(len(pose)), [joint for leg in legs for joint in leg.joints])
        self.strides = is_in_leg & (np.abs([skeleton.axis(joint)[1] for joint in range(len(pose))]) > 0.7)
        self.length = _rounded(np.mean([skeleton.anchor(leg.joints[0])[2] - skeleton.foot(leg)[2] for leg in legs]))
        if self.length <= 0:
            raise InputError(f"In its pose, the feet of {robot.name} are not below its hips. Give another pose=.")
        gravity = float(np.linalg.norm(skeleton.model.opt.gravity))
        self.weight, self.seconds = robot.mass * gravity, math.sqrt(self.length / gravity)
        self.torque, self.knows_joints = self.weight * self.length, robot.files.is_mjcf
        self.speed, self.pose, self.trunk = self.length / self.seconds, pose.astype(np.float32), trunk_of(robot)
        self.striking = striking_pairs(skeleton, legs) if self.is_biped and self.strides.sum() >= 4 else ()
        self.robot = self._fitted(robot, pose, skeleton.inertias(), settings)
        self.height = standing_height(self.robot) if self.robot.terrain else _base_height(self.robot)
        self.is_in_leg, helping = is_in_leg, helping_joints(skeleton, legs)
        is_spared = self.is_biped and not settings.all_joints
        self.driven = [joint for joint in _driven(self.robot) if joint in helping or not is_spared]
        self.mirror, self._about_mirror = _mirror(self.robot, settings.mirror)

    def __str__(self) -> str:
        robot = self.robot
        feet = ", ".join(robot.link_names[foot] for foot in self.feet)
        unlimited = np.count_nonzero(robot.effort_limits[self.driven] >= _PLACEHOLDER)
        caution = f"\n  {unlimited} motors have no real effort limit, and may use any torque. Write one into the file."
        return (
            f"{robot.name} weighs {robot.mass:.3g} kg, and stands on {feet} with its base {self.height:.3g} m high.\n"
            f"  pose={_listed(robot.start_pose)}\n"
            f"  kp={_listed(robot.kp)} kd={_listed(robot.kd)} speed_limit={_listed(robot.speed_limit)}\n"
            f"  {self._about_mirror}{caution if unlimited else ''}"
        )

    def _fitted(self, robot: Robot, pose: Array, inertias: Array, settings: BodySettings) -> Robot:
        stiffness = np.minimum(_STIFFNESS * self.torque, robot.effort_limits / _LEAST_SATURATING_ERROR)
        kp = _for_joints(stiffness) if settings.kp is None else settings.kp
        if np.size(kp) in (1, len(pose)):  # `Robot` explains any other count
            stiffness = np.asarray(kp)
        damping = np.minimum(stiffness * _SERVO_DAMPING * self.seconds, inertias / _SLOWEST_SERVO_SECONDS)
        kd = _for_joints(damping) if settings.kd is None else settings.kd
        model, joints = robot.description.model, list(robot.description.joints)
        top_speeds = np.where(robot.velocity_limits < _PLACEHOLDER, robot.velocity_limits, _TOP_SPEED / self.seconds)
        dofs, share = model.jnt_dofadr[joints], _TRACE if self.knows_joints else 1
        least_damping = share * min(_JOINT_DAMPING * self.torque * self.seconds, _MOST_JOINT_DAMPING)
        # Half of this, which training may draw, still keeps the servos stable.
        stable = 2 * servo_inertia(float(np.max(kp)), float(np.max(kd)), settings.timestep)
        armature = _rounded(max(_ARMATURE * self.torque * self.seconds**2, stable))
        footprint = float(np.linalg.norm(self.stance[:, :2], axis=1).max())
        terrain = terrain_for(robot, settings.terrain, self.length, footprint)
        # On stairs a robot must learn to keep its shins and its trunk off the edges.
        touching = ("*",) if terrain else tuple(robot.link_names[foot] for foot in self.feet)
        # After two iterations, a shin that strikes an edge still gets forces that throw the robot.
        usual_iterations = 3 if terrain else 2
        return robot.with_settings(
            terrain=terrain,
            joint_positions=tuple(pose),
            kp=kp,
            kd=kd,
            speed_limit=settings.speed_limit or _for_joints(top_speeds),
            corner_speed=settings.corner_speed,
            armature=robot.armature if self.knows_joints else armature,
            damping=_for_joints(np.maximum(model.dof_damping[dofs], least_damping)),
            joint_friction=_for_joints(np.maximum(model.dof_frictionloss[dofs], share * _JOINT_FRICTION * self.torque)),
            friction=1.0,
            timestep=settings.timestep,
            substeps=settings.substeps,
            newton_iterations=usual_iterations if settings.newton_iterations == "auto" else settings.newton_iterations,
            compiled_contacts=None if settings.all_collisions else touching,
            compiled_pairs=() if settings.all_collisions else self.striking,
        )


def _stance(skeleton: Skeleton, legs: Sequence[Leg], height: float | None) -> Array:
    stance = find_stance(skeleton, legs)
    if height is None:
        return stance
    skeleton.pose(stance)
    # The point of a round foot stays its radius above the floor.
    radius = _base_height(skeleton.robot.with_settings(joint_positions=tuple(stance))) + skeleton.foot(legs[0])[2]
    return find_stance(skeleton, legs, height - radius)


def _mirror(robot: Robot, given: Sequence[str] | None) -> tuple[list[str] | None, str]:
    """Each joint's image if there is a mirror, and what to tell the user."""
    try:
        mirror = find_mirror(robot) if given is None else Mirror.named(robot.joint_names, given)
    except InputError as error:
        if given is not None:
            raise
        return None, f"It trains without symmetry. {error}"
    names = mirror.names(robot.joint_names)
    return names, f"mirror={','.join(names)}"


def _driven(robot: Robot) -> list[int]:
    for name in set(robot.actuator_names) - set(robot.joint_names):
        raise InputError(f"{robot.name} is driven through the tendon {name}, and Walk needs each motor on one joint.")
    return list(map(robot.joint_names.index, robot.actuator_names))


def _base_height(robot: Robot) -> float:
    description = robot.description
    return float(description.start_qpos[description.model.jnt_qposadr[description.free_joint] + 2])


def _rounded(value: float) -> float:
    """To three digits, so that every kind of CPU builds the same robot."""
    return float(f"{value:.3g}")


def _for_joints(values: Array) -> tuple[float, ...]:
    return tuple(map(_rounded, values))


def _listed(values: Array | Gains | None) -> str:
    """As an argument would give it."""
    numbers = [f"{value:g}" for value in np.ravel(np.asarray(values))]
    return numbers[0] if len(set(numbers)) == 1 else ",".join(numbers)
