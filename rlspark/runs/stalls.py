"""Reports an iteration that takes far longer than the others, and gives it up once `max_seconds` have passed."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, Self

from rlspark.errors import RLSparkError
from rlspark.runtime.awaiting import awaited
from rlspark.runtime.current import Tasks

log = logging.getLogger(__name__)

SHORTEST_STALL_SECONDS = 30.0
CHECK_SECONDS = 1.0
_FACTOR = 10
_ADVICE = 'If a step of the environment hangs, set step_timeout (--step-timeout), and on_env_error="reset" to go on.'


class StalledError(RLSparkError):
    """An iteration was given up."""


class Watchdog:
    """A thread that watches the iterations of the thread which entered it."""

    def __init__(self, rl: Tasks, max_seconds: float | None) -> None:
        self._rl, self._max_seconds = rl, math.inf if max_seconds is None else max_seconds
        self._started, self._longest = time.monotonic(), 0.0
        self._began = self._next_warning = math.inf
        self._awaited: list[list[Any]] = []
        self._gave_up, self._closed = False, threading.Event()

    def __enter__(self) -> Self:
        self._token = awaited.set(self._awaited)
        threading.Thread(target=self._watch, name="rlspark-watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        awaited.reset(self._token)

    @contextmanager
    def iteration(self) -> Iterator[None]:
        self._next_warning, self._began = max(SHORTEST_STALL_SECONDS, _FACTOR * self._longest), time.monotonic()
        try:
            yield
        except CancelledError:
            if not self._gave_up:
                raise
            raise StalledError(f"An iteration was given up, because max_seconds have passed. {_ADVICE}") from None
        finally:
            self._longest, self._began = max(self._longest, time.monotonic() - self._began), math.inf

    def _watch(self) -> None:
        while not self._closed.wait(CHECK_SECONDS):
            now = time.monotonic()
            if (waited := now - self._began) > self._next_warning:
                self._next_warning = 2 * waited
                log.warning("This iteration has not ended after %.0f s. %s", waited, _ADVICE)
            # With nothing to compare it to, a first iteration may just be slow.
            stalled = waited > max(SHORTEST_STALL_SECONDS, _FACTOR * (self._longest or self._max_seconds))
            if stalled and now - self._started > self._max_seconds:
                self._gave_up = True
                self._rl.cancel([future for futures in self._awaited for future in futures])
