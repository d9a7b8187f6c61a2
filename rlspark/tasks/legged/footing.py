"""What `Walk` makes of the ground under a robot: a flat floor, or a terrain."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array
from rlspark.sim.terrain.settings import Terrain
from rlspark.sim.terrain.tiles import Tiles
from rlspark.tasks.legged.body import LeggedBody
from rlspark.tasks.legged.gait import Footholds, squares
from rlspark.tasks.legged.settings import PPO, PPO_ON_TERRAIN
from rlspark.tasks.sensors import HeightScan

# In lengths of a leg. Ground that is further than this from the feet is a hole or a wall, and no place to stand.
_REACH = 2.2
# Along a foot's way: under it, ahead of it and behind it.
_ALONG = np.array([0, 0.2, 0.42, -0.25, -0.55], np.float32)[:, None, None]
# Ground whose heights span this much is as uneven as any.
_UNEVEN = 0.45
_VEER_SECONDS = 1.5


class Lie(NamedTuple):
    """How a robot stands on its ground, with a number for each world."""

    height: Array
    """Of the base, above a plane that fits the ground under it."""
    tilt: Array
    """The square of the base's angle from where that plane would have it."""
    unevenness: Array | float
    """From 0 on a flat floor to 1 on stairs."""


class Footing:
    """A flat floor at z = 0."""

    sensors: tuple[HeightScan, ...] = ()
    ppo = PPO
    # For a robot of Go2's size: how high a foot is lifted in metres, and how far a striding joint moves in radians.
    step_height, joint_reach = 0.075, 1.0
    push_share, push_seconds = 1.0, 2.5
    alive = 1.0
    # A robot has fallen if it sinks by so many lengths of its legs, or if its z is less upright than this.
    most_sag, least_upright = 0.45, 0.6

    def lie(self, state: RobotState) -> Lie:
        return Lie(state.base_position[:, 2], squares(state.down[:, :2]), 0.0)

    def footholds(self, state: RobotState, feet: Array, command: Array) -> Footholds | None:
        return None

    def steered(self, feet: Array, command: Array, steps: Array, shares: Array) -> tuple[Array, Array]:
        """A joystick's command and how long it lasts, as this ground needs them. `shares` are those that drew it."""
        return command, steps

    def truth(self, state: RobotState, feet: Array) -> tuple[Array, ...]:
        """For the critic: the heights of the feet, and whatever else there is to know of the ground."""
        return (feet[..., 2],)


class RoughFooting(Footing):
    """The rewards of the flat floor hold on it too, about the ground's own plane."""

    ppo = PPO_ON_TERRAIN
    step_height, joint_reach = 0.1, 1.3
    push_share, push_seconds = 0.6, 4.0
    # Every step on stairs costs more, and a fall must still be worse.
    alive = 1.6
    most_sag, least_upright = 0.6, 0.55

    def __init__(self, body: LeggedBody, terrain: Terrain, ranges: Array, noise: float, has_scan: bool) -> None:
        self._body, self._tiles, self._ranges = body, Tiles(terrain), ranges
        length, (ahead, left) = body.length, np.abs(body.stance[:, :2]).max(axis=0)
        scan = HeightScan(
            points=_scan_points(ahead, left, length),
            limit=round(2.6 * length, 2),
            noise=0.015 * noise,
            drift=0.02 * noise,
        )
        self.sensors = (scan,) if has_scan else ()
        self._unseen = None if has_scan else scan
        self._patch = np.array(list(product(np.linspace(-1, 1, 6) * (ahead + 0.4 * length), (-left, left))), np.float32)
        self._others = np.setdiff1d(range(len(body.robot.link_names)), body.feet)

    def lie(self, state: RobotState) -> Lie:
        return _survey(self, state)[0]

    def footholds(self, state: RobotState, feet: Array, command: Array) -> Footholds:
        (cosine, sine), (forward, left) = state.heading.T, command.T[:2]
        reach = self._body.length / np.sqrt(forward * forward + left * left + np.float32(0.01))
        x, y = feet.T[:2]
        along_x, along_y = (cosine * forward - sine * left) * reach, (sine * forward + cosine * left) * reach
        level = state.base_position[:, 2] - self.lie(state).height
        ground = state.ground_at((x + _ALONG * along_x).T, (y + _ALONG * along_y).T).T.copy()
        heights = level + self._within_reach(ground - level)
        return Footholds(under=heights[0], ahead=heights[:3].max(axis=0), highest=heights.max(axis=0))

    def steered(self, feet: Array, command: Array, steps: Array, shares: Array) -> tuple[Array, Array]:
        """Off the flat tile, most commands lead across the course, with short spells of the joystick between them."""
        lowest, highest = self._ranges
        is_flat = self._tiles.is_flat(feet[:, 0])
        # The last digits of a share are as good as a new draw.
        is_crossing = ~is_flat & (shares[:, 7] * 64 % 1 < 0.75)
        crossing = command * np.array([0, 0.25, 0.12], np.float32)
        crossing[:, 0] = max(highest[0], -lowest[0]) * np.sign(highest[0] or -1) * (0.3 + 0.55 * shares[:, 0])
        crossing = crossing.clip(lowest, highest)
        return np.where(is_crossing[:, None], crossing, command), steps * np.select(
            [is_flat, is_crossing], [1, 0.5], 0.12
        )

    def veered(self, state: RobotState, veer: Array, command: Array) -> Array:
        """The angle by which a robot has lately turned more than it was told to, one step later."""
        seconds = self._body.robot.step_seconds
        return np.asarray(
            veer * (1 - seconds / _VEER_SECONDS) + (state.base_angular_velocity[:, 2] - command[:, 2]) * seconds
        )

    def terms(self, state: RobotState, veer: Array) -> Mapping[str, Array]:
        forces = np.square(state.contact_forces.T / self._body.weight)
        level, upward = forces[0] + forces[1], forces[2]
        feet, others = self._body.feet, self._others
        return {
            "veer": -np.minimum(np.abs(veer), 0.5),
            "collision": -np.minimum(10 * np.sqrt(level[others] + upward[others]), 1).sum(axis=0),
            "stumble": -np.minimum(10 * np.sqrt(np.maximum(level[feet] - 2 * upward[feet], 0)), 1).sum(axis=0),
        }

    def truth(self, state: RobotState, feet: Array) -> tuple[Array, ...]:
        lie, gradient = _survey(self, state)
        clearances = feet[..., 2] - state.ground_at(feet[..., 0], feet[..., 1])
        known = self._within_reach(clearances), gradient, np.column_stack(lie[1:])
        if self._unseen is None:
            return known
        return *known, (state.scan(self._unseen.pattern) - self._body.height).clip(
            -self._unseen.limit, self._unseen.limit
        )

    def survey(self, state: RobotState) -> tuple[Lie, Array]:
        """With the plane's gradient, ahead and to the left."""
        body, (x, y) = self._body, self._patch.T[..., None]
        heights = self._within_reach(body.height - state.scan(self._patch).T.copy())
        ahead, left = (_total(heights * each) / float(np.square(each).sum()) for each in (x, y))
        unevenness = np.minimum(np.ptp(heights, axis=0) / (_UNEVEN * body.length), 1)
        # The base stays level from side to side. It pitches with the slope, but less downhill, where it may topple.
        down_x, down_y, _ = state.down.T
        sine = ahead / np.sqrt(1 + ahead * ahead)
        pitch = down_x + np.maximum(0.8 * sine, 0.6 * sine)
        tilt = pitch * pitch * (1 - 0.6 * unevenness) + down_y * down_y
        lie = Lie(body.height - _total(heights) / len(heights), tilt, unevenness)
        return lie, np.column_stack([ahead, left])

    def _within_reach(self, heights: Array) -> Array:
        return np.asarray(heights * (np.abs(heights) < _REACH * self._body.length))


@lru_cache(maxsize=1)
def _survey(footing: RoughFooting, state: RobotState) -> tuple[Lie, Array]:
    """Several methods of a step ask for it."""
    return footing.survey(state)


def _total(rows: Array) -> Array:
    """`rows.sum(axis=0)`, which would add a lone world's in another order."""
    return np.asarray(sum(rows[1:], rows[0]))


def _scan_points(ahead: float, left: float, length: float) -> tuple[tuple[float, float], ...]:
    """Close together on the two lines that the feet follow, to find edges, and sparse between and beside them."""
    first, last = -ahead - 0.55 * length, ahead + 1.45 * length
    close = product(np.linspace(first, last, 17), (-left, left))
    sparse = product(np.linspace(first, last, 5), (-left - 0.75 * length, 0, left + 0.75 * length))
    return tuple((round(float(x), 3), round(float(y), 3)) for x, y in (*close, *sparse))
