"""Warm state that outlives a task in its compute process."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, MutableMapping
from typing import Any

WARM_ENTRIES = 16


class WarmCache(MutableMapping[Hashable, Any]):
    """A mapping that keeps its most recently used entries, and calls `close()` on those it evicts.

    Any entry may be gone by the next task. `pop` an entry while you change it and store it again afterwards, so that
    a task that fails leaves nothing half changed.
    """

    def __init__(self, capacity: int = WARM_ENTRIES) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, object] = OrderedDict()

    def __getitem__(self, key: Hashable) -> Any:
        self._entries.move_to_end(key)
        return self._entries[key]

    def __setitem__(self, key: Hashable, value: object) -> None:
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) > self._capacity:
            _, evicted = self._entries.popitem(last=False)
            if hasattr(evicted, "close"):
                evicted.close()

    def __delitem__(self, key: Hashable) -> None:
        del self._entries[key]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)
