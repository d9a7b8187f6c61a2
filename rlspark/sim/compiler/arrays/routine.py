"""Compiles passes over batches into one kernel, and runs it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlspark.sim.compiler.arrays.graph import Floats, Graph, Matrix
from rlspark.sim.compiler.arrays.plan import WORKSPACE, Call, Pass, Plan
from rlspark.sim.compiler.control import loop
from rlspark.sim.compiler.kernel import Kernel
from rlspark.sim.compiler.memory import Rows, aligned_zeros
from rlspark.sim.compiler.pointers import Pointer, Words, call, denormals_flushed
from rlspark.sim.compiler.values import Index


class Work(NamedTuple):
    """What one pass is to do in each round. The arrays are C-contiguous, and their bounds are the caller's to check."""

    steps: int
    chunks: int
    arrays: Mapping[str, Floats | NDArray[np.int32]]


class Routine:
    """In each of some rounds, it runs each pass for some steps. It must be made while `graph` is being recorded.

    It holds nothing that a run changes, so threads can share it, each with a workspace of its own.
    """

    def __init__(self, graph: Graph, passes: Sequence[Pass], chunk: int, width: int) -> None:
        stored = [matrix for matrix in graph.known.values() if matrix.operation == "stored"]
        self.chunk, self._width = chunk, width
        self._plan, self._tables = Plan(passes, stored, chunk), graph.tables
        self.arrays = [
            sorted({place.array for calls in stages for each in calls for place in each.places} - {WORKSPACE})
            for stages in self._plan.calls
        ]
        """For each pass, the names of the arrays that it needs."""
        self._layouts = {matrix: self._plan.layout(matrix) for matrix in stored}
        self._argument = Rows()
        self._kernel = Kernel(self._trace, [self._argument], width, repr(self._plan.calls).encode())

    def workspace(self) -> Floats:
        workspace = aligned_zeros(self._plan.size)
        for matrix, values in self._tables.items():
            self.view(workspace, matrix)[...] = values
        return workspace

    def view(self, workspace: Floats, matrix: Matrix) -> Floats:
        """Where a "stored" matrix lies."""
        return np.ndarray(matrix.shape, np.float32, workspace, *self._layouts[matrix])

    def run(self, workspace: Floats, rounds: int, work: Sequence[Work]) -> None:
        """Runs without the GIL."""
        words = [workspace.ctypes.data, rounds]
        for (steps, chunks, arrays), names in zip(work, self.arrays, strict=True):
            words += [steps, chunks, *(arrays[name].ctypes.data for name in names)]
        table = np.array(words, np.int64)
        self._kernel(1, table.ctypes.data)

    def _trace(self) -> None:
        words, first = Words(self._argument), 2
        with denormals_flushed(), loop(words.count(1)) as round_:
            for (before, each_chunk, after), names in zip(self._plan.calls, self.arrays, strict=True):
                steps, chunks = words.count(first), words.count(first + 1)
                slots = {WORKSPACE: 0} | {name: slot for slot, name in enumerate(names, first + 2)}
                with loop(steps) as step:
                    self._trace_calls(words, slots, before)
                    with loop(chunks) as chunk:
                        self._trace_calls(words, slots, each_chunk, (round_ * steps + step) * chunks + chunk)
                    self._trace_calls(words, slots, after)
                first += 2 + len(names)

    def _trace_calls(self, words: Words, slots: dict[str, int], calls: Sequence[Call], chunk: int | Index = 0) -> None:
        for each in calls:
            pointers: list[Pointer] = []
            for place in each.places:
                # Each address is loaded afresh, or LLVM would keep hundreds of them alive across the loops.
                pointer = words.pointer(slots[place.array]) + place.offset
                pointers.append(pointer + chunk * place.per_chunk if place.per_chunk else pointer)
            call(each.loop, self._width, *pointers)
