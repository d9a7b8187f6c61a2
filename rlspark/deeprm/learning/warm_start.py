"""The supervised warm start: the network learns to copy a heuristic."""

from dataclasses import dataclass

import jax
import numpy as np

from rlspark.deeprm.learning.config import RolloutConfig
from rlspark.deeprm.learning.losses import Demonstrations, Imitation, Rates, WeightPenalty
from rlspark.deeprm.learning.rollouts import simulate
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.learn.arrays import Figures
from rlspark.learn.backends import JaxBackend
from rlspark.learn.optimisers import Learner, Optimiser, RMSprop
from rlspark.learn.protocol import Metrics
from rlspark.learn.update import Turn, Update, descend
from rlspark.policy.parameters import Array, Parameters

BATCH = 10
RATES = Rates(learning_rate=0.001)
WEIGHT_PENALTY = 0.001
TRAINING_SHARE = 0.8
MAX_SAMPLES = 200_000
SETS_AT_ONCE = 100


def teach_epoch(
    teacher: RolloutConfig, network: str, learner: Learner, jobs: JobSets, seed: list[int]
) -> tuple[Learner, Metrics]:
    """One pass over the teacher's decisions. Recording them again costs less than sending or keeping them."""
    random, backend = np.random.default_rng(seed), JaxBackend()
    decisions = _demonstrations(teacher, jobs, random)
    count = len(decisions.action)
    split = int(count * TRAINING_SHARE)

    imitation = Imitation(network, teacher.cluster)
    update = Update((imitation, WeightPenalty(WEIGHT_PENALTY)), Optimiser(RMSprop()))
    learner, trained = descend(backend, update, learner, decisions, _batches(random.permutation(split)), RATES)
    test = Turn(_Measure(imitation), decisions, _batches(np.arange(split, count))[None])
    _, tested = backend.scan([test], learner.parameters, RATES)

    metrics: Metrics = {"steps": count}
    metrics |= {f"train_{name}": value for name, value in trained.items()}
    metrics |= {f"test_{name}": float(value) for name, value in tested.items()}
    return learner, metrics


@dataclass(frozen=True)
class _Measure:
    """A step of the loop that learns nothing."""

    term: Imitation

    def __call__(self, parameters: Parameters, batch: Demonstrations, rates: Rates) -> tuple[Parameters, Figures]:
        _, metrics = self.term(parameters, batch, rates)
        return parameters, {name: values.mean() for name, values in metrics.items()}


def _demonstrations(teacher: RolloutConfig, jobs: JobSets, random: np.random.Generator) -> Demonstrations:
    """Job set after job set."""
    parts: list[Demonstrations] = []
    for first in range(0, jobs.episodes, SETS_AT_ONCE):
        _, steps = simulate(teacher, jobs.take(np.arange(jobs.episodes)[first : first + SETS_AT_ONCE]), {}, random)
        episode, step = np.nonzero(steps.live.T)
        parts.append(Demonstrations(steps.views_at(step, episode), steps.action[step, episode]))
        if sum(len(part.action) for part in parts) >= MAX_SAMPLES:
            break
    decisions: Demonstrations = jax.tree.map(lambda *columns: np.concat(columns)[:MAX_SAMPLES], *parts)
    return decisions


def _batches(rows: Array) -> Array:
    """[batch, BATCH]. The first rows fill the last batch up."""
    return np.resize(rows, (-(-len(rows) // BATCH), BATCH))
