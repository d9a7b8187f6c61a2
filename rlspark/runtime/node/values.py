"""A node's cache of parameters and recent results. It is pure: the time is an argument."""

from collections import OrderedDict
from collections.abc import Collection, Iterable

from rlspark.runtime.limits import MIB
from rlspark.runtime.pipeline.messages import KEPT_RESULT_BYTES

_RESULT_BUDGET = 64 * MIB
_WAIT_SECONDS = 10.0
_SLOWEST_BYTES_PER_SECOND = 5 * MIB


class ValueCache:
    def __init__(self) -> None:
        self._values: dict[int, bytes] = {}
        self._results: OrderedDict[int, int] = OrderedDict()
        self._result_bytes = 0
        self._expected: dict[int, tuple[float, float]] = {}
        """When to ask again for each value that is on its way, and the wait before that."""
        self._early: dict[int, tuple[float, bytes]] = {}
        """Shared values that arrived before their `Expect`. A replayed one never gets that, and expires here."""

    def __len__(self) -> int:
        return len(self._values)

    def store(self, key: int, data: bytes) -> None:
        self.free(key)
        self._values[key] = data

    def expect(self, key: int, size: int, now: float) -> None:
        _, wait = self._expected.get(key, (0.0, 0.0))
        wait = max(wait, _WAIT_SECONDS + size / _SLOWEST_BYTES_PER_SECOND)
        self.free(key)  # it may be the result of an attempt here that lost to one elsewhere
        if key in self._early:
            self._values[key] = self._early.pop(key)[1]
        else:
            self._expected[key] = (now + wait, wait)

    def receive_shared(self, key: int, data: bytes, now: float) -> None:
        if key in self._expected:
            self.store(key, data)
        elif key not in self._values:
            self._early[key] = (now + _WAIT_SECONDS, data)

    def keep_result(self, key: int, data: bytes) -> None:
        if len(data) < KEPT_RESULT_BYTES or key in self._values or key in self._expected:
            return
        self._values[key] = data
        self._results[key] = len(data)
        self._result_bytes += len(data)
        while self._result_bytes > _RESULT_BUDGET:
            self.free(next(iter(self._results)))

    def free(self, key: int) -> None:
        self._values.pop(key, None)
        self._expected.pop(key, None)
        self._result_bytes -= self._results.pop(key, 0)

    def keep_only(self, keys: Collection[int]) -> None:
        for key in self._values.keys() - keys:
            self.free(key)

    def gather(self, keys: Iterable[int]) -> dict[int, bytes] | None:
        """The values of `keys`, or None while one is missing."""
        try:
            return {key: self._values[key] for key in keys}
        except KeyError:
            return None

    def to_ask_for(self, keys: Iterable[int], now: float) -> list[int]:
        """Those of `keys` that are neither here nor on their way. From now on they count as on their way."""
        unknown = [key for key in keys if key not in self._values and key not in self._expected]
        self._expected.update(dict.fromkeys(unknown, (now + _WAIT_SECONDS, _WAIT_SECONDS)))
        return unknown

    def overdue(self, now: float) -> list[int]:
        """Values to ask for again. The wait doubles each time, since a large one may only be slow."""
        self._early = {key: entry for key, entry in self._early.items() if entry[0] > now}
        late = {key: wait for key, (due, wait) in self._expected.items() if due <= now}
        self._expected.update({key: (now + 2 * wait, 2 * wait) for key, wait in late.items()})
        return list(late)
