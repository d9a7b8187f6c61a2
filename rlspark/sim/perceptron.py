"""A multilayer perceptron with its own weights in each lane, as `rlspark.policy.network` computes it."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from rlspark.sim.compiler import Buffer, Memory, Scalar, Vector, loop, maximum, scratch, tanh, variable

ACTIVATIONS: dict[str, Callable[[Scalar], Scalar]] = {"relu": lambda x: maximum(x, 0.0), "tanh": tanh}

# Enough sums at once to keep the multipliers busy, and few enough to stay in 16 registers.
_SUMS_AT_ONCE = 8


class Perceptron:
    def __init__(self, sizes: Sequence[int], activation: str, buffer: Buffer) -> None:
        self.layers = [
            (buffer.reserve(outputs, inputs), buffer.reserve(outputs)) for inputs, outputs in pairwise(sizes)
        ]
        """The weights and the biases."""
        self._activate = ACTIVATIONS[activation]

    def __call__(self, inputs: Vector) -> list[Scalar]:
        units = scratch(1, len(inputs))
        for unit, x in enumerate(inputs):
            units[unit, 0] = x
        for layer in self.layers[:-1]:
            units = _affine(units, *layer)
            with loop(units.rows) as index:
                units[index, 0] = self._activate(units[index, 0])
        units = _affine(units, *self.layers[-1])
        return [units[unit, 0] for unit in range(units.rows)]


def _affine(inputs: Memory, weights: Memory, biases: Memory) -> Memory:
    outputs = scratch(1, weights.columns)
    for first in range(0, outputs.rows, _SUMS_AT_ONCE):
        units = range(outputs.rows)[first : first + _SUMS_AT_ONCE]
        sums = variable(*(biases[unit] for unit in units))
        with loop(inputs.rows) as row:
            x = inputs[row, 0]
            sums.store(total + x * weights[row, unit] for total, unit in zip(sums.load(), units, strict=True))
        for unit, total in zip(units, sums.load(), strict=True):
            outputs[unit, 0] = total
    return outputs
