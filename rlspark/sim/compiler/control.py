"""Branches and loops, as `with` blocks. Only what a block stores outlives it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from rlspark.sim.compiler.program import Node, current
from rlspark.sim.compiler.values import Condition, Index, Scalar, lookup

Choice = TypeVar("Choice", bound=Hashable)


@contextmanager
def where(condition: Condition) -> Iterator[None]:
    """The block's stores take effect only in the lanes where the condition holds."""
    program = current()
    outer = program.mask
    program.mask = outer & condition
    yield
    program.mask = outer


@contextmanager
def when(condition: Condition, masked: bool = True) -> Iterator[None]:
    """Like `where`, but jumps over the block if the condition holds in no lane.

    Without `masked` the stores are cheaper, and the block itself must leave the other lanes as they were.
    """
    program = current()
    with program.inside(program.append(Node, "if_any", program.mask & condition)), where(condition if masked else True):
        yield


@contextmanager
def when_equal(index: Index, other: int | Index) -> Iterator[None]:
    """A branch that all lanes take together."""
    program = current()
    with program.inside(program.append(Node, "if_equal", index, other)):
        yield


def cases(choices: Sequence[Choice], index: Index) -> Iterator[Choice]:
    """A switch on `choices[index]`. The body of a `for` over it is traced once for each different choice."""
    different = list(dict.fromkeys(choices))
    chosen = lookup([different.index(choice) for choice in choices], index)
    for number, choice in enumerate(different):
        with when_equal(chosen, number):
            yield choice


@contextmanager
def loop(count: int | Index) -> Iterator[Index]:
    """Runs the block `count` times in every lane, and gives it the number of the turn."""
    program = current()
    counter = program.append(Index, "loop", count)
    with program.inside(counter):
        yield counter


@contextmanager
def while_any(condition: Callable[[Index], Condition], at_most: int, masked: bool = True) -> Iterator[Index]:
    """A loop that ends at the first turn for which the condition holds in no lane. See `when` for `masked`."""
    program = current()
    with loop(at_most) as turn:
        running = condition(turn)
        branch = program.append(Node, "if_any_else_break", program.mask & running, turn)
        with program.inside(branch), where(running if masked else True):
            yield turn


def repeat(count: Scalar, at_most: int, masked: bool = True) -> AbstractContextManager[Index]:
    """A loop with a count for each lane."""
    return while_any(lambda turn: turn.value < count, at_most, masked)
