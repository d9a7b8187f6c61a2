"""The array type of the learning code, where shapes and dtypes are stated in docstrings."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
