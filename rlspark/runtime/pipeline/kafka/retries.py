"""Retries with backoff: at the start until `bootstrap_timeout_ms`, and in mid-run until `delivery_timeout_ms`."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from math import inf
from typing import TypeVar

from rlspark.errors import PipelineError
from rlspark.runtime.pipeline.kafka.client import Client
from rlspark.runtime.pipeline.kafka.cluster import Cluster
from rlspark.runtime.pipeline.kafka.connection import BrokerError, FatalError, RetriableError

T = TypeVar("T")

_FIRST_BACKOFF_SECONDS = 0.02
_LONGEST_BACKOFF_SECONDS = 1.0


def backoff(retry: int) -> float:
    """Seconds to wait: exponential, with jitter so that nodes do not reconnect all at once."""
    longest = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(retry, 16), _LONGEST_BACKOFF_SECONDS)
    # The global generator belongs to the user's program, which may have seeded it.
    return random.SystemRandom().uniform(longest / 2, longest)


def bootstrap(cluster: Cluster, action: Callable[[Client], T]) -> T:
    """Repeats `action` until it succeeds, meets a fatal error, or `bootstrap_timeout_ms` has passed."""
    where, limit = cluster.settings.where, cluster.settings.config()["bootstrap_timeout_ms"] / 1000
    deadline, retries = time.monotonic() + limit, count()
    # A server that stays silent must leave time for the others.
    with closing(Client(cluster, limit / min(len(cluster.servers), 3))) as client:
        while True:
            try:
                return action(client)
            except FatalError as error:
                raise PipelineError(f"Cannot use Kafka at {where}: {error}") from None
            except RetriableError as error:
                if (left := deadline - time.monotonic()) < 0.1:
                    raise PipelineError(
                        f"Cannot use Kafka at {where} after {limit:g} s (bootstrap_timeout_ms): {error}"
                    ) from None
            client.forget_leaders()
            client.timeout = min(client.timeout, max(left, 1))
            time.sleep(min(backoff(next(retries)), left))


class _StoppedError(Exception):
    """Unwinds a `ClientThread` when its end closes."""


class ClientThread:
    """A thread with connections of its own, so that it never waits behind another producer or consumer."""

    def __init__(self, cluster: Cluster, on_failure: Callable[[str], None]) -> None:
        self.client = Client(cluster, cluster.request_timeout)
        self._where = cluster.settings.where
        self._limit = cluster.settings.config()["delivery_timeout_ms"] / 1000
        self._on_failure = on_failure
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, name: str, work: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._run, args=(work,), name=f"rlspark-kafka-{name}", daemon=True)
        self._thread.start()

    def retry(self, request: Callable[[], T]) -> T:
        """Repeats a request until it succeeds, or has been failing for `delivery_timeout_ms`."""
        retries, deadline = count(), inf
        while not self._stopped.is_set():
            try:
                return request()
            except BrokerError as error:
                # Fatal errors are retried too: a broker that is starting may not know its users yet.
                now = time.monotonic()
                # The time counts from the first failure, so a driver that was suspended starts with all of it.
                deadline = min(deadline, now + self._limit)
                if now >= deadline:
                    raise PipelineError(
                        f"Kafka at {self._where} has been out of service for {self._limit:g} s "
                        f"(delivery_timeout_ms): {error}"
                    ) from None
            self.client.forget_leaders()
            self._stopped.wait(min(backoff(next(retries)), deadline - now))
        raise _StoppedError

    def stop(self) -> None:
        self._stopped.set()
        self.client.interrupt()

    def join(self, deadline: float) -> None:
        if self._thread:
            self._thread.join(max(0, deadline - time.monotonic()))

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except _StoppedError:
            pass
        except PipelineError as error:
            self._on_failure(str(error))
        except Exception as error:
            self._on_failure(f"The connection to Kafka at {self._where} failed: {type(error).__name__}: {error}")
        finally:
            self.client.close()
