"""`Viewer`: a page that is being served, and the thread that plays in it."""

import atexit
import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Protocol, Self, TypeAlias

from rlspark.errors import RLSparkError

log = logging.getLogger(__name__)

Inbox: TypeAlias = queue.SimpleQueue[Callable[[], object]]
"""What other threads want done. Only the viewer's own thread touches the simulator."""

_LEAST_WAIT_SECONDS, _MOST_WAIT_SECONDS = 0.002, 0.1
_CLOSE_SECONDS = 10


class Page(Protocol):
    def advance(self, now: float) -> float:
        """Plays and draws what is due, and returns the time at which more is."""

    def show_error(self, error: Exception) -> None: ...


class Viewer:
    """It serves its page at `url` until `close()`, or until the end of a `with` block."""

    def __init__(self, url: str, page: Page, inbox: Inbox, resources: ExitStack) -> None:
        self.url = url
        self._page, self._inbox, self._resources = page, inbox, resources
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rlspark-play", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def wait(self) -> None:
        """Blocks until another thread closes the viewer. Ctrl-C closes it too, and raises as usual."""
        with self:
            while not self._closing.wait(_MOST_WAIT_SECONDS):
                if not self._thread.is_alive():
                    raise RLSparkError("The viewer has stopped, because the environment's code called sys.exit.")

    def close(self) -> None:
        atexit.unregister(self.close)
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS)
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}{', closed' if self._closing.is_set() else ''}>"

    def _run(self) -> None:
        due = 0.0
        while not self._closing.is_set():
            try:
                self._take_requests(min(max(due - time.monotonic(), _LEAST_WAIT_SECONDS), _MOST_WAIT_SECONDS))
                due = self._page.advance(time.monotonic())
            except Exception as error:  # Most often it is the task's, and the scene shows how it came about.
                log.exception("The viewer has paused after an error.")
                self._page.show_error(error)

    def _take_requests(self, wait: float) -> None:
        with suppress(queue.Empty):
            self._inbox.get(timeout=wait)()
            for _ in range(self._inbox.qsize()):
                self._inbox.get()()
