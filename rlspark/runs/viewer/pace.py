"""Keeps a simulation level with the clock. It reads no clock itself."""

import math

# A machine that is too slow plays in slow motion, and still answers the page this often.
_MOST_BACKLOG_SECONDS = 0.1
_MEASURE_SECONDS = 2.0


class Pace:
    """It is told the time, and answers with the number of steps to take.

    Attributes:
        speed: The seconds to simulate in each real second.
        achieved: Those that were lately simulated in one.
    """

    def __init__(self, step_seconds: float) -> None:
        self._step_seconds = step_seconds
        self.speed = 1.0
        self.rest()

    def rest(self) -> None:
        """Nothing is owed for the time until the next `steps_due`."""
        self._next_step: float | None = None
        self._measured_since, self._measured_steps = 0.0, 0
        self.achieved = self.speed

    def steps_due(self, now: float) -> int:
        """How many steps to take now."""
        if self._next_step is None:
            self._next_step = self._measured_since = now
        period = self._step_seconds / self.speed
        self._next_step = max(self._next_step, now - _MOST_BACKLOG_SECONDS)
        steps = max(math.floor((now - self._next_step) / period) + 1, 0)
        self._next_step += steps * period
        if steps and (elapsed := now - self._measured_since) >= _MEASURE_SECONDS:
            self.achieved = self._measured_steps * self._step_seconds / elapsed
            self._measured_since, self._measured_steps = now, 0
        self._measured_steps += steps
        return steps

    @property
    def next_step(self) -> float:
        """The time at which one is due."""
        return math.inf if self._next_step is None else self._next_step
