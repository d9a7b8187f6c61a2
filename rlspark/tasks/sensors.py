"""What a robot can sense. A task declares it once, for training, for the exported controller and for the mirror."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.settings import Finite, NonNegative, Positive, Settings, Whole, setting
from rlspark.sim.simulation import Array
from rlspark.tasks.levels import standing_height
from rlspark.tasks.mirror import ROTATION, VECTOR, Mirror

# The keys of the observation of a task with sensors.
SENSED, TRUTH, NEXT_PUSH = "sensors", "truth", "next_push"
# In distillation, one more key holds what the teacher's sensors read.
TEACHER_SENSED = "teacher_sensors"

_GRID = tuple((x / 10, y / 10) for x in range(-3, 8) for y in range(-3, 4))

Delay = Annotated[float, Meta(ge=0, le=1)]


class Moment(NamedTuple):
    """What a sensor may measure."""

    robot: Robot
    state: RobotState
    base_acceleration: Array
    """In world axes, as the mean over the last step."""
    task: object
    """With its own arrays, for the same worlds."""
    wander: Array
    """Three numbers for each world that wander between -1 and 1, if a sensor has a `drift`."""


@dataclass(frozen=True, kw_only=True)
class Signal(Settings):
    """A part of the actor's observation."""

    name: ClassVar[str]
    history: Annotated[int, Meta(ge=1, le=100)] = setting(
        1, "How many of its latest values the actor sees, newest first. Those before an episode's start are zeros."
    )


@dataclass(frozen=True, kw_only=True)
class Sensor(Signal, ABC):
    """A signal from outside the controller, whose `name` is an input of the exported model.

    The actor gets the reading less its value at rest: (0, 0, -1) for gravity, the start pose for the joints, and the
    standing height for a scan. A sensor of your own has a `name`, `at_rest`, `measure` and `mirror`.
    """

    noise: NonNegative = setting(0.0, "The largest error that is drawn at each step, uniformly.")
    bias: NonNegative = setting(0.0, "The largest error that is drawn once for an episode, uniformly.")
    delay: tuple[Delay, Delay] = setting(
        (0.0, 0.0),
        "The range of a reading's age in seconds, drawn for an episode. Between two steps it is interpolated.",
    )
    is_seen: bool = setting(True, "Whether the actor sees it. Otherwise only a `Feature` reads it.")
    only: tuple[Whole, ...] | None = setting(None, "The places of those of its numbers that the actor sees.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delay[0] > self.delay[1]:
            raise InputError(f"{type(self).__name__}'s delay is {self.delay}. Give the lower bound first.")

    @abstractmethod
    def at_rest(self, robot: Robot) -> Array:
        """Its reading in the start pose, from which the actor sees the difference."""

    @abstractmethod
    def measure(self, moment: Moment) -> Array:
        """Its true value, with a row for each world."""

    def mirror(self, joints: Mirror) -> Mirror:
        """The image of that difference, given that of the joints."""
        raise InputError(f"{type(self).__name__} has no mirror image. Give it a method mirror(joints).")


class Gyro(Sensor):
    """The base's angular velocity, in its own axes."""

    name = "gyro"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(3)

    def measure(self, moment: Moment) -> Array:
        return moment.state.local_angular_velocity

    def mirror(self, joints: Mirror) -> Mirror:
        return ROTATION


class Gravity(Sensor):
    """The unit vector of down, in the base's axes."""

    name = "gravity"

    def at_rest(self, robot: Robot) -> Array:
        return np.array([0.0, 0.0, -1.0])

    def measure(self, moment: Moment) -> Array:
        return moment.state.down

    def mirror(self, joints: Mirror) -> Mirror:
        return VECTOR


class Accelerometer(Sensor):
    """The specific force at the base's origin, in its own axes and averaged over a step. At rest it points up."""

    name = "accelerometer"

    def at_rest(self, robot: Robot) -> Array:
        return np.asarray(-robot.description.model.opt.gravity)

    def measure(self, moment: Moment) -> Array:
        return moment.state.in_base_frame(moment.base_acceleration + self.at_rest(moment.robot))

    def mirror(self, joints: Mirror) -> Mirror:
        return VECTOR


class JointPositions(Sensor):
    """An encoder on each of `robot.joint_names`."""

    name = "joint_positions"

    def at_rest(self, robot: Robot) -> Array:
        return robot.start_pose

    def measure(self, moment: Moment) -> Array:
        return moment.state.joint_positions

    def mirror(self, joints: Mirror) -> Mirror:
        return joints


class JointVelocities(Sensor):
    """The speed that each encoder gives."""

    name = "joint_velocities"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(len(robot.joint_names))

    def measure(self, moment: Moment) -> Array:
        return moment.state.joint_velocities

    def mirror(self, joints: Mirror) -> Mirror:
        return joints


@dataclass(frozen=True, kw_only=True)
class Command(Sensor):
    """The task's own array `self.command`. By default it is forward speed, sideways speed and rate of turn."""

    name = "command"
    signs: tuple[Annotated[int, Meta(ge=-1, le=1)], ...] = setting(
        (1, -1, -1), "For each of its numbers, -1 if the mirror negates it and otherwise 1."
    )
    least: NonNegative = setting(0.0, "The actor also gets 1 if the command is longer than this, and otherwise 0.")

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(len(self.signs))

    def measure(self, moment: Moment) -> Array:
        command = getattr(moment.task, "command", None)
        if not isinstance(command, np.ndarray) or command.shape != (len(moment.state), len(self.signs)):
            raise InputError(
                f"{type(moment.task).__name__} has a Command sensor, so start() must set self.command to "
                f"{len(self.signs)} numbers for each world. For another count, give Command a sign for each."
            )
        return command

    def mirror(self, joints: Mirror) -> Mirror:
        return Mirror.of_signs(*self.signs, 1) if self.least else Mirror.of_signs(*self.signs)


@dataclass(frozen=True, kw_only=True)
class HeightScan(Sensor):
    """The base's height above the robot's terrain at some points, which turn with its heading and do not tilt."""

    name = "heights"
    points: Annotated[tuple[tuple[Finite, Finite], ...], Meta(min_length=1, max_length=4096)] = setting(
        _GRID, "How far each is ahead of the base and to its left. By default 11 by 7, at 10 cm."
    )
    drift: NonNegative = setting(
        0.0, "The most that the whole scan wanders off along x and y. It is half that along z."
    )
    limit: Positive = setting(1.0, "The actor sees no reading further than this from the robot's standing height.")

    @cached_property
    def pattern(self) -> Array:
        return np.array(self.points, np.float32)

    def at_rest(self, robot: Robot) -> Array:
        if robot.terrain is None:
            raise InputError(f"A HeightScan needs a terrain. Give {robot.name} terrain=rlspark.Terrain(...).")
        return np.full(len(self.points), standing_height(robot))

    def measure(self, moment: Moment) -> Array:
        drift = moment.wander * self.drift
        return np.asarray(moment.state.scan(self.pattern, drift[:, :2]) + drift[:, 2:] / 2)

    def mirror(self, joints: Mirror) -> Mirror:
        places = {point: place for place, point in enumerate(self.points)}
        for x, y in (point for point in self.points if (point[0], -point[1]) not in places):
            raise InputError(f"The HeightScan has the point ({x}, {y}) and not its mirror image. Add ({x}, {-y}).")
        return Mirror(tuple(places[x, -y] for x, y in self.points), (1,) * len(self.points))


@dataclass(frozen=True)
class ObjectPosition(Sensor):
    """Where an object is in the scene, as a camera would report it. A cube's has the name `cube_position`."""

    quantity: ClassVar[str] = "position"
    object_name: str = setting("object", "One of `robot.object_names`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        # The name is an identifier in the exported C file.
        word = re.sub(r"[^A-Za-z0-9]", "_", self.object_name.encode("ascii", "backslashreplace").decode())
        vars(self)["name"] = f"{word if word[:1].isalpha() else 'object_' + word}_{self.quantity}"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(3)

    def measure(self, moment: Moment) -> Array:
        return moment.state.objects[self.object_name].position


class ObjectOrientation(ObjectPosition):
    """How an object is turned in the scene, as x, y, z, w."""

    quantity = "orientation"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(4)

    def measure(self, moment: Moment) -> Array:
        return moment.state.objects[self.object_name].orientation


class Goal(Sensor):
    """The task's own array `self.goal`, a place in the scene."""

    name = "goal"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(3)

    def measure(self, moment: Moment) -> Array:
        goal = getattr(moment.task, "goal", None)
        if not isinstance(goal, np.ndarray) or goal.shape != (len(moment.state), 3):
            raise InputError(
                f"{type(moment.task).__name__} has a Goal sensor, so start() must set self.goal to x, y, z."
            )
        return goal


class Targets(Sensor):
    """The commands that the task's `action_mode` gave last. The exported controller has them in its memory."""

    name = "targets"

    def at_rest(self, robot: Robot) -> Array:
        return robot.start_controls

    def measure(self, moment: Moment) -> Array:
        return np.asarray(vars(moment.task)["targets"])


@dataclass(frozen=True, kw_only=True)
class Feature(Signal, ABC):
    """`size` numbers that `compute(readings)` works out, under a `name`. The exported controller does that too."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def compute(self, readings: Mapping[str, Array]) -> Array:
        """It may use +, -, *, /, slices of columns, and the functions of `array.__array_namespace__()`."""


class LastAction(Signal):
    """The actor's last action, within its bounds."""

    name = "last_action"


@dataclass(frozen=True, kw_only=True)
class Clock(Signal):
    """The sine and the cosine of a phase that starts at 0. Its mirror image is half a cycle later."""

    name = "clock"
    seconds: Positive = setting(0.5, "A cycle, which is rounded to an even number of steps.")

    def steps(self, robot: Robot) -> int:
        """In a cycle. The phase is 2π times an episode's steps over this."""
        return 2 * max(round(self.seconds / robot.step_seconds / 2), 1)


class Sensors:
    """All that a task's actor sees, in order.

    `mirror` names the image of each joint, with a minus before one that turns the other way. By default that is found
    from the robot.
    """

    def __init__(self, *signals: Signal, mirror: Sequence[str] | None = None) -> None:
        self.signals, self.mirror = signals, mirror
        for signal in signals:
            if not isinstance(signal, Sensor | Feature | LastAction | Clock):
                raise InputError(f"Sensors takes sensors such as Gyro(noise=0.2), not {signal!r}.")
        names = [signal.name for signal in signals]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"Sensors has {name} twice. For its earlier values, give it a history.")
        self.measured = tuple(signal for signal in signals if isinstance(signal, Sensor))
        self.clock = next((signal for signal in signals if isinstance(signal, Clock)), None)
        if not any(not isinstance(signal, Sensor) or signal.is_seen for signal in signals) and self.measured:
            raise InputError("The actor sees none of these sensors. Add a Feature, or leave out an is_seen=False.")
        if not self.measured:
            raise InputError("Sensors needs at least one that measures something, such as JointPositions().")

    def __repr__(self) -> str:
        return f"Sensors({', '.join(map(repr, self.signals))}, mirror={self.mirror})"
