"""Dense networks that act through the compiler. A row's outputs are the same bits in any batch and on any CPU."""

import math
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from rlspark.policy.network import MLP, from_layers, to_layers
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array
from rlspark.sim.compiler import Buffer, Kernel, Memory, Scalar, Vector, loop, native_width, scratch
from rlspark.sim.compiler.arrays import graph
from rlspark.sim.compiler.arrays.fusion import schedule
from rlspark.sim.compiler.arrays.graph import ROWS, Floats, Matrix
from rlspark.sim.compiler.arrays.lanes import compute_in_lanes
from rlspark.sim.compiler.arrays.routine import Routine, Work
from rlspark.sim.compiler.arrays.traced import Traced, stored


class Architecture(NamedTuple):
    sizes: tuple[int, ...]
    """Of the inputs, and of each layer's outputs."""
    activation: str

    @classmethod
    def of(cls, network: MLP, parameters: Mapping[str, Array]) -> "Architecture":
        layers = to_layers(parameters)
        return cls((layers[0][0].shape[-2], *(biases.shape[-1] for _, biases in layers)), network.activation)

    def trace(self) -> tuple[Matrix, list[Matrix], Matrix]:
        """The raw rows; the shift, the scale, the clip and each layer's weights and biases; and the outputs."""
        inputs = self.sizes[0]
        rows = Traced(graph.record("gathered", (ROWS, inputs), detail="rows"), (ROWS, inputs))
        shift, scale, clip = stored((inputs,)), stored((inputs,)), stored(())
        layers = [(stored((before, after)), stored((after,))) for before, after in pairwise(self.sizes)]
        xp = rows.__array_namespace__()
        normalised = xp.maximum(xp.minimum((rows - shift) * scale, clip), -clip)
        # A network's annotations name NumPy's arrays, and it takes those of any namespace.
        parameters = from_layers(cast(list[tuple[Array, Array]], layers))
        network = MLP(self.sizes[1:-1], self.activation)
        outputs, _ = network.apply(parameters, cast(Array, normalised), np.zeros((1, 0)))
        given = [shift, scale, clip, *(array for layer in layers for array in layer)]
        return rows.matrix, [array.matrix for array in given], cast(Traced, outputs).matrix


class CompiledForward:
    """An `MLP` with one set of parameters, behind a normaliser if there is one. One thread at a time may call it."""

    def __init__(
        self, network: MLP, parameters: Mapping[str, Array], normaliser: Normaliser | None = None, width: int = 0
    ) -> None:
        architecture = Architecture.of(network, parameters)
        self._inputs, *_, self._outputs = architecture.sizes
        self._routine, given = _compile_shared(architecture, width or native_width())
        self._workspace, self._order = self._routine.workspace(), np.zeros(0, np.int32)
        for matrix, values in zip(given, (*_statistics(normaliser), *_layers(parameters)), strict=True):
            self._routine.view(self._workspace, matrix)[...] = values

    def __call__(self, rows: Array) -> Floats:
        """The outputs, [rows, outputs], for flat observations."""
        if rows.shape[1:] != (self._inputs,):
            raise ValueError(f"The network takes rows of {self._inputs} numbers, not an array of shape {rows.shape}.")
        count, chunk = len(rows), self._routine.chunk
        chunks = math.ceil(count / chunk)
        if count and (not len(self._order) or self._order[-1] != count - 1):
            self._order = np.minimum(np.arange(chunks * chunk, dtype=np.int32), count - 1)
        outputs = np.empty((chunks, self._outputs, chunk), np.float32)
        arrays: dict[str, Array] = {"order": self._order, "outputs": outputs}
        arrays["rows"] = np.ascontiguousarray(rows, np.float32)
        self._routine.run(self._workspace, 1, [Work(1, chunks, arrays)])
        return np.ascontiguousarray(outputs.swapaxes(1, 2).reshape(-1, self._outputs)[:count])


class LaneNetwork:
    """Part of a kernel: an `MLP` behind a normaliser, with other parameters in each lane."""

    def __init__(self, architecture: Architecture, buffer: Buffer) -> None:
        with graph.recording():
            self._inputs, given, self._outputs = architecture.trace()
        self.key = repr((architecture, [task.formula for task in schedule([self._outputs])])).encode()
        """For the kernel's key, since the network's source is not part of `rlspark.sim`."""
        self._memories = {matrix: buffer.reserve(1, math.prod(matrix.shape)) for matrix in given}
        self.statistics = [self._memories[matrix] for matrix in given[:3]]
        """The normaliser's shift, scale and clip."""
        self.layers = [self._memories[matrix] for matrix in given[3:]]
        """The weights and the biases of each layer in turn."""

    def __call__(self, observation: Vector) -> list[Scalar]:
        inputs = scratch(1, len(observation))
        for row, x in enumerate(observation):
            inputs[row, 0] = x
        outputs = self.of_memory(inputs)
        return [outputs[row, 0] for row in range(outputs.rows)]

    def of_memory(self, inputs: Memory) -> Memory:
        """Both have a row for each number, so the code does not grow with the observation."""
        return compute_in_lanes(self._outputs, self._memories | {self._inputs: inputs})


class CompiledForwardEach:
    """An `MLP` with parameters for each world, stacked as [worlds, ...]. One thread at a time may call it."""

    def __init__(
        self, network: MLP, parameters: Mapping[str, Array], normaliser: Normaliser | None = None, width: int = 0
    ) -> None:
        self._width, worlds = width or native_width(), np.arange(len(parameters["weights_0"]))
        architecture = Architecture.of(network, parameters)
        self._kernel, buffer, self._network, self._inputs, self._outputs = _compile_each(architecture, self._width)
        self._lanes = buffer.zeros(math.ceil(len(worlds) / self._width), self._width)
        self._blocks, self._places = np.divmod(worlds, self._width)
        for memory, values in zip(self._network.statistics, _statistics(normaliser), strict=True):
            self._lanes[:, memory.span] = np.reshape(values, (-1, 1))
        self.assign(worlds, parameters)

    def assign(self, worlds: Array, parameters: Mapping[str, Array]) -> None:
        """Gives these worlds other parameters, one set each."""
        for memory, values in zip(self._network.layers, _layers(parameters), strict=True):
            flat = values.reshape(len(worlds), memory.rows)
            self._lanes[self._blocks[worlds], memory.span, self._places[worlds]] = flat

    def __call__(self, rows: Array) -> Floats:
        """The outputs, [worlds, outputs], for a flat observation of each world."""
        self._lanes[self._blocks, self._inputs.span, self._places] = rows
        self._kernel(len(self._lanes), self._lanes.ctypes.data)
        return self._lanes[self._blocks, self._outputs.span, self._places]


@cache
def _compile_shared(architecture: Architecture, width: int) -> tuple[Routine, list[Matrix]]:
    with graph.recording() as recorded:
        _, given, outputs = architecture.trace()
        target = graph.record("streamed", outputs.shape, detail="outputs")
        # Two vectors of rows keep the multipliers busy, and waste little on a few worlds.
        return Routine(recorded, [{target: outputs}], max(2 * width, 16), width), given


@cache
def _compile_each(architecture: Architecture, width: int) -> tuple[Kernel, Buffer, LaneNetwork, Memory, Memory]:
    buffer = Buffer()
    network = LaneNetwork(architecture, buffer)
    inputs, outputs = buffer.reserve(1, architecture.sizes[0]), buffer.reserve(1, architecture.sizes[-1])

    def trace() -> None:
        results = network.of_memory(inputs)
        with loop(outputs.rows) as row:
            outputs[row, 0] = results[row, 0]

    return Kernel(trace, [buffer], width, network.key), buffer, network, inputs, outputs


def _statistics(normaliser: Normaliser | None) -> tuple[ArrayLike, ArrayLike, float]:
    return (normaliser.shift, normaliser.scale, normaliser.clip) if normaliser else (0.0, 1.0, math.inf)


def _layers(parameters: Mapping[str, Array]) -> list[Array]:
    return [array for layer in to_layers(parameters) for array in layer]
