"""The rows of a state's rings, as files that are written once.

A piece has a fixed range of rows, and is written when that is full. Later rows are in the checkpoint itself. So a
checkpoint costs what was added since the last, and a piece that a killed run left behind is simply written again.
The checkpoint has a checksum of each piece's rows, which tells it from another run's piece of the same name.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rlspark.errors import InputError
from rlspark.learn.sac.ring import Ring
from rlspark.policy.parameters import Array

FOLDER = "replay"
_PIECE_BYTES, _LEAST_ROWS = 2**19, 256


def outline(ring: Ring) -> dict[str, object]:
    """What the checkpoint holds of a ring."""
    size = _piece_rows(ring)
    tail = ring.take(np.arange(max(ring.stop // size * size, ring.start), ring.stop))
    checksums = [ring.checksum(rows) for rows in pieces(ring, 0).values()]
    layout = {"capacity": ring.capacity, "storage": len(ring.storage), "stop": ring.stop, "piece": size}
    return layout | {"tail": tail, "checksums": np.array(checksums, np.uint32)}


def pieces(ring: Ring, number: int) -> dict[str, range]:
    """The file of each full piece that still has rows in the ring, with those rows."""
    return dict(_pieces(number, ring.start, ring.stop, _piece_rows(ring)))


def rebuild(stored: dict[str, Any], number: int, read: Callable[[str], Array]) -> Ring:
    """The ring of an outline. Raises `InputError` for a piece that is not the one that was written."""
    capacity, tail, checksums = stored["capacity"], stored["tail"], stored.get("checksums")  # format 2 has none
    ring = replace(Ring.empty(tail.dtype, capacity, stored["storage"] - capacity), stop=stored["stop"])
    for index, (file, rows) in enumerate(_pieces(number, ring.start, ring.stop, stored["piece"])):
        try:
            found = read(file)[-len(rows) :]
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise _unusable(file, f"is damaged ({error})") from error
        if (found.dtype, found.shape) != (tail.dtype, (len(rows),)):
            raise _unusable(file, "belongs to another run")
        replace(ring, stop=rows.start).appended(found)
        if checksums is not None and ring.checksum(rows) != checksums[index]:
            raise _unusable(file, "belongs to another run")
    return replace(ring, stop=ring.stop - len(tail)).appended(tail)


def _unusable(file: str, why: str) -> InputError:
    return InputError(
        f"The run folder's {file} {why}. Restore that file, or start a new folder from this run's policy with "
        "--init-from (init_from=)."
    )


def _pieces(number: int, start: int, stop: int, size: int) -> Iterator[tuple[str, range]]:
    for end in range(start // size * size + size, stop + 1, size):
        yield f"{FOLDER}/{number}-{end:012}.npz", range(max(end - size, start), end)


def _piece_rows(ring: Ring) -> int:
    return max(_PIECE_BYTES // ring.storage.itemsize, _LEAST_ROWS)
