"""The workers' side of `LocalAveraging`: one replica's training in one round."""

import hashlib
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import NotFiniteError
from rlspark.learn.averaging.compression import FULL_PRECISION, Encoded, decode, encode, unpack_mask
from rlspark.learn.averaging.sharing import model_of, shared_part, with_entries, with_model
from rlspark.learn.protocol import AnyAlgorithm, Metrics, Releases, StartsFromPolicy
from rlspark.policy.parameters import Array, Shapes, flatten, shapes_of, unflatten
from rlspark.runtime.current import current
from rlspark.runtime.inline import InlineContext
from rlspark.storage.states import stored_as

_CACHE_KEY = "rlspark.shared_model"
_TOTALS = "steps", "env_errors"
_NUMBERS = int, float, np.integer, np.floating


class SharedModel(NamedTuple):
    """The model as the replicas hold it. What the mask `kept` leaves out is zero, and travels in neither direction."""

    vector: Array
    kept: Array

    @property
    def fingerprint(self) -> bytes:
        return hashlib.blake2b(self.vector.tobytes() + self.kept.tobytes(), digest_size=16).digest()


@stored_as("model change")
class Change(NamedTuple):
    """How a worker comes by the model.

    Attributes:
        model: The model or, if `base` is set, its change from the model with that fingerprint.
        mask: Which weights are kept, or None for the same as in `base`.
    """

    model: Encoded
    mask: bytes | None
    base: bytes | None


@dataclass(frozen=True)
class Round:
    """What all replicas start from. `shared` is the `shared_part` of the algorithm's state."""

    algorithm: AnyAlgorithm
    env: Simulator
    seed: int
    number: int
    iterations: int
    bits: int
    shared: dict[str, object]
    shapes: Shapes
    fingerprint: bytes
    change: Change


class Report(NamedTuple):
    """The change to the model, what else is shared, and the last iteration's metrics with all steps and errors."""

    update: Encoded
    shared: dict[str, object]
    metrics: Metrics
    env_error: str | None


def train_replica(start: Round, index: int) -> Report | None:
    """Trains on this worker. Returns None at once if the round holds a change to a model that is not here."""
    if (model := _shared_model(start)) is None:
        return None
    algorithm, vector = start.algorithm, model.vector
    rng = np.random.default_rng([start.seed, start.number, index])
    fresh = algorithm.init(start.env, int(rng.integers(2**32)))
    parameters = unflatten(vector.copy(), start.shapes)
    state = with_model(with_entries(fresh, start.shared), parameters)
    if shapes_of(model_of(fresh)) != start.shapes:  # the run began from a policy with other layers
        assert isinstance(algorithm, StartsFromPolicy)
        state = with_model(algorithm.init_from(state, algorithm.policy(state)), parameters)

    local, totals = InlineContext(current().cache), dict.fromkeys(_TOTALS, 0.0)
    env_error = None
    for _ in range(start.iterations):
        state, reported = algorithm.step(local, state)
        metrics = {name: float(value) for name, value in reported.items() if isinstance(value, _NUMBERS)}
        totals = {name: total + metrics.get(name, 0) for name, total in totals.items()}
        env_error = env_error or reported.get("env_error")
    if isinstance(algorithm, Releases):
        algorithm.release(local, state)
    update = flatten(model_of(state), start.shapes) - vector
    if not np.isfinite(update).all():
        raise NotFiniteError(f"The model of replica {index} became NaN or infinite in round {start.number + 1}.")
    encoded = encode(update, start.bits, model.kept, rng)
    return Report(encoded, shared_part(state), metrics | totals, str(env_error) if env_error else None)


def _shared_model(start: Round) -> SharedModel | None:
    cache, size = current().cache, sum(map(math.prod, start.shapes.values()))
    change = start.change
    if (_CACHE_KEY, start.fingerprint) not in cache:
        vector, kept = cache.pop((_CACHE_KEY, change.base), (None, None))
        if change.base is not None and vector is None:
            return None
        kept = kept if change.mask is None else unpack_mask(change.mask, size)
        model = SharedModel(decode(change.model, kept, vector), kept)
        if start.bits == FULL_PRECISION:  # every round brings the whole model
            return model
        cache[_CACHE_KEY, start.fingerprint] = model
    cached: SharedModel = cache[_CACHE_KEY, start.fingerprint]
    return cached
