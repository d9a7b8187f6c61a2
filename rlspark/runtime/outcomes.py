"""How a task ends: with a pickled value, or with a failure that can cross processes."""

import re
import traceback
from concurrent.futures import CancelledError
from typing import NamedTuple

from rlspark.errors import RemoteError
from rlspark.runtime.limits import address_space_advice
from rlspark.runtime.serialization import dump, load_returned

_OUT_OF_MEMORY = re.compile(r"MemoryError|map segment|allocate memory|new thread|bad_alloc|RESOURCE_EXHAUSTED")


class RemoteTracebackError(Exception):
    """Shows, as the cause of a task's exception, where on the worker it was raised."""


class Failure(NamedTuple):
    pickled: bytes | None
    summary: str
    remote_traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if (advice := address_space_advice()) and _OUT_OF_MEMORY.search("".join(traceback.format_exception(error))):
            if type(error) is MemoryError:
                error.args = (" ".join([*map(str, error.args), advice]),)
            else:
                error.add_note(advice)
        try:
            # SystemExit and its like would end the driver if they were raised there.
            pickled = dump(error, "the exception") if isinstance(error, Exception) else None
        except Exception:
            pickled = None
        summary = "".join(traceback.format_exception_only(error)).strip()
        return cls(pickled, summary, "".join(traceback.format_exception(error)) if error.__traceback__ else "")

    def to_exception(self) -> BaseException:
        error: BaseException
        try:
            error = load_returned(self.pickled or b"")
        except Exception:
            error = RemoteError(self.summary)
        if self.remote_traceback:
            object.__setattr__(error, "__cause__", RemoteTracebackError("\n" + self.remote_traceback))
        return error


CANCELLED = Failure.of(CancelledError())

TaskOutcome = bytes | Failure
