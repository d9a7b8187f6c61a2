"""The rate of PPO's update of one network on one core, by CPU time: the compiled learner beside JAX."""

import time
from functools import partial
from itertools import pairwise

import numpy as np

from rlspark.learn.backends import JaxBackend
from rlspark.learn.forward import Forward
from rlspark.learn.kernels.backend import KernelBackend
from rlspark.learn.networks import Groups
from rlspark.learn.optimisers import Adam, Learner, Muon, Optimiser, hidden_matrices
from rlspark.learn.ppo.batch import Batch, Rates
from rlspark.learn.ppo.losses import PolicyLoss
from rlspark.learn.update import Backend, Update, descend
from rlspark.policy.actions import ContinuousActions
from rlspark.policy.network import MLP
from scripts.bench import Results, Samples
from scripts.bench.timing import scaled, seconds_of
from scripts.bench.trials import Size, Trial, interleave

# The sizes of the layers, and of a minibatch.
NETWORKS = {
    (22, 64, 64, 6): 512,
    (49, 128, 64, 12): 1024,
    (44, 128, 128, 17): 2048,
    (235, 512, 256, 128, 12): 4096,
}
_ROWS, _EPOCHS = 8192, 2


def measure(size: Size) -> Results:
    trials = {"rlspark": Trial(compiled), "rlspark with Muon": Trial(compiled_with_muon), "JAX": Trial(on_jax)}
    return interleave(trials, size)


def compiled(scale: float) -> Samples:
    return _rates(KernelBackend(JaxBackend()), scale)


def compiled_with_muon(scale: float) -> Samples:
    return _rates(KernelBackend(JaxBackend()), scale, muon=True)


def on_jax(scale: float) -> Samples:
    return _rates(JaxBackend(), scale)


def name_of(sizes: tuple[int, ...]) -> str:
    return "-".join(map(str, sizes))


def _rates(backend: Backend, scale: float, muon: bool = False) -> Samples:
    return {name_of(sizes): [gmac_per_second(backend, sizes, scale, muon)] for sizes in NETWORKS}


def gmac_per_second(
    backend: Backend, sizes: tuple[int, ...], scale: float, muon: bool, activation: str = "relu"
) -> float:
    """Only the multiply-adds of the layers and their gradients count, and all else that the update does is overhead."""
    rng, network, outputs = np.random.default_rng(0), MLP(sizes[1:-1], activation), sizes[-1]
    observations, samples, advantages = (
        rng.standard_normal((_ROWS, *shape), np.float32) for shape in ((sizes[0],), (outputs,), ())
    )
    batch = Batch(Groups(observations, observations), None, np.zeros_like(samples), samples, advantages, advantages, {})
    learner = Learner.new(network.init(rng, observations, outputs, 0.01))
    rule = Muon(hidden_matrices(learner.parameters, outputs)) if muon else Adam()
    loss = PolicyLoss(Forward(network), ContinuousActions((-1.0,) * outputs, (1.0,) * outputs, (outputs,)))
    order = np.array([rng.permutation(_ROWS) for _ in range(_EPOCHS)], np.int32).reshape(-1, NETWORKS[sizes])
    update = Update((loss,), Optimiser(rule, max_norm=0.5))
    work = partial(descend, backend, update, learner, batch, order, Rates(1e-4, 0.0, 0.0, 0.2, 0.0))
    work()
    seconds = [seconds_of(work, time.process_time) for _ in range(scaled(7, scale))]
    # The first layer's input needs no gradient.
    for_each_row = 3 * sum(before * after for before, after in pairwise(sizes)) - sizes[0] * sizes[1]
    return order.size * for_each_row / float(np.median(seconds)) / 1e9
