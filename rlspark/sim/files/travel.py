"""Notes the robots' files that a user's code reads on the driver, and hands them to the same code on a worker.

The worker may lack such a file, or have another of its name.
"""

import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from rlspark.sim.files.bundle import RobotFiles

FilesByPath: TypeAlias = dict[str, RobotFiles]

# By the name of each module that was being imported, and then by the path as it was typed.
read_on_import: defaultdict[str, FilesByPath] = defaultdict(dict)
_recorded: ContextVar[FilesByPath] = ContextVar("recorded")
_provided: ContextVar[FilesByPath] = ContextVar("provided")


def note(typed: str, files: RobotFiles) -> None:
    _recorded.get({})[typed] = files
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            read_on_import[frame.f_globals.get("__name__", "")][typed] = files


def received(typed: str) -> RobotFiles | None:
    provided = _provided.get({})
    return next((provided[each] for each in _spellings(typed) if each in provided), None) if provided else None


def packed(files: FilesByPath) -> FilesByPath:
    """The files under each spelling by which another machine's process may ask for them."""
    return {spelling: each for typed, each in files.items() for spelling in _spellings(typed)} | files


@contextmanager
def recording() -> Iterator[FilesByPath]:
    """Gives the files that are read in the block."""
    found: FilesByPath = {}
    token = _recorded.set(found)
    try:
        yield found
    finally:
        _recorded.reset(token)


@contextmanager
def providing(files: FilesByPath) -> Iterator[None]:
    """In the block, these `packed` files take the place of the disk's."""
    token = _provided.set(files)
    try:
        yield
    finally:
        _provided.reset(token)


def _spellings(typed: str) -> tuple[str, ...]:
    """A path that the code builds from the working directory or the home folder differs on another machine."""
    path = os.path.expanduser(typed)
    return typed, f"./{os.path.relpath(path)}", f"~/{os.path.relpath(path, os.path.expanduser('~'))}"
