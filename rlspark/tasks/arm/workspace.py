"""Finds where an arm can pick things up: the places that its hand reaches while it points down."""

import math
from typing import NamedTuple

import numpy as np

from rlspark.errors import InputError
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import within
from rlspark.tasks.arm.chain import Chain, turn_to_point_down
from rlspark.tasks.arm.columns import columns_of, difference, rows_of
from rlspark.tasks.randomness import Random

_GUESSES, _ITERATIONS, _LARGEST_STEP = 32, 40, 0.4
# As shares of the arm's length: the distances that are tried, the one that is surely in reach, and a miss.
_DISTANCES, _EASY_DISTANCE, _MISS = np.linspace(0.2, 1, 33), 0.4, 0.005
_MOST_TILT = 0.1
# Things are put between these shares of the furthest distance, and up to this angle to either side.
_NEAREST, _FURTHEST, _SWEEP = 0.5, 0.85, 0.6
_READY_HEIGHT = 0.25


class Workspace(NamedTuple):
    """A part of a ring round the arm's first joint, on the surface that it works on."""

    centre: tuple[float, float]
    heading: float
    level: float
    reach: float
    """The furthest distance at which the hand gets down to the surface."""

    def draw(self, random: Random) -> Array:
        """[worlds, 2]: a place for each."""
        distances, angles = random.uniform((_NEAREST, -_SWEEP), (_FURTHEST, _SWEEP)).T
        return self.place(distances * self.reach, angles)

    def place(self, distances: Array | float, angles: Array | float = 0.0) -> Array:
        x, y = distances * np.cos(self.heading + angles), distances * np.sin(self.heading + angles)
        return np.column_stack([x + self.centre[0], y + self.centre[1]])

    @property
    def samples(self) -> Array:
        """Places all over it, its corners among them."""
        shares, angles = np.meshgrid(np.linspace(_NEAREST, _FURTHEST, 5), np.linspace(-_SWEEP, _SWEEP, 9))
        return self.place(shares.ravel() * self.reach, angles.ravel())

    @property
    def middle(self) -> Array:
        return np.asarray(self.place((_NEAREST + _FURTHEST) / 2 * self.reach)[0].round(3))


def facing(chain: Chain, limits: Array, start: Array) -> Workspace:
    """The centre and the heading, which is the hand's while the first joint is in the middle of its range."""
    positions = np.array([[_middles(limits)[0], *start[1:]]])
    pose = chain.pose(columns_of(positions))
    (x, y, _), hand = pose.joints[0][0], rows_of(pose.position, positions)[0]
    ahead, left = hand[0] - x, hand[1] - y
    quarters = round(math.atan2(left, ahead) / (math.pi / 2)) if math.hypot(ahead, left) > 0.05 * chain.length else 0
    return Workspace((x, y), quarters * math.pi / 2, level=0.0, reach=_EASY_DISTANCE * chain.length)


def explore(name: str, chain: Chain, limits: Array, space: Workspace, inset: float) -> tuple[Workspace, Array]:
    """The workspace with its reach, and the pose in which the hand is ready above it."""
    middles, height = _middles(limits), space.level + inset
    spans = np.minimum(limits[1] - limits[0], math.pi)
    guesses = middles + np.random.default_rng(0).uniform(-0.5, 0.5, (_GUESSES, len(middles))) * spans
    easy = np.append(space.place(_EASY_DISTANCE * chain.length)[0], height)
    poses, reaches = _reach(chain, limits, guesses, np.tile(easy, (_GUESSES, 1)))
    if not reaches.any():
        raise InputError(
            f"The hand of {name} cannot point down at the surface in front of it, which is at z = {space.level:g}. "
            "Move its base with Robot(base_position=...), or give it a table."
        )
    first = min(poses[reaches], key=lambda pose: _awkwardness(chain, pose, middles)).round(2)
    places = np.column_stack([space.place(_DISTANCES * chain.length), np.full(len(_DISTANCES), height)])
    _, reaches = _reach(chain, limits, np.tile(first, (len(places), 1)), places)
    space = space._replace(reach=round(_DISTANCES[reaches].max(initial=_EASY_DISTANCE) * chain.length, 3))
    above = np.append(space.middle, space.level + _READY_HEIGHT * space.reach)
    return space, _reach(chain, limits, first[None], above[None])[0][0].round(2) + 0.0


def _middles(limits: Array) -> Array:
    return np.asarray(limits.clip(-2 * math.pi, 2 * math.pi).mean(axis=0))


def _awkwardness(chain: Chain, pose: Array, middles: Array) -> float:
    """Of two poses that reach a place, the one with its elbow up and its joints near their middles is better."""
    heights = [float(np.ravel(anchor[2])[0]) for anchor, _ in chain.pose(columns_of(pose[None])).joints]
    return round(float(np.square(pose - middles).sum()) - 10 * sum(heights) / chain.length, 2)


def _reach(chain: Chain, limits: Array, guesses: Array, places: Array) -> tuple[Array, Array]:
    """A pose for each place, and whether the hand is there and points down."""
    positions, middles = guesses.clip(*limits), _middles(limits).tolist()
    for _ in range(_ITERATIONS):
        joints = columns_of(positions)
        pose = chain.pose(joints)
        move = difference(columns_of(places), pose.position)
        changes = rows_of(chain.changes(pose, move, [*turn_to_point_down(pose), 0.0], joints, limits, middles), places)
        changes /= np.maximum(np.abs(changes).max(axis=1, keepdims=True) / _LARGEST_STEP, 1)
        positions = within(positions + changes, *limits)
    is_there = np.linalg.norm(rows_of(move, places), axis=1) < _MISS * chain.length
    return positions, is_there & (rows_of(pose.axes[2], places)[:, 2] < -math.cos(_MOST_TILT))
