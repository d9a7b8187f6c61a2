"""The errors that rlspark raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class RLSparkError(Exception):
    """The base of every error of rlspark's own."""


class InputError(RLSparkError, ValueError):
    """A wrong argument, setting or file. The command line answers it with exit status 2."""


class TaskFailedError(RLSparkError):
    """A task used up its attempts. The message lists the cause of each."""


class RemoteError(RLSparkError):
    """Stands in for a task's exception that could not travel to the driver."""


class SerializationError(RLSparkError):
    """A function, argument or result could not be pickled or unpickled."""


class PipelineError(RLSparkError):
    """The pipeline could not be opened, or stayed down."""


class NoWorkersError(RLSparkError):
    """Spark gave no usable worker in time."""


class NotFiniteError(RLSparkError, ArithmeticError):
    """An observation, reward, loss or weight was NaN or infinite."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt `name`, with the nearest of `known`, or the list where none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return InputError(f"Unknown {kind} {name!r}. Did you mean {by_lower_case[nearest[0]]!r}?")
    return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(sorted(by_lower_case.values()))}.")
