"""A policy as a function of a DataFrame's column."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rlspark.data import require_arrow
from rlspark.errors import InputError
from rlspark.policy.files import load_policy, policy_from_bytes
from rlspark.policy.policy import Policy
from rlspark.runtime.driver.spark.interpreter import drivers_python

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import Column


def policy_udf(policy: object) -> Callable[..., "Column"]:
    """A Spark function from a column of observations to the policy's actions, in batch or in a stream.

    An observation is a number, an array, an ML vector or an image's bytes, and for a Dict a struct of those. One with a
    null or a NaN in it gives a null, and one of the wrong length an error.

    Args:
        policy: A policy, a `Run` or a run folder.
    """
    require_arrow()
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import functions
    from pyspark.sql.pandas.types import from_arrow_type

    from rlspark.data.arrow import nested_lists

    policy = load_policy(policy) if isinstance(policy, str | os.PathLike) else getattr(policy, "policy", policy)
    if not isinstance(policy, Policy):
        raise InputError(f"policy_udf needs a robot's policy, a run or a run folder, not {policy!r}.")
    if policy.network.initial_memory().size:
        raise InputError("A policy with memory needs an episode's steps in order. Use groupBy(...).applyInPandas.")
    content = policy.to_bytes()  # which refuses a program that is not trusted
    kind = from_arrow_type(nested_lists(np.zeros((1, *policy.actions.shape), policy.actions.dtype)).type)

    def act(observations: pa.Array) -> pa.Array:
        return _act(policy_from_bytes(content, trust=True), observations)

    def act_through_pandas(observations: pd.Series) -> pd.Series:
        cells = observations.tolist() if observations.ndim == 1 else observations.to_dict("records")
        return act(pa.array(map(_without_vectors, cells), from_pandas=True)).to_pandas()

    maker, function = ("arrow_udf", act) if _has_arrow_udf() else ("pandas_udf", act_through_pandas)
    udf: Callable[..., Column] = getattr(functions, maker)(function, kind)
    return drivers_python()(udf)


def _has_arrow_udf() -> bool:
    """Before 4.1, Spark hands a column over only through pandas, which makes an object of every row."""
    import pyspark
    from pyspark.sql import SparkSession
    from pyspark.sql.utils import is_remote

    versions = [pyspark.__version__]
    if is_remote():  # a Spark Connect server may be older than its client
        session = SparkSession.getActiveSession()
        versions.append(session.version if session else "0.0")
    return all([int(number) for number in version.split(".")[:2]] >= [4, 1] for version in versions)


def _act(policy: Policy, observations: "pa.Array") -> "pa.Array":
    import pyarrow as pa

    from rlspark.data.arrow import nested_lists, numbers_or_nan

    parts, count = policy.observations.parts, len(observations)
    numbers = [numbers_or_nan(observations, part) for part in parts]
    is_whole = np.all([np.isfinite(values).all(axis=1) for values in numbers], axis=0)
    records = {}
    for part, values in zip(parts, numbers, strict=True):
        values[~is_whole] = part.starts or 0  # any valid observation, since its action is not used
        records[part.name] = replace(part, path=()).read(values.reshape(count, *part.shape))
    actions = policy.act(policy.observations.encode(records), records)
    return nested_lists(actions).take(pa.array(np.arange(count), mask=~is_whole))


def _without_vectors(cell: object) -> object:
    if isinstance(cell, dict):
        return {key: _without_vectors(value) for key, value in cell.items()}
    return cell.toArray() if hasattr(cell, "toArray") else cell
