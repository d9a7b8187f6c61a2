"""Any arm with a gripper picks up a cube from a random place, and carries it to a random goal."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.robots.rotations import about_z, inverse, rotate
from rlspark.robots.state import RobotState
from rlspark.settings import Finite, Layer, NonNegative, Positive, checked, setting
from rlspark.sim.scene.objects import Object
from rlspark.sim.simulation import Array
from rlspark.tasks.arm.arm import Arm, ArmSettings
from rlspark.tasks.arm.columns import call_compiled
from rlspark.tasks.arm.modes import ArmChanges, ArmTargets, HandChanges
from rlspark.tasks.arm.view import HandView
from rlspark.tasks.definition import Options, Sliders
from rlspark.tasks.randomness import Randomisation
from rlspark.tasks.sensors import (
    Goal,
    JointPositions,
    JointVelocities,
    LastAction,
    ObjectOrientation,
    ObjectPosition,
    Sensors,
    Targets,
)
from rlspark.tasks.task import RobotTask

CUBE = "cube"
NEAR_ENOUGH = 0.05
# A goal is higher than a cube on the surface by more than that, so only a lifted cube succeeds.
LOWEST_GOAL = 0.07
JAW_STEPS = 5_000_000
MODES = {"hand": HandChanges, "changes": ArmChanges, "targets": ArmTargets}
PPO: Layer = {
    "num_envs": 512,
    "horizon": 8,
    "minibatch": 512,
    "epochs": 3,
    "clip": 0.2,
    "weight_decay": 0.02,
    "target_kl": 0.05,
    "bounds": 0.3,
    "gamma": 0.95,
    "gae_lambda": 0.6,
    "log_std": -0.7,
    "final_log_std": -1.8,
}

Range = tuple[Positive, Positive]


@dataclass(frozen=True, kw_only=True)
class LiftSettings(ArmSettings):
    """None is a value that follows from the arm's size."""

    actions: Literal["hand", "changes", "targets"] = setting(
        "hand",
        'With "hand", an action moves the hand along x, y and z and turns it about z. With "changes" it moves a joint '
        'target, and with "targets" it is that target.',
    )
    goals: bool = setting(False, "Has the goals and the sparse reward of hindsight replay, and no sensors.")
    size: Range | None = setting(None, "The range of the cube's side in metres. By default `width`, give or take 25%.")
    mass: Range | None = setting(None, "The range of its mass in kilograms. By default 20 to 80 g for 4 cm.")
    friction: Range = setting((0.6, 1.4), "The range of its coefficient of friction.")
    delay: tuple[NonNegative, NonNegative] = setting((0.0, 0.03), "The range of seconds until a target takes effect.")
    noise: NonNegative = setting(1.0, "A factor on the sensors' noise and bias. The cube's position has 1 mm of each.")

    near_weight: Finite = setting(1.0, "Pays for a hand that is near the cube.")
    align_weight: Finite = setting(0.3, "Pays for fingers that are square to its faces.")
    close_weight: Finite = setting(1.0, "Pays for closing the fingers while it is between them.")
    hold_weight: Finite = setting(1.0, "Pays while the fingers hold it.")
    carry_weight: Finite = setting(4.0, "Pays for a held cube that is near the goal.")
    progress_weight: Finite = setting(4.0, "Pays at once for a shorter way from the hand by the cube to the goal.")
    shove_weight: Finite = setting(1.0, "Charges for a cube that moves while it is not held.")
    press_weight: Finite = setting(1.0, "Charges for a hand that presses down on the cube or the surface.")
    smooth_weight: Finite = setting(0.03, "Charges for changes of the action.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("size", "mass"):
            if (bounds := getattr(self, name)) and bounds[0] > bounds[1]:
                raise InputError(f"The range {name} is {bounds}. Give the lower bound first.")


class Lift(RobotTask):
    """Any arm with a gripper picks up a cube from a random place, and carries it to a random goal.

    Training lasts a million steps, or 5 million for a jaw with a fixed finger, which holds a cube by its edges. The
    options `cube` and `goal` of a reset hold those places fixed. The keywords are `LiftSettings`.
    """

    max_episode_steps = 60
    training_steps = 1_000_000

    def __init__(self, robot: str | os.PathLike[str] | Robot = "franka_panda/panda.urdf", **settings: object) -> None:
        self.settings = chosen = LiftSettings.of(settings)
        of_arm = {field.name: getattr(chosen, field.name) for field in fields(ArmSettings) if field.name in settings}
        if chosen.size and not chosen.width:
            of_arm["width"] = sum(chosen.size) / 2
        self.arm = arm = Arm(robot, **of_arm)
        width, noise = arm.width, chosen.noise
        spread = 0.25 if arm.robot.simulator == "mujoco" else 0  # PyBullet cannot change a shape.
        sizes = chosen.size or ((1 - spread) * width, (1 + spread) * width)
        if sizes[1] > arm.gripper.opening:
            raise InputError(f"The fingers open by {arm.gripper.opening:g} m, so size={sizes} is too much.")
        usual_mass = round(0.05 * (width / 0.04) ** 3, 4)
        cube = Object(CUBE, size=width, mass=usual_mass, friction=1.0, position=tuple(arm.workspace.middle))
        self.robot = arm.robot.with_settings(objects=(*arm.robot.objects, cube))
        self.action_mode = MODES[chosen.actions](arm)
        self.training = {"ppo": PPO}
        # A single jaw holds a cube by its edges, which takes far longer to learn.
        if arm.gripper.has_fixed_finger and self.training_steps == Lift.training_steps:
            self.training_steps = JAW_STEPS
        self.view = HandView(arm=arm)
        self.randomisation = Randomisation(
            mass=(0.9, 1.1),
            friction=chosen.friction,
            object_size=(sizes[0] / width, sizes[1] / width),
            object_mass=(chosen.mass[0] / usual_mass, chosen.mass[1] / usual_mass) if chosen.mass else (0.4, 1.6),
            delay=chosen.delay,
        )
        # An actor that moves the hand learns sooner if it is spared the joints.
        moves_joints = chosen.actions != "hand"
        if not chosen.goals:
            self.sensors = Sensors(
                JointPositions(noise=0.001 * noise, is_seen=moves_joints),
                JointVelocities(noise=0.02 * noise, is_seen=moves_joints),
                ObjectPosition(object_name=CUBE, noise=0.001 * noise, bias=0.001 * noise, is_seen=False),
                ObjectOrientation(object_name=CUBE, noise=0.01 * noise, is_seen=False),
                Goal(is_seen=False),
                Targets(is_seen=moves_joints),
                LastAction(),
                self.view,
            )

    def __str__(self) -> str:
        return str(self.arm)

    def placement(self, options: Options) -> dict[str, Any]:
        start = self.randomisation.draw(self.robot, self.random)
        # The scene's other objects stay as they are.
        cube = start["objects"][CUBE]
        space = self.arm.workspace
        heights = space.level + cube.get("size_scale", np.ones(len(self.steps))) * self.arm.width / 2
        cube["position"] = np.column_stack([space.draw(self.random), heights])
        cube["orientation"] = about_z(self.random.uniform(-math.pi, math.pi))
        if CUBE in options:
            cube["position"] = checked("The option cube", options[CUBE], tuple[Finite, Finite])
        self.conditions = np.column_stack([start["friction"], cube.get("mass_scale", np.ones(len(self.steps)))])
        return start | {"objects": {CUBE: cube}}

    def start(self, state: RobotState, options: Options) -> None:
        heights = self.random.uniform(*self._goal_heights())
        self.goal = np.column_stack([self.arm.workspace.draw(self.random), heights])
        if "goal" in options:
            self.goal[:] = checked("The option goal", options["goal"], tuple[Finite, Finite, Finite])
        self.last_actions = np.zeros((len(state), self.action_size), np.float32)
        self.is_held = np.zeros(len(state), bool)
        self.way_left = np.add(*self._distances(state))

    def _goal_heights(self) -> tuple[float, float]:
        space = self.arm.workspace
        lowest = space.level + self.arm.width / 2 + LOWEST_GOAL
        return lowest, max(lowest, space.level + 0.45 * space.reach)

    def _distances(self, state: RobotState) -> tuple[Array, Array]:
        """From the hand to the cube, and from there to the goal."""
        position = state.objects[CUBE].position
        return _lengths(position - self.arm.hand_position(state)), _lengths(self.goal - position).astype(np.float32)

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        arm, cube = self.arm, state.objects[CUBE]
        gap, miss = self._distances(state)
        self.is_held = arm.is_gripping(state) & (gap < arm.width)
        if self.settings.goals:
            return {"goal": self.compute_reward(cube.position, self.goal, {})}
        reach, before, self.way_left = arm.workspace.reach, self.way_left, gap + miss
        squareness = np.abs(rotate(inverse(cube.orientation), arm.hand_axis(state, 0))).max(axis=1)
        underside = cube.position[:, 2] - arm.workspace.level - cube.size_scale * arm.width / 2
        # Without this, a gripper that holds poorly learns to drag the cube to the place under its goal.
        is_lifted = self.is_held * np.clip(0.1 + underside / arm.width, 0, 1)
        upward = state.contact_forces[:, arm.gripper.links, 2].sum(axis=1)
        is_between = np.maximum(np.clip(2 - gap / (0.35 * arm.width), 0, 1), self.is_held)
        terms = {
            "near": _peak(gap, 0.2 * reach) + _peak(gap, 0.5 * arm.width),
            "align": (squareness - 1) / (1 - 0.5**0.5) + 1,
            "close": (1 - actions[:, -1]) / 2 * is_between,
            "hold": self.is_held,
            "carry": is_lifted * (_peak(miss, 0.4 * reach) + 0.5 * _peak(miss, NEAR_ENOUGH)),
            "progress": np.clip((before - self.way_left) / (reach * self.robot.step_seconds), -2, 2),
            "shove": -np.minimum(_lengths(cube.velocity) / (0.2 * reach), 1) * ~self.is_held,
            "press": -np.clip(upward / (2 * self.robot.mass), 0, 1),
            "smooth": -np.square(actions - self.last_actions).sum(axis=1),
        }
        return {name: getattr(self.settings, f"{name}_weight") * term for name, term in terms.items()}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: object) -> Array:
        """With `goals`, it is 0 at the goal and -1 elsewhere."""
        return np.asarray(_lengths(achieved_goal - desired_goal) < NEAR_ENOUGH) - 1.0

    def terminated(self, state: RobotState) -> Array:
        """A cube that has been knocked out of reach, or off a table, cannot be fetched."""
        space, position = self.arm.workspace, state.objects[CUBE].position
        is_lost = (_lengths(position[:, :2] - space.centre) > 1.3 * space.reach) | (position[:, 2] < space.level)
        # With a reward that is never above zero, an early end would pay.
        return np.asarray(is_lost & (not self.settings.goals))

    def info(self, state: RobotState) -> Mapping[str, Array]:
        miss = _lengths(self.goal - state.objects[CUBE].position)
        return {"is_success": miss < NEAR_ENOUGH, "miss": miss, "is_held": self.is_held}

    def update(self, state: RobotState, actions: Array) -> None:
        self.last_actions = actions

    def observe(self, state: RobotState) -> Array | Mapping[str, Array]:
        """What the critic sees beside the sensors or, with `goals`, all that is seen."""
        cube = state.objects[CUBE]
        truth = np.column_stack([cube.velocity, cube.size_scale, self.is_held, self.conditions])
        if not self.settings.goals:
            return truth
        # Hindsight replay changes the goal, so nothing else may depend on it.
        joints = state.joint_positions, state.joint_velocities, self.targets
        seen = *joints, call_compiled(self.view.see, *joints, cube.position, cube.orientation, 0 * self.goal), truth
        return {"observation": np.hstack(seen), "achieved_goal": cube.position, "desired_goal": self.goal}

    def marked_points(self, state: RobotState) -> Array:
        return self.goal

    def play_sliders(self) -> Sliders:
        x, y = self.arm.workspace.samples.T
        across = [("Goal x, m", x.min(), x.max()), ("Goal y, m", y.min(), y.max())]
        return {"goal": [*across, ("Goal z, m", *self._goal_heights())]}


def _lengths(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.square(rows).sum(axis=-1)))


def _peak(distances: Array, width: float) -> Array:
    """1 at no distance, and a half at `width`. Its slope leads there from any distance."""
    return np.asarray(width / (width + distances))
