"""How a loss term runs a network on a minibatch. Only a CNN or a network with memory loads JAX here."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlspark.policy.network import CNN, MLP, Inputs, Network, convolve, leaves
from rlspark.policy.parameters import Array, Parameters

_CHUNK_IMAGES = 8


class History(NamedTuple):
    """For each step: the policy's memory before it, and whether the episode ended with it."""

    memories: Array
    ended: Array


@dataclass(frozen=True)
class Forward:
    """A network's outputs, [rows, outputs]. With a history, each `sequence` rows are steps of one world in turn."""

    network: Network
    sequence: int = 1

    def __call__(self, parameters: Parameters, inputs: Inputs, history: History | None = None) -> Array:
        if history is not None:
            return self._unrolled(parameters, inputs, history)
        memory = np.zeros((next(leaves(inputs)).shape[0], 0), np.float32)
        if type(self.network) is CNN:
            return MLP.apply(self.network, parameters, _convolved(parameters, inputs), memory)[0]
        return self.network.apply(parameters, inputs, memory)[0]

    def _unrolled(self, parameters: Parameters, inputs: Inputs, history: History) -> Array:
        import jax

        def by_time(array: Array) -> Array:
            return array.reshape(-1, self.sequence, *array.shape[1:]).swapaxes(0, 1)

        def step(memory: Array, now: tuple[Inputs, Array]) -> tuple[Array, Array]:
            observations, ended = now
            outputs, memory = self.network.apply(parameters, observations, memory)
            xp = memory.__array_namespace__()
            return xp.where(ended[:, None], self.network.initial_memory(), memory), outputs

        first_memory = history.memories[:: self.sequence]
        _, outputs = jax.lax.scan(step, first_memory, jax.tree.map(by_time, (inputs, history.ended)))
        return outputs.swapaxes(0, 1).reshape(-1, outputs.shape[-1])


def _convolved(parameters: Parameters, inputs: Inputs) -> Array:
    """A few images fit the CPU's cache, where computing them again for the gradient costs less than keeping them."""
    import jax

    one_row = jax.checkpoint(lambda row: convolve(parameters, row, 0))
    features: Array = jax.lax.map(one_row, inputs, batch_size=_CHUNK_IMAGES)
    return features
