"""An arm with a gripper, made ready to learn: on servos, with its hand pointing down above the place where it works."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot, drafting
from rlspark.robots.rotations import rotate
from rlspark.robots.state import RobotState
from rlspark.settings import Finite, Positive, Settings, setting, split_names
from rlspark.sim.actuators import transmission
from rlspark.sim.outlines import height_under
from rlspark.sim.scene.settings import Gains, Iterations
from rlspark.sim.simulation import Array
from rlspark.tasks.arm.chain import Chain
from rlspark.tasks.arm.gripper import Grasp, Gripper
from rlspark.tasks.arm.joints import ArmJoints, actuators_on, find_joints, servo_settings
from rlspark.tasks.arm.workspace import Workspace, explore, facing

# An arm of a metre takes things of 4 cm. A smaller one takes smaller things, by the square root of its length.
_USUAL_WIDTH = 0.04
# A finger presses on a thing from this force on, in newtons.
_PRESSING = 0.1
_UNEVENNESS = 0.003


@dataclass(frozen=True, kw_only=True)
class ArmSettings(Settings):
    """None leaves a choice to the model."""

    fingers: tuple[str, ...] | None = setting(
        None,
        "The links of the moving fingers. `*` stands for any text. By default those beyond the fork in the chain of "
        "joints. With no fork, the last joint moves a jaw against a fixed finger.",
    )
    pose: tuple[Finite, ...] | None = setting(
        None,
        "Where the arm's joints start, without the gripper's. By default the hand points down, above the middle of "
        "the area where it works.",
    )
    reach: Positive | None = setting(
        None,
        "The furthest distance at which its hand gets down to the surface. It works between 50 and 85% of that, up to "
        "0.6 rad to either side.",
    )
    width: Positive | None = setting(
        None,
        "The usual width of what it picks up, in metres. By default 4 cm, and less for an arm under a metre long or "
        "for fingers that open by under 8 cm.",
    )
    kp: Gains | None = setting(
        None,
        "The servos' stiffness: one number, or one for each joint. By default a servo saturates at an error of 0.02 "
        "rad, and the fingers grip with about 4 N times the cube root of the arm's kilograms.",
    )
    kd: Gains | None = setting(None, "The servos' damping. By default a servo lags by 50 ms.")
    timestep: Positive = setting(0.005, "Seconds in a substep.")
    substeps: Iterations = setting(10, "Substeps between two actions.")
    impratio: Positive | None = setting(
        20.0,
        "As for a `Robot`, in training and in evaluations. None keeps the file's cones, in which a held cube may "
        "creep.",
    )
    newton_iterations: Iterations | None = setting(4, "Caps the solver in training. None lets it converge.")
    all_collisions: bool = setting(False, "Trains with all of the file's collisions, and not with the hand's alone.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fingers is not None:
            vars(self)["fingers"] = split_names(self.fingers)


class _Survey(NamedTuple):
    gripper: Gripper
    width: float
    grasp: Grasp
    chain: Chain
    workspace: Workspace
    pose: tuple[float, ...]


class Arm:
    """What was found in the file, and the robot with the settings that follow from it. The keywords are `ArmSettings`.

    Attributes:
        robot: Starts in its ready pose, with its fingers open.
        joints, actuators: Those of the arm without its gripper, as places among the robot's.
        finger_joint: One of the gripper's that a motor drives.
        limits: The lowest and the highest positions of those joints.
        width: That of the things which it is set up for.
    """

    def __init__(self, robot: str | os.PathLike[str] | Robot, **settings: object) -> None:
        with drafting():
            robot = robot if isinstance(robot, Robot) else Robot(robot)
            self.settings = chosen = ArmSettings.of(_own_settings(robot) | settings)
            robot = robot.with_settings(fixed_base=True, timestep=chosen.timestep, substeps=chosen.substeps)
            found = find_joints(robot, chosen.fingers)
            robot = robot.with_settings(**servo_settings(robot, found, chosen.kp, chosen.kd))
            self.joints = list(map(robot.description.joints.index, found.arm))
            self.actuators = actuators_on(robot, found.arm)
            if len(self.actuators) != len(self.joints):
                raise InputError(f"Each of the {len(self.joints)} joints of the arm of {robot.name} needs a motor.")
            survey = _survey(_Known(robot), chosen)
            posed = robot.with_settings(joint_positions=survey.pose)
            # Our floor is lowered for an arm that starts inside it, and comes back up once that arm is raised.
            if _level(posed, survey.workspace) != survey.workspace.level:
                survey = _survey(_Known(posed), chosen)
                posed = robot.with_settings(joint_positions=survey.pose)
        self.gripper, self.width, self.grasp, self.chain, self.workspace, pose = survey
        _check_surface(_Known(posed), self.workspace)
        self.limits, self._hand = _limits(robot, found), robot.description.links.index(found.hand)
        driven = next(iter(transmission(robot.description.model, self.gripper.actuators[0])))
        self.finger_joint = robot.description.joints.index(driven)
        touching = tuple(robot.link_names[link] for link in self.gripper.links)
        self.robot = robot.with_settings(
            joint_positions=pose,
            impratio=chosen.impratio,
            newton_iterations=chosen.newton_iterations,
            compiled_contacts=None if chosen.all_collisions else touching,
        )

    def hand_position(self, state: RobotState) -> Array:
        """[worlds, 3]: the point between the fingers."""
        return np.asarray(state.link_positions[:, self._hand] + self._turned(state, self.grasp.point))

    def hand_axis(self, state: RobotState, axis: int) -> Array:
        """[worlds, 3]: the fingers close along axis 0, and point along axis 2."""
        return self._turned(state, self.gripper.axes[:, axis])

    def is_gripping(self, state: RobotState) -> Array:
        """For each world, whether something presses both fingers outward."""
        closing = self.hand_axis(state, 0)
        near, far = ((state.contact_forces[:, side].sum(axis=1) * closing).sum(axis=1) for side in self.gripper.sides)
        return np.asarray(np.minimum(-near, far) > _PRESSING)

    def _turned(self, state: RobotState, vector: Array) -> Array:
        return rotate(state.link_orientations[:, self._hand], vector.astype(np.float32))

    def __str__(self) -> str:
        robot, (near, far) = self.robot, self.gripper.sides
        return (
            f"{robot.name} has an arm of {len(self.joints)} joints. It grips between {_names(robot, near)} and "
            f"{_names(robot, far)}, which open by {self.gripper.opening * 100:g} cm.\n"
            f"  reach={self.workspace.reach:g} width={self.width:g} pose={_listed(robot.start_pose[self.joints])}\n"
            f"  kp={_listed(robot.kp)} kd={_listed(robot.kd)}"
        )


@dataclass(frozen=True)
class _Known:
    """A robot as a key. A task is built many times, and robots that are alike share a description."""

    robot: Robot

    def __hash__(self) -> int:
        return hash(self.robot.description)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Known) and other.robot.description is self.robot.description


@lru_cache(maxsize=4)
def _survey(known: _Known, settings: ArmSettings) -> _Survey:
    robot, description = known.robot, known.robot.description
    found, model = find_joints(robot, settings.fingers), description.model
    gripper, limits = Gripper(robot, found), _limits(robot, found)
    start = description.start_qpos[model.jnt_qposadr[found.arm]]
    length = Chain(model, found.arm, found.hand, gripper.grasp(0, 0).point, gripper.axes).length
    width = settings.width or round(min(gripper.opening / 2, _USUAL_WIDTH * min(length, 1) ** 0.5), 3)
    if width > gripper.opening:
        raise InputError(f"The fingers of {robot.name} open by {gripper.opening:g} m, so width={width:g} is too much.")
    grasp = gripper.grasp(width, room=2 * width)
    chain = Chain(model, found.arm, found.hand, grasp.point, gripper.axes)
    space = facing(chain, limits, start)
    space, ready = explore(robot.name, chain, limits, space._replace(level=_level(robot, space)), grasp.inset)
    if settings.pose is not None and len(settings.pose) != len(ready):
        joints = ", ".join(model.joint(joint).name for joint in found.arm)
        raise InputError(f"pose has {len(settings.pose)} numbers. Give one for each of: {joints}.")
    if settings.pose is not None and (np.clip(settings.pose, *limits) != settings.pose).any():
        raise InputError(f"pose={settings.pose} is not between {_listed(limits[0])} and {_listed(limits[1])}.")
    if (settings.reach or 0) > space.reach:
        raise InputError(
            f"The hand of {robot.name} reaches {space.reach:g} m, so reach={settings.reach:g} is too much."
        )
    pose, place = robot.start_pose.copy(), description.joints.index
    pose[list(map(place, found.arm))] = settings.pose or ready
    pose[list(map(place, found.gripper))] = grasp.open_pose
    space = space._replace(reach=settings.reach or space.reach)
    return _Survey(gripper, width, grasp, chain, space, tuple(pose.tolist()))


def _level(robot: Robot, space: Workspace) -> float:
    """The height of the floor or the table in front of the arm."""
    return _height_at(robot, space.place(0.8 * space.reach)[0])


def _height_at(robot: Robot, place: Array) -> float:
    description = robot.description
    return round(height_under(description.model, description.ground.data, description.links, place, fixed=True) or 0, 4)


@lru_cache(maxsize=4)
def _check_surface(known: _Known, space: Workspace) -> None:
    for place in space.samples:
        if abs((height := _height_at(known.robot, place)) - space.level) > _UNEVENNESS:
            raise InputError(
                f"{known.robot.name} works on a surface at z = {space.level:g}, and at {_listed(place.round(2))} that "
                f"is at {height:g}. Give it a level one that is large enough, or a reach below {space.reach:g}."
            )


def _own_settings(robot: Robot) -> dict[str, object]:
    """Those that the caller gave the robot, and which an arm would otherwise choose."""
    names = "kp", "kd", "timestep", "substeps", "impratio", "newton_iterations"
    return {name: getattr(robot, name) for name in names if robot._was_given(name)}


def _limits(robot: Robot, found: ArmJoints) -> Array:
    """The narrower of each joint's range and its servo's."""
    lowest, highest = np.array(robot.joint_limits)[:, list(map(robot.description.joints.index, found.arm))]
    least, most = np.array(robot.control_limits)[:, actuators_on(robot, found.arm)]
    return np.array([np.maximum(lowest, least), np.minimum(highest, most)]).clip(-1e3, 1e3)


def _names(robot: Robot, links: Sequence[int]) -> str:
    return ", ".join(robot.link_names[link] for link in links)


def _listed(values: Array | Gains | None) -> str:
    return ",".join(f"{value:g}" for value in np.ravel(np.asarray(values)))
