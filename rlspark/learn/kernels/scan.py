"""Traces the steps of the update loop, with their gradients and optimisers, and runs all rounds in one call."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Generic, TypeAlias, cast

import numpy as np

from rlspark.errors import InputError
from rlspark.learn.arrays import Figures
from rlspark.learn.kernels.trees import Structure, take_apart
from rlspark.learn.update import B, R, T, Turn
from rlspark.policy.parameters import Array
from rlspark.sim.compiler import native_width
from rlspark.sim.compiler.arrays import graph
from rlspark.sim.compiler.arrays.graph import ROWS, Floats, Matrix, Unsupported
from rlspark.sim.compiler.arrays.routine import Routine, Work
from rlspark.sim.compiler.arrays.traced import Operand, Traced, as_traced, matrix_shape, stored

log = logging.getLogger(__name__)

# The activations of so many rows stay in the cache between the forward and the backward pass.
_CHUNK = 64

Step: TypeAlias = Callable[..., tuple[T, Figures]]


def scan(turns: Sequence[Turn[T, B, R]], learned: T, rates: R, width: int = 0) -> tuple[T, Figures]:
    """What is learned after all rounds, and mean metrics. It raises `Unsupported` if a step cannot be compiled."""
    loaded = Loaded([(turn.step, turn.data) for turn in turns], learned, rates, width)
    work = [work_on(loaded.arrays(index, turn.data), turn.order) for index, turn in enumerate(turns)]
    (rounds,) = {len(turn.order) for turn in turns}
    loaded.run(rounds, work)
    metrics = {
        name: np.divide(total, rounds * each.steps, order="C")
        for totals, each in zip(loaded.totals, work, strict=True)
        for name, total in totals.items()
    }
    return loaded.learned(), metrics


class Loaded(Generic[T]):
    """A compiled loop with a workspace of its own, in which what is learned stays from one `run` to the next.

    Args:
        turns: Each step, and data like that which it will get.

    Attributes:
        state: What is learned, as float32 views of the workspace.
        totals: The same for each turn's sums of its metrics.
    """

    def __init__(
        self,
        turns: Sequence[tuple[Step[T], object]],
        learned: T,
        rates: object,
        width: int = 0,
    ) -> None:
        self._structure, leaves = take_apart(learned)
        rates_structure, rate_leaves = take_apart(rates)
        steps = tuple(step for step, _ in turns)
        batches = tuple(take_apart(data, skipped_axes=1)[0] for _, data in turns)
        loop = _compile(steps, batches, self._structure, rates_structure, width or native_width())
        if isinstance(loop, str):
            raise Unsupported(loop)
        self._routine, self._workspace = loop.routine, loop.routine.workspace()
        for array, leaf in zip(loop.state + loop.rates, leaves + rate_leaves, strict=True):
            self._view(array)[...] = np.asarray(leaf)
        self._leaves = [(self._view(array), _type_of(leaf)) for array, leaf in zip(loop.state, leaves, strict=True)]
        self.state = cast(T, self._structure.filled(view for view, _ in self._leaves))
        self.totals = [{name: self._view(total) for name, total in totals.items()} for totals in loop.totals]

    def arrays(self, turn: int, data: object) -> dict[str, Floats]:
        """Those of a batch that the turn reads."""
        _, leaves = take_apart(data, skipped_axes=1)
        needed = filter(str.isdigit, self._routine.arrays[turn])
        return {name: np.ascontiguousarray(leaves[int(name)], np.float32) for name in needed}

    def run(self, rounds: int, work: Sequence[Work]) -> None:
        self._routine.run(self._workspace, rounds, work)

    def learned(self) -> T:
        return cast(T, self._structure.filled(np.array(view, dtype, order="C") for view, dtype in self._leaves))

    def _view(self, array: Traced) -> Floats:
        return self._routine.view(self._workspace, array.matrix).reshape(array.shape, copy=False)


class _Loop:
    """A compiled loop, and where it keeps the state, the rates, and each turn's sums of its metrics."""

    def __init__(
        self,
        steps: Sequence[Step[object]],
        batches: Sequence[Structure],
        state: Structure,
        rates: Structure,
        width: int,
    ) -> None:
        self._state_structure, self._rates_structure = state, rates
        self.totals: list[dict[str, Traced]] = []
        with graph.recording() as recorded:
            try:
                self.state = [stored(shape) for shape in state.shapes()]
                self.rates = [stored(shape) for shape in rates.shapes()]
                passes = [self._trace(step, batch) for step, batch in zip(steps, batches, strict=True)]
            except InputError:
                raise
            except (TypeError, ValueError, AttributeError) as error:
                # These come from NumPy's or JAX's own functions. If the step is at fault, JAX will raise its error.
                raise Unsupported(f"something that gives {error!r}") from error
            self.routine = Routine(recorded, passes, _CHUNK, width)

    def _trace(self, step: Step[object], batch: Structure) -> dict[Matrix, Matrix]:
        shapes = [(ROWS, *shape) for shape in batch.shapes()]
        rows = [
            Traced(graph.record("gathered", matrix_shape(shape), detail=str(number)), shape)
            for number, shape in enumerate(shapes)
        ]
        before, rates = self._state_structure.filled(self.state), self._rates_structure.filled(self.rates)
        after, metrics = step(before, batch.filled(rows), rates)
        structure, leaves = take_apart(after)
        if structure != self._state_structure or any(ROWS in np.shape(value) for value in metrics.values()):
            raise Unsupported("a step that changes the shape of the state, or gives a metric for each row")
        totals = {name: stored(np.shape(value)) for name, value in metrics.items()}
        self.totals.append(totals)
        assigned = {
            old.matrix: as_traced(cast(Operand, new)).matrix for old, new in zip(self.state, leaves, strict=True)
        }
        return assigned | {total.matrix: (total + metrics[name]).matrix for name, total in totals.items()}


@lru_cache(maxsize=64)
def _compile(
    steps: tuple[Step[object], ...],
    batches: tuple[Structure, ...],
    state: Structure,
    rates: Structure,
    width: int,
) -> _Loop | str:
    """The loop, or why there is none."""
    try:
        return _Loop(steps, batches, state, rates, width)
    except (Unsupported, RecursionError) as error:
        cause = str(error).replace(str(ROWS), "rows")
        log.warning("This update runs on JAX, more slowly, since rlspark's compiler does not take %s.", cause)
        return cause


def work_on(data: dict[str, Floats], order: Array) -> Work:
    rounds, steps, size = order.shape
    chunks = math.ceil(size / _CHUNK)
    if data and order.size and not 0 <= order.min() <= order.max() < min(map(len, data.values())):
        raise IndexError(f"The minibatches name rows from {order.min()} to {order.max()}, outside the batch.")
    # The last chunk is filled up with a row that has no share in the mean.
    padded = np.empty((rounds, steps, chunks * _CHUNK), np.int32)
    padded[..., :size], padded[..., size:] = order, order[..., -1:]
    shares = np.zeros(padded.shape, np.float32)
    shares[..., :size] = 1 / max(size, 1)
    return Work(steps, chunks, {**data, "order": padded, "shares": shares})


def _type_of(leaf: object) -> np.dtype[np.generic]:
    """A count is held in float32 meanwhile, so it stops at 2**24."""
    dtype = np.asarray(leaf).dtype
    return np.dtype(np.float32) if dtype.kind == "f" else dtype
