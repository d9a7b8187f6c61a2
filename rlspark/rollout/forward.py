"""A policy's network as training runs it: through the compiler if it is dense, and else in NumPy.

The compiler gives a world the same bits in any batch and on any CPU.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from rlspark.policy.network import MLP
from rlspark.policy.parameters import Array, Parameters, shapes_of, unflatten
from rlspark.policy.policy import Policy
from rlspark.robots.engines import why_no_compiler

Forward: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""From the worlds' observations and memories, a row for each, to their outputs and next memories."""


def shared_forward(policy: Policy, block: int) -> Forward:
    """For worlds that all have the policy's own parameters, in whole blocks."""
    if not _compiles(policy):
        return partial(_in_blocks, policy, policy.parameters, block)
    from rlspark.sim.networks import CompiledForward

    assert isinstance(policy.network, MLP)
    network = CompiledForward(policy.network, policy.parameters, policy.normaliser)
    return lambda observations, memory: (network(policy.observations.encode(observations)), memory)


class ForwardEach:
    """For `worlds` worlds, each with one of the flat parameter `vectors`."""

    def __init__(self, policy: Policy, vectors: Array, worlds: int) -> None:
        self._policy, self._vectors = policy, vectors
        self._players = np.zeros(worlds, int)
        self._inputs = np.zeros((worlds, policy.observations.size), np.float32)
        self._network = None
        if _compiles(policy):
            from rlspark.sim.networks import CompiledForwardEach

            assert isinstance(policy.network, MLP)
            self._network = CompiledForwardEach(policy.network, self._parameters(self._players), policy.normaliser)

    def of(self, rows: Array, players: Array) -> Forward:
        """For the worlds `rows`, with the vectors `players`. It serves until the next call."""
        network = self._network
        if network is None:
            return partial(_in_blocks, self._policy, self._parameters(players), 1)
        is_new = self._players[rows] != players
        if is_new.any():
            network.assign(rows[is_new], self._parameters(players[is_new]))
            self._players[rows] = players

        def forward(observations: Array, memory: Array) -> tuple[Array, Array]:
            self._inputs[rows] = self._policy.observations.encode(observations)
            return network(self._inputs)[rows], memory

        return forward

    def _parameters(self, players: Array) -> Parameters:
        return unflatten(self._vectors[players], shapes_of(self._policy.parameters))


def _compiles(policy: Policy) -> bool:
    return type(policy.network) is MLP and not policy.observations.raw_images and not why_no_compiler()


def _in_blocks(
    policy: Policy, parameters: Parameters, block: int, observations: Array, memory: Array
) -> tuple[Array, Array]:
    """Each block goes through the network apart, so that no other changes its rounding."""
    size = len(observations)
    inputs = policy.inputs(observations.reshape(-1, block))
    outputs, memory = policy.network.apply(parameters, inputs, memory.reshape(size // block, block, -1))
    return outputs.reshape(size, -1), memory.reshape(size, -1)
