"""The workers' side of `LocalAveraging`: one replica's training in one round."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import NotFiniteError
from rlspark.learn.averaging.compression import FULL_PRECISION, Encoded, decode, encode, unpack_mask
from rlspark.learn.protocol import Metrics, State, has_method
from rlspark.policy.parameters import Array, Shapes, flatten, shapes_of, unflatten
from rlspark.runtime.current import current
from rlspark.runtime.inline import InlineContext

NORMALISERS = {"normaliser", "critic_normaliser"}
_CACHE_KEY = "rlspark.shared_model"


class SharedModel(NamedTuple):
    """The model as the replicas hold it. What the mask `kept` leaves out is zero, and travels in neither direction."""

    vector: Array
    kept: Array

    @property
    def fingerprint(self) -> bytes:
        return hashlib.blake2b(self.vector.tobytes() + self.kept.tobytes(), digest_size=16).digest()


@dataclass(frozen=True)
class Round:
    """What all replicas start from.

    Attributes:
        shared: The normaliser and the top-level plain values of the algorithm's state.
        model: The model or, if `base` is set, its change from the model with that fingerprint.
        mask: Which weights are kept, or None for the same as in `base`.
    """

    algorithm: Any
    env: Simulator
    seed: int
    number: int
    iterations: int
    bits: int
    shared: State
    shapes: Shapes
    fingerprint: bytes
    model: Encoded
    mask: bytes | None
    base: bytes | None


class Report(NamedTuple):
    """The change to the model, what else is shared, and the last iteration's metrics with all steps and errors."""

    update: Encoded
    shared: State
    metrics: Metrics


def train_replica(start: Round, index: int) -> Report | None:
    """Trains on this worker. Returns None at once if the round holds a change to a model that is not here."""
    if (model := _shared_model(start)) is None:
        return None
    algorithm, vector = start.algorithm, model.vector
    rng = np.random.default_rng([start.seed, start.number, index])
    fresh = algorithm.init(start.env, int(rng.integers(2**32)))
    state = fresh | start.shared | {"model": unflatten(vector.copy(), start.shapes)}
    if shapes_of(fresh["model"]) != start.shapes:  # the run began from a policy with other layers
        state = algorithm.init_from(state, algorithm.policy(state))

    local, totals = InlineContext(current().cache), Counter[str]()
    for _ in range(start.iterations):
        state, metrics = algorithm.step(local, state)
        totals.update({name: metrics[name] for name in metrics.keys() & {"steps", "env_errors"}})
    if has_method(algorithm, "release"):
        algorithm.release(local, state)
    update = flatten(state["model"], start.shapes) - vector
    if not np.isfinite(update).all():
        raise NotFiniteError(f"The model of replica {index} became NaN or infinite in round {start.number + 1}.")
    return Report(encode(update, start.bits, model.kept, rng), shared_part(state), {**metrics, **totals})


def _shared_model(start: Round) -> SharedModel | None:
    cache, size = current().cache, sum(map(math.prod, start.shapes.values()))
    if (_CACHE_KEY, start.fingerprint) not in cache:
        vector, kept = cache.pop((_CACHE_KEY, start.base), (None, None))
        if start.base is not None and vector is None:
            return None
        kept = kept if start.mask is None else unpack_mask(start.mask, size)
        model = SharedModel(decode(start.model, kept, vector), kept)
        if start.bits == FULL_PRECISION:  # every round brings the whole model
            return model
        cache[_CACHE_KEY, start.fingerprint] = model
    cached: SharedModel = cache[_CACHE_KEY, start.fingerprint]
    return cached


def shared_part(state: State) -> State:
    """What outlives a round besides the model: the normaliser, and plain values such as a schedule's counter."""
    return {
        name: value
        for name, value in state.items()
        if name in (*NORMALISERS, "actor_obs") or (name != "seed" and isinstance(value, int | float | str | np.generic))
    }
