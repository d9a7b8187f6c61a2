"""The part of a `Randomisation` that acts during an episode: pushes, and commands that arrive late."""

import math

import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.robots.worlds import RobotWorlds
from rlspark.sim.simulation import Array, Lag
from rlspark.tasks.randomness import Random, Randomisation, Stream

# A reset's options may ask any task for a delay of so many steps, since the room for it is set aside at the start.
_SPARE_DELAY_STEPS = 5
_FORESIGHT_SECONDS = 0.7


def nearness(seconds: Array) -> Array:
    """1 for what happens now, and less for what is further off, about as a return discounts it.

    A sudden change of luck is noise in the advantages of the steps before it, unless the critic sees it coming.
    """
    return np.asarray(np.exp(np.abs(seconds, dtype=np.float32) * (-1 / _FORESIGHT_SECONDS)))


class Pushes:
    """Each episode has its first push at a time of its own, so that the shortest episodes meet some too."""

    def __init__(self, robot: Robot, max_episode_steps: int, seeds: Array) -> None:
        self._step_seconds, self._max_steps, self._seeds = robot.step_seconds, max_episode_steps, seeds
        self._sizes, self._velocities = np.zeros(len(seeds), np.float32), np.zeros((len(seeds), 3), np.float32)
        self._periods, self._next_steps = np.zeros(len(seeds), np.int64), np.zeros(len(seeds), np.int64)
        self.arrays: list[Array] = [self._sizes, self._velocities, self._periods, self._next_steps]

    def start(self, rows: Array, randomisation: Randomisation, random: Random) -> None:
        period = max(round(randomisation.push_seconds / self._step_seconds), 1)
        self._sizes[rows], self._periods[rows] = randomisation.push, period
        if not randomisation.push:
            self._next_steps[rows], self._velocities[rows] = 0, 0
            return
        shares = random.select(Stream.FIRST_PUSH).uniform()
        self._plan(rows, 1 + (shares * np.float64(min(period, self._max_steps))).astype(np.int64))

    def apply(self, worlds: RobotWorlds, steps: Array) -> None:
        if len(due := np.flatnonzero(steps == self._next_steps)):
            worlds.push(self._velocities[due], due)
            self._plan(due, steps[due] + self._periods[due])

    def coming(self, rows: Array | slice, steps: Array, state: RobotState) -> Array:
        """For the critic: the next push along the base's x and y, and its size, all times its `nearness`."""
        push = state.in_base_frame(self._velocities[rows])
        push[:, 2] = np.sqrt(push[:, 0] ** 2 + push[:, 1] ** 2)
        return np.asarray(push * nearness((self._next_steps[rows] - steps) * self._step_seconds)[:, None])

    def _plan(self, rows: Array, steps: Array) -> None:
        most = self._sizes[rows, None]
        self._next_steps[rows] = steps
        self._velocities[rows, :2] = Random(self._seeds[rows], steps).uniform(-most, most, 2)


class Latency:
    """Keeps each world's latest commands. Until an episode's first arrives, the motors have their start controls."""

    def __init__(self, robot: Robot, randomisation: Randomisation, worlds: int) -> None:
        self._robot, self._rows = robot, np.arange(worlds)
        self._most_steps = max(math.ceil(randomisation.delay[1] / robot.step_seconds), _SPARE_DELAY_STEPS)
        self._substeps = np.zeros(worlds, np.int64)
        self._ring = np.zeros((worlds, self._most_steps + 2, len(robot.actuator_names)), np.float32)
        self.arrays: list[Array] = [self._substeps, self._ring]

    def start(self, rows: Array, randomisation: Randomisation, random: Random) -> None:
        robot = self._robot
        least, most = (round(seconds / robot.step_seconds * robot.substeps) for seconds in randomisation.delay)
        if most > self._most_steps * robot.substeps:
            raise InputError(
                f"A reset's options ask for a delay of {randomisation.delay[1]} s, and the task has room for "
                f"{self._most_steps * robot.step_seconds:.3g} s. Give its Randomisation a delay that long."
            )
        extra = random.select(Stream.DELAY).uniform() * np.float64(most - least + 1) if most > least else 0
        self._substeps[rows], self._ring[rows] = least + np.floor(extra), robot.start_controls

    def hold(self, rows: Array, commands: Array) -> None:
        """Gives episodes that have just started other commands than the start controls."""
        self._ring[rows] = commands[:, None, : self._ring.shape[2]]

    def arrived(self, commands: Array, steps: Array) -> tuple[Array, Lag | None]:
        """What `worlds.step` takes, now that these commands have been sent."""
        if not self._substeps.any():
            return commands, None
        slots = self._ring.shape[1]
        ring, firsts = self._ring.reshape(-1, commands.shape[1]), self._rows * slots
        # A world with no delay needs no ring, and must come out as it would in a batch of its own.
        is_late = self._substeps > 0
        ring[(firsts + steps % slots)[is_late]] = commands[is_late]
        whole_steps, substeps = np.divmod(self._substeps, self._robot.substeps)
        latest, earlier = (ring.take(firsts + (steps - whole_steps - back) % slots, axis=0) for back in (0, 1))
        return np.where(is_late[:, None], latest, commands), Lag(earlier, substeps)
