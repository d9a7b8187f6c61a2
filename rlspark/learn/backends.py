"""Which backend computes an update, and JAX as one of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from rlspark.learn.arrays import Figures
from rlspark.learn.optimisers import Learner
from rlspark.learn.update import B, Backend, Halves, R, Scheduled, T, Turn, Update
from rlspark.policy.network import MLP, Inputs, Network
from rlspark.policy.parameters import Array, Parameters
from rlspark.robots.engines import why_no_compiler


def backend_for(*networks: Network, threads: int = 1) -> Backend:
    """The backend for an update that runs these networks, and is worth so many of JAX's threads."""
    on_jax = JaxBackend(threads)
    if not all(map(compiles, networks)):
        return on_jax
    from rlspark.learn.kernels.backend import KernelBackend

    return KernelBackend(on_jax)


def compiles(network: Network) -> bool:
    """Whether it learns through rlspark's compiler, and not through JAX."""
    return type(network) is MLP and not _has_accelerator() and not why_no_compiler()


@cache
def _has_accelerator() -> bool:
    """JAX reaches a GPU through a plugin, so without one there is no need to load JAX and ask."""
    if find_spec("jax_plugins") is None:
        return False
    from rlspark.policy.device import has_accelerator

    return has_accelerator()


@dataclass(frozen=True)
class JaxBackend:
    """Takes any network, on a CPU or a GPU. It loads JAX only in a process that computes gradients or outputs."""

    threads: int = 1

    def scan(self, turns: Sequence[Turn[T, B, R]], learned: T, rates: R, name: str = "") -> tuple[T, Figures]:
        from rlspark.learn import gradients

        return gradients.scan(turns, learned, rates, name, self.threads)

    def halves(self, update: Update[B, Scheduled], learner: Learner, batches: Sequence[B], rates: Scheduled) -> Halves:
        from rlspark.learn import gradients

        return gradients.JaxHalves(update, learner, batches, rates, self.threads)

    def outputs(self, network: Network, parameters: Parameters, inputs: Inputs) -> Array:
        from rlspark.learn import gradients

        return gradients.outputs(network, parameters, inputs)
