"""Imports PyBullet where it is needed, keeps it quiet, and addresses its bodies."""

import ctypes
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from rlspark.errors import InputError

PACKAGE = "pybullet_envs_gymnasium"

_silence = threading.RLock()


class Body:
    """One body of one PyBullet client: `body.getJointInfo(3)` is that call about this body."""

    def __init__(self, client: int, number: int) -> None:
        self.client, self.number = client, number

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = partial(getattr(import_pybullet(), name), self.number, physicsClientId=self.client)
        return vars(self)[name]


@contextmanager
def silenced() -> Iterator[None]:
    """Discards what is written to the process's stdout and stderr, which is where PyBullet's C code prints."""
    flush_c_streams = ctypes.CDLL(None).fflush
    with _silence, open(os.devnull, "wb") as nowhere:
        sys.stdout.flush()
        sys.stderr.flush()
        flush_c_streams(None)
        originals = {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in originals:
                os.dup2(nowhere.fileno(), stream)
            yield
        finally:
            flush_c_streams(None)
            for stream, original in originals.items():
                os.dup2(original, stream)
                os.close(original)


def import_pybullet() -> Any:
    """The `pybullet` module, without its banner."""
    if "pybullet" in sys.modules:
        return importlib.import_module("pybullet")
    require_installed()
    with silenced():
        return importlib.import_module("pybullet")


def require_installed() -> None:
    """PyBullet does not compile on macOS, so the installation leaves it out there."""
    if not (find_spec("pybullet") and find_spec(PACKAGE)):
        raise InputError(
            "The PyBullet robots need two packages that are missing here, as they are by default on macOS. In a conda "
            "environment, run: conda install -c conda-forge pybullet; pip install --no-deps pybullet-envs-gymnasium"
        )
