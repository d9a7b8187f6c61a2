"""Turns Gymnasium spaces into the plain descriptions that a policy carries."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.policy.actions import Actions, ContinuousActions, DiscreteActions
from rlspark.policy.observations import Observations, Part

MAX_OBSERVATION_SIZE = 1_000_000


def observations_of(space: spaces.Space[object]) -> Observations:
    observations = Observations(tuple(_parts(space, ())))
    if not 0 < observations.size <= MAX_OBSERVATION_SIZE:
        raise InputError(
            f"The observation flattens to {observations.size:,} numbers, and a policy takes 1 to "
            f"{MAX_OBSERVATION_SIZE:,}. Change it with gymnasium.wrappers.TransformObservation."
        )
    return observations


def _parts(space: spaces.Space[object], path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _parts(child, (*path, key))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Part(path, space.shape, dtype="uint8" if space.dtype == np.uint8 else "float32")
    elif isinstance(space, spaces.Discrete):
        yield Part(path, (), _values(space.n), _values(space.start), "int64")
    elif isinstance(space, spaces.MultiDiscrete):
        yield Part(path, space.shape, _values(space.nvec), _values(space.start), "int64")
    else:
        raise InputError(
            f"The space of {Part(path, ()).name} is {space!r}, which a policy cannot read. Use Box, Discrete, "
            "MultiDiscrete, MultiBinary, Dict or Tuple from gymnasium.spaces; "
            "gymnasium.wrappers.TransformObservation converts an existing environment."
        )


def actions_of(space: spaces.Space[object]) -> Actions:
    if isinstance(space, spaces.Box):
        return ContinuousActions(_values(space.low + 0.0), _values(space.high + 0.0), space.shape, str(space.dtype))
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(_values(space.n), _values(space.start), (), str(space.dtype))
    if isinstance(space, spaces.MultiDiscrete):
        return DiscreteActions(_values(space.nvec), _values(space.start), space.shape, str(space.dtype))
    if isinstance(space, spaces.MultiBinary):
        zeros = np.zeros(space.shape, int)
        return DiscreteActions(_values(zeros + 2), _values(zeros), space.shape, str(space.dtype))
    raise InputError(
        f"The action space is {space!r}, which a policy cannot produce. Use Box, Discrete, MultiDiscrete "
        "or MultiBinary from gymnasium.spaces; gymnasium.wrappers.TransformAction converts an existing environment."
    )


def _values(array: ArrayLike) -> tuple[Any, ...]:
    return tuple(np.ravel(array).tolist())
