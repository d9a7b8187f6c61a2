"""Turns Ctrl-C and SIGTERM into exceptions that arrive only where a run can take them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self


class Terminated(SystemExit):
    """SIGTERM arrived. Left uncaught, it ends the program with the shell's status for that signal."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class StopSignals:
    """While it is open in the main thread, either signal raises at once, except within `held()`."""

    def __init__(self) -> None:
        self._previous: dict[int, Any] = {}
        self._holds = 0
        self._received: int | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        # A program's own SIGTERM handler still runs, after the checkpoint.
        if self._received == signal.SIGTERM and callable(own := self._previous[signal.SIGTERM]):
            own(signal.SIGTERM, None)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Delays a signal to the end of the block.

        It also raises again for an earlier one, because Python drops an exception that lands in a finaliser.
        """
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
        self._raise_if_due()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._received = number
        self._raise_if_due()

    def _raise_if_due(self) -> None:
        if self._received is not None and not self._holds:
            raise KeyboardInterrupt if self._received == signal.SIGINT else Terminated()
