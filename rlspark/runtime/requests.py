"""What a context, on the driver or inside a task, asks of the scheduler."""

from typing import NamedTuple

from rlspark.runtime.options import TaskOptions


class Put(NamedTuple):
    key: int
    data: bytes
    is_code: bool = False
    """Whether it is a function or a bundle, which the user holds no handle on."""


class Submit(NamedTuple):
    key: int
    name: str
    function: int
    arguments: bytes
    inputs: tuple[int, ...]
    """The keys of every value that the task needs, its function's among them."""
    options: TaskOptions
    bundles: tuple[int, ...] = ()
    """Those of `inputs` that are bundles. A compute process keeps them between tasks, as it does functions."""


class Release(NamedTuple):
    key: int


class Cancel(NamedTuple):
    key: int


Request = Put | Submit | Release | Cancel
