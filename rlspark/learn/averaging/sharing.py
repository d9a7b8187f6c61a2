"""What the replicas share of an algorithm's state, be that a dict or a named tuple.

The model is the entry or field `model`, or else the parameters of the fields that are a `Learner`.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TypeVar

import numpy as np

from rlspark.learn.networks import Groups
from rlspark.learn.optimisers import Learner
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Parameters, prefixed, unprefixed
from rlspark.storage.states import fields_of

S = TypeVar("S")

_NORMALISERS = {"normaliser", "critic_normaliser", "normalisers"}


def model_of(state: object) -> Parameters:
    """Empty for a state that has none."""
    entries = _entries(state)
    if isinstance(own := entries.get("model"), dict):
        return own
    model: Parameters = {}
    for name, learner in _learners(entries).items():
        model |= prefixed(learner.parameters, f"{name}.")
    return model


def with_model(state: S, model: Parameters) -> S:
    entries = _entries(state)
    if "model" in entries:
        return with_entries(state, {"model": model})
    learners = _learners(entries).items()
    return with_entries(
        state, {name: each._replace(parameters=unprefixed(model, f"{name}.")) for name, each in learners}
    )


def shared_part(state: object) -> dict[str, object]:
    """What outlives a round besides the model: normalisers, and plain values such as a schedule's counter."""

    def is_shared(name: str, value: object) -> bool:
        is_plain = isinstance(value, int | float | str | np.generic) and name != "seed"
        return is_plain or name in (*_NORMALISERS, "architecture")

    return {name: value for name, value in _entries(state).items() if is_shared(name, value)}


def with_entries(state: S, changes: Mapping[str, object]) -> S:
    entries = _entries(state) | dict(changes)
    changed: S = type(state)(**entries) if isinstance(state, tuple) else entries  # type: ignore[assignment]
    return changed


def merged(before: Mapping[str, object], replicas: Sequence[Mapping[str, object]]) -> dict[str, object]:
    """The shared part after a round: the first replica's, with the normalisers of all."""
    names = before.keys() & _NORMALISERS
    return dict(replicas[0]) | {name: _union(before[name], [each[name] for each in replicas]) for name in names}


def _union(before: object, replicas: Sequence[object]) -> object:
    """Every replica's observations counted once, and those from before the round once too."""
    if isinstance(before, Groups):
        columns = zip(*(each for each in replicas if isinstance(each, Groups)), strict=True)
        return Groups(*map(_union, before, columns))
    earlier = _as_normaliser(before)
    union = reduce(Normaliser.merge, (_as_normaliser(each).without(earlier) for each in replicas), earlier)
    return union if isinstance(before, Normaliser) else union.to_arrays()


def _as_normaliser(value: object) -> Normaliser:
    if isinstance(value, Normaliser):
        return value
    assert isinstance(value, dict), "a normaliser is kept as a Normaliser or as its to_arrays()"
    return Normaliser.from_arrays(value)


def _entries(state: object) -> dict[str, object]:
    if isinstance(state, dict):
        return state
    return fields_of(state) if isinstance(state, tuple) else {}


def _learners(entries: Mapping[str, object]) -> dict[str, Learner]:
    return {name: value for name, value in entries.items() if isinstance(value, Learner)}
