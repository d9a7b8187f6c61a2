"""Steps as Spark DataFrames, in and out. PyArrow is imported only where it is used."""

from importlib.util import find_spec

from rlspark.errors import InputError


def require_arrow() -> None:
    if find_spec("pyarrow") is None:
        raise InputError("Tables of steps need an extra package, on the executors too: pip install 'rlspark[tables]'")
