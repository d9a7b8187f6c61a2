"""Where a legged robot's feet are, and where a steady gait would have them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array
from rlspark.tasks.legged.body import LeggedBody

# A foot is down while it carries this share of the weight.
_TOUCHING = 0.01
# A foot should be up while its swing asks for this share of the step's height.
_LIFTED = 0.2
# A foot is clear of the ground at this share of the step's height.
_CLEAR = 0.8
# A foot lands further on by the error in speed times this share of the pendulum's time.
_CATCH = 0.4


def squares(rows: Array) -> Array:
    """Each row's sum of squares, which is far quicker than `np.square(rows).sum(axis=1)` on short rows."""
    return np.asarray(np.einsum("wi,wi->w", rows, rows))


class Footholds(NamedTuple):
    """Heights of a terrain near each foot, as [feet, worlds]."""

    under: Array
    ahead: Array
    """The highest that the foot is about to pass."""
    highest: Array
    """The highest that it is about to pass or has just passed."""


class GaitErrors(NamedTuple):
    """Each has a number for each world, in the body's own units."""

    timing: Array
    """The share of the feet that are up or down at the wrong time. A foot that is down counts by its load."""
    lift: Array
    """The mean square of their errors in height, as shares of the step's."""
    stride: Array
    """The swinging feet's distances from their paths."""
    slip: Array
    """The speed of the feet that are down."""
    drag: Array
    """On a terrain, the speed of the feet that are not yet clear of what is ahead of them."""


class Gait:
    """Each foot swings for half of a stride, in turn with its neighbours: a biped's walk, a trot or a tripod.

    Its own arrays have the worlds last, so that each operation runs over one long row.
    """

    def __init__(self, body: LeggedBody, stride_steps: int, step_height: float) -> None:
        self._body, self._stride_steps, self._step_height = body, stride_steps, step_height
        forward, left, heights = body.stance.T
        is_left = left > 0
        legs_ahead = ((is_left[:, None] == is_left) & (forward > forward[:, None])).sum(axis=1)
        self.halves = np.where((legs_ahead + is_left) % 2, 1, -1)
        """For each foot, 1 if it swings in the first half of a stride, and otherwise -1."""
        # For each foot and each step of a stride. The last column is for standing.
        phases = np.linspace(0, math.tau, stride_steps, endpoint=False)
        self._lifts = np.outer(self.halves, [*np.sin(phases), 0]).clip(0).round(6).astype(np.float32)
        self._reaches = np.outer(self.halves, [*-np.cos(phases), 0]).astype(np.float32)
        self._points = _columns([leg.point for leg in body.legs])
        self._stance = _columns(np.column_stack([forward, left]))
        self._sweep_by_turn = _columns(np.column_stack([-left, forward]))
        # A biped falls from foot to foot, so each lands only this far beside its capture point (Englsberger, 2015).
        growth = math.exp(stride_steps * body.robot.step_seconds / 2 / body.seconds)
        inward = left * (1 - 2 / (1 + growth)) * body.is_biped
        self._narrowing = _columns(np.column_stack([0 * inward, inward / 4]).round(4))
        self._floor = (body.height + heights).astype(np.float32)[:, None]

    def positions(self, state: RobotState) -> Array:
        """[worlds, feet, 3] in world axes, with heights measured from where each foot stands."""
        positions = state.link_positions[:, self._body.feet].T.copy()
        *vector, scalar = state.link_orientations[:, self._body.feet].T.copy()
        twice = [2 * each for each in _cross(vector, list(self._points))]
        for axis, turned in enumerate(_cross(vector, twice)):
            positions[axis] += self._points[axis] + scalar * twice[axis] + turned
        positions[2] -= self._floor
        return positions.T

    def feet_down(self, state: RobotState) -> Array:
        """[worlds, feet]"""
        return np.asarray(state.contact_forces[:, self._body.feet, 2] > _TOUCHING * self._body.weight)

    def errors(
        self, state: RobotState, feet: Array, before: Array, command: Array, steps: Array, ground: Footholds | None
    ) -> GaitErrors:
        """`feet` and `before` are the `positions` in this step and the last. `steps` is -1 where a robot stands."""
        body, feet, is_down = self._body, feet.T, self.feet_down(state).T.copy()
        moments = np.where(steps < 0, -1, steps % self._stride_steps)
        lifts, reaches = self._lifts.take(moments, axis=1), self._reaches.take(moments, axis=1)
        x, y = self._off_stance(state, feet) - self._path(state, command, reaches)
        # Unlike its height, a foot's load changes with the least try at lifting it, which shows a learner the way.
        loads = state.contact_forces[:, body.feet, 2].T.copy() * (len(body.feet) / body.weight)
        mistimed = np.where(lifts > _LIFTED, loads.clip(0, 1.5), ~is_down * np.float32(0.5))
        slide = feet[:2] - before.T[:2]
        drag = np.zeros_like(slide[0]) if ground is None else self._drag(feet[2], slide, ground)
        return GaitErrors(
            timing=mistimed.mean(axis=0),
            lift=self._lift_errors(feet[2], lifts, ground).mean(axis=0),
            stride=(np.sqrt(x * x + y * y) * (lifts > 0)).sum(axis=0) / body.length,
            slip=np.sqrt((np.square(slide).sum(axis=0) * is_down).sum(axis=0)) / (body.speed * body.robot.step_seconds),
            drag=drag.sum(axis=0),
        )

    def _lift_errors(self, heights: Array, lifts: Array, ground: Footholds | None) -> Array:
        """On a terrain, a swing must clear what is ahead, and may be as high as anything near needs."""
        if ground is None:
            return np.square(heights / self._step_height - lifts)
        lifts = np.sqrt(lifts)  # A foot that rises and lands steeply seldom meets a riser.
        low = lifts + (ground.under + (ground.ahead - ground.under) * lifts - heights) / self._step_height
        high = (heights - ground.highest) / self._step_height - lifts
        errors = np.maximum(np.maximum(low, high), 0)
        # A stair is several steps high, and the square of that would make a fall the better choice.
        return np.asarray(errors * np.minimum(errors, 1))

    def _drag(self, heights: Array, slide: Array, ground: Footholds) -> Array:
        """Without it a foot swings forward first and up last, and so kicks every riser."""
        lowness = (1 - (heights - ground.ahead) / (_CLEAR * self._step_height)).clip(0, 1)
        return np.asarray(lowness * np.hypot(*slide) / (self._body.speed * self._body.robot.step_seconds))

    def _path(self, state: RobotState, command: Array, reaches: Array) -> Array:
        """Raibert's foothold (1986): half of a stance's travel ahead of the hip, and further on to catch an error.

        `reaches` go from -1 as a foot lifts to 1 as it lands.
        """
        velocity, wanted = state.local_velocity.T[:2, None].copy(), command.T[:, None].copy()
        stance_seconds = self._stride_steps * self._body.robot.step_seconds / 2
        sweep = (velocity + wanted[2] * self._sweep_by_turn) * (stance_seconds / 2)
        catch = (velocity - wanted[:2]) * (_CATCH * self._body.seconds / 2)
        return np.asarray(reaches * sweep + (1 + reaches) * (catch - (1 + reaches) * self._narrowing))

    def _off_stance(self, state: RobotState, feet: Array) -> Array:
        """How far each foot is ahead of and to the left of its place in the stance."""
        x, y = feet[:2] - state.base_position.T[:2, None].copy()
        i, j, k, w = state.base_orientation.T.copy()
        heading = np.arctan2(i * j + k * w, 0.5 - j * j - k * k)
        cosine, sine = np.cos(heading), np.sin(heading)
        return np.asarray(np.array([cosine * x + sine * y, cosine * y - sine * x]) - self._stance)


def _columns(rows: Sequence[Array] | Array) -> Array:
    """From a row for each foot to [axes, feet, 1]."""
    return np.array(rows, np.float32).T[..., None].copy()


def _cross(a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
