"""Steps as Spark DataFrames, in and out. PyArrow is imported only where it is used."""

from importlib.util import find_spec
from typing import Any

from rlspark.errors import InputError


def spark_of(rl: Any) -> Any:
    if not hasattr(type(rl), "spark_session"):
        raise InputError(f"Tables need Spark, which {type(rl).__name__} lacks. Open rlspark.RLContext().")
    return rl.spark_session


def require_arrow() -> None:
    if find_spec("pyarrow") is None:
        raise InputError("Tables of steps need an extra package, on the executors too: pip install 'rlspark[tables]'")
