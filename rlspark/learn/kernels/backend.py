"""The compiled loop as a `Backend`."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlspark.learn.arrays import Figures
from rlspark.learn.kernels.halves import KernelHalves
from rlspark.learn.kernels.scan import scan
from rlspark.learn.optimisers import Learner
from rlspark.learn.update import B, Backend, Halves, R, Scheduled, T, Turn, Update
from rlspark.policy.network import MLP, Inputs, Network, features
from rlspark.policy.parameters import Array, Parameters
from rlspark.sim.compiler.arrays.graph import Unsupported
from rlspark.sim.networks import CompiledForward


@dataclass(frozen=True)
class KernelBackend:
    """Gives the same bits on every x86-64 CPU with FMA. A step that it cannot compile goes to `fallback`."""

    fallback: Backend

    def scan(self, turns: Sequence[Turn[T, B, R]], learned: T, rates: R, name: str = "") -> tuple[T, Figures]:
        try:
            return scan(turns, learned, rates)
        except Unsupported:
            return self.fallback.scan(turns, learned, rates, name)

    def halves(self, update: Update[B, Scheduled], learner: Learner, batches: Sequence[B], rates: Scheduled) -> Halves:
        try:
            return KernelHalves(update, learner, batches, rates)
        except Unsupported:
            return self.fallback.halves(update, learner, batches, rates)

    def outputs(self, network: Network, parameters: Parameters, inputs: Inputs) -> Array:
        if type(network) is not MLP:
            return self.fallback.outputs(network, parameters, inputs)
        return CompiledForward(network, parameters)(features(inputs, 1))
