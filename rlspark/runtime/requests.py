"""What a context, on the driver or inside a task, asks of the scheduler."""

from typing import NamedTuple

from rlspark.runtime.options import TaskOptions


class Put(NamedTuple):
    key: int
    data: bytes
    is_function: bool = False


class Submit(NamedTuple):
    key: int
    name: str
    function: int
    arguments: bytes
    inputs: tuple[int, ...]
    """The keys of every value that the task needs, its function's among them."""
    options: TaskOptions


class Release(NamedTuple):
    key: int


class Cancel(NamedTuple):
    key: int


Request = Put | Submit | Release | Cancel
