"""Lanes: threads that each write or read over a connection of their own, so that none waits behind another."""

import threading
import time
from collections.abc import Callable
from math import inf
from typing import TypeVar

from rlspark.core.errors import PipelineError
from rlspark.pipeline.kafka.client import Client
from rlspark.pipeline.kafka.connection import Refusal, Trouble
from rlspark.pipeline.kafka.settings import Kafka
from rlspark.pipeline.kafka.topics import Topics

T = TypeVar("T")

_LONGEST_PAUSE = 0.2


class Stopped(Exception):
    """Unwinds a lane's thread when its end closes."""


def within_start_time(settings: Kafka, topics: Topics, action: Callable[[Client], T]) -> T:
    """Repeats `action` until it succeeds, is refused, or `bootstrap_timeout_ms` has passed."""
    limit = settings.config()["bootstrap_timeout_ms"] / 1000
    deadline = time.monotonic() + limit
    # A server that stays silent must leave time for the others.
    client = Client(settings, topics.names(), limit / min(len(settings.servers), 3))
    while True:
        try:
            return action(client)
        except Refusal as refusal:
            raise PipelineError(f"Cannot use Kafka at {settings.where}: {refusal}") from None
        except Trouble as trouble:
            if (left := deadline - time.monotonic()) < 0.1:
                raise PipelineError(
                    f"Cannot use Kafka at {settings.where} after {limit:g} s (bootstrap_timeout_ms): {trouble}"
                ) from None
            client.timeout = min(client.timeout, max(left, 1))
        finally:
            client.reset()
        time.sleep(0.05)


class Lane:
    """A thread with a client. It outlasts an outage of up to `delivery_timeout_ms`, and reports a longer one."""

    def __init__(self, settings: Kafka, topics: Topics, fail: Callable[[str], None]) -> None:
        config = settings.config()
        self._where = settings.where
        self._limit = config["delivery_timeout_ms"] / 1000
        self._fail = fail
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        self.client = Client(settings, topics.names(), min(config["request_timeout_ms"] / 1000, self._limit / 2))
        self.is_failing = False
        self.due_at = inf
        """When the request in progress should have been answered."""

    def start(self, name: str, work: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._run, args=(work,), name=f"rlspark-kafka-{name}", daemon=True)
        self._thread.start()

    def persist(self, request: Callable[[], T], wait: float = 0) -> T:
        """Repeats a request, which the broker may hold for `wait` seconds, until it succeeds."""
        failures, failing_since = 0, inf
        try:
            while not self._stopped.is_set():
                self.due_at = time.monotonic() + wait
                try:
                    return request()
                except Trouble as trouble:
                    # Even a refusal gets its time here: a broker that is starting may not know its users yet.
                    self.client.reset()
                    now = time.monotonic()
                    # The time counts from the first failure, so a driver that was suspended starts with all of it.
                    failing_since = min(failing_since, now)
                    if now - failing_since >= self._limit:
                        raise PipelineError(
                            f"Kafka at {self._where} has been out of service for {self._limit:g} s "
                            f"(delivery_timeout_ms): {trouble}"
                        ) from None
                self.is_failing = True
                self._stopped.wait(min(0.01 * failures, _LONGEST_PAUSE))
                failures += 1
            raise Stopped
        finally:
            self.is_failing, self.due_at = False, inf

    def stop(self) -> None:
        self._stopped.set()
        self.client.interrupt()

    def join(self, deadline: float) -> None:
        if self._thread:
            self._thread.join(max(0, deadline - time.monotonic()))

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Stopped:
            pass
        except PipelineError as error:
            self._fail(str(error))
        except Exception as error:
            self._fail(f"The connection to Kafka at {self._where} failed: {type(error).__name__}: {error}")
        finally:
            self.client.reset()
