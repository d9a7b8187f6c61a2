"""The page that shows a robot as it was read, with no physics."""

import math
from functools import partial

import numpy as np
import viser

from rlspark.robots.robot import Robot
from rlspark.robots.worlds import RobotWorlds
from rlspark.runs.viewer.figures import robot_figure
from rlspark.runs.viewer.handle import Inbox
from rlspark.runs.viewer.pages.controls import Controls, as_html, show_value
from rlspark.runs.viewer.pages.drawing import FigureDrawing
from rlspark.sim.description import SLIDE

# How far a joint with no limits moves either way.
_FREE_METRES, _FREE_RADIANS = 1.0, math.pi


class RobotPage:
    def __init__(self, robot: Robot, worlds: RobotWorlds, server: viser.ViserServer, inbox: Inbox) -> None:
        self._robot, self._worlds = robot, worlds
        self._positions, self._state, self._has_moved = robot.start_pose.copy(), worlds.reset(), False
        self._drawing = FigureDrawing(server, robot_figure(robot, lambda: self._state))
        self._drawing.show_collision_shapes(True)
        controls = Controls(server.gui, inbox)
        summary = f"{robot.mass:.4g} kg, {len(robot.link_names)} links, {len(robot.joint_names)} joints."
        self._status = server.gui.add_html(as_html([summary]))
        controls.checkbox("Visual shapes", True, self._drawing.show_visual_shapes)
        controls.checkbox("Collision shapes", True, self._drawing.show_collision_shapes)
        controls.buttons("Pose", {"Reset": self._reset}, hint="Key: R")
        controls.key("R", "Reset", self._reset)
        self._sliders = [
            controls.slider(name, bounds, self._positions[joint], partial(self._move, joint), hint=name)
            for joint, (name, bounds) in enumerate(zip(robot.joint_names, joint_ranges(robot), strict=True))
        ]
        self._mimics = [mimic.follower for mimic in robot.description.mimics]
        for joint in self._mimics:
            self._sliders[joint].disabled = True
        server.gui.add_html(as_html(robot.warnings))

    def advance(self, now: float) -> float:
        if self._has_moved:
            self._has_moved = False
            self._state = self._worlds.reset(joint_positions=self._positions)
            self._drawing.draw(0.0)
            for joint in self._mimics:
                show_value(self._sliders[joint], float(self._state.joint_positions[0, joint]))
        return math.inf

    def show_error(self, error: Exception) -> None:
        self._status.content = as_html([str(error)])

    def _move(self, joint: int, position: float) -> None:
        self._positions[joint], self._has_moved = position, True

    def _reset(self) -> None:
        for joint, position in enumerate(self._robot.start_pose.tolist()):
            self._move(joint, position)
            show_value(self._sliders[joint], position)


def joint_ranges(robot: Robot) -> list[tuple[float, float]]:
    description, (lower, upper) = robot.description, robot.joint_limits
    reach = np.where(description.model.jnt_type[list(description.joints)] == SLIDE, _FREE_METRES, _FREE_RADIANS)
    lower = np.where(np.isfinite(lower), lower, robot.start_pose - reach)
    upper = np.where(np.isfinite(upper), upper, robot.start_pose + reach)
    return list(zip(lower.tolist(), upper.tolist(), strict=True))
