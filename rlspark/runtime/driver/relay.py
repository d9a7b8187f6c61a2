"""Runs users' callbacks and shows tasks' output, away from the controller's thread."""

import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future as StandardFuture
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from rlspark.runtime.futures import Future
from rlspark.runtime.pipeline.messages import Logged, Printed

_UNSHOWN_MESSAGES = 10_000
_CATCH_UP_SECONDS = 1.0

log = logging.getLogger("rlspark")


class Relay:
    def __init__(self) -> None:
        self._callbacks = ThreadPoolExecutor(1, "rlspark-callbacks")
        self._output = ThreadPoolExecutor(1, "rlspark-output")
        # Output is dropped, to bound memory, while the driver's own stdout is blocked.
        self._room = threading.Semaphore(_UNSHOWN_MESSAGES)
        self._last_shown: StandardFuture[None] | None = None

    def run_callback(self, callback: Callable[[Future], object], future: Future) -> None:
        try:
            self._callbacks.submit(_call, callback, future)
        except RuntimeError:  # the context or the interpreter is closing
            _call(callback, future)

    def show(self, message: Printed | Logged) -> None:
        if self._room.acquire(blocking=False):
            with suppress(RuntimeError):  # the interpreter is closing
                self._last_shown = self._output.submit(self._show, message)

    def catch_up(self) -> None:
        """Lets what tasks have printed appear before the caller goes on to use their results."""
        last = self._last_shown
        if last is not None and not last.done():
            wait([last], _CATCH_UP_SECONDS)

    def _show(self, message: Printed | Logged) -> None:
        self._room.release()
        if isinstance(message, Printed):
            print(message.text, end="", file=getattr(sys, message.stream), flush=True)
            return
        record = logging.makeLogRecord(message.record)
        logger = logging.getLogger(record.name)
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)

    def close(self) -> None:
        self.catch_up()
        self._output.shutdown(wait=False)
        self._callbacks.shutdown(wait=False)


def _call(callback: Callable[[Future], object], future: Future) -> None:
    try:
        callback(future)
    except Exception:
        log.exception("A future's callback raised")
