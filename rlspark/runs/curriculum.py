"""Asks a curriculum for the options of the next iteration's resets."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import deepcopy

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.runs.store.checkpoint import pack
from rlspark.runs.store.metrics import Record, numbers_in
from rlspark.tasks.batch import Options


def next_options(curriculum: Callable[[Record], object], record: Record, env: Simulator) -> Options:
    """Until an episode has ended, a column that the record lacks reads as NaN."""
    options = curriculum(defaultdict(lambda: math.nan, record) if math.isnan(record["mean_return"]) else dict(record))
    if not isinstance(options, Mapping | None):
        raise InputError(f"curriculum must return the options of reset() as a dict, or None, not {options!r}.")
    if options is None:
        return None
    pack({"The curriculum's options": dict(options)}, env)  # refuses now what the next checkpoint would
    return deepcopy(dict(options))


def as_columns(options: Options) -> Record:
    return numbers_in({f"curriculum_{name}": value for name, value in (options or {}).items()})
