"""The device on which JAX computes. Importing this module loads JAX."""

import os
import threading
from functools import cache
from typing import Any

import jax
from jaxlib import xla_client

_THREADS = "PJRT_NPROC"
_choosing = threading.Lock()


def on_device(tree: Any, name: str = "", threads: int = 1) -> Any:
    """The arrays on a GPU if JAX sees one, and otherwise on a CPU device with so many threads, whatever the cores.

    Computations on one device share its threads, so those that are to run side by side each need a `name`.
    """
    with _choosing:
        device = _choose_device(name, threads)
    return jax.device_put(tree, device)


def has_accelerator() -> bool:
    # JAX otherwise takes three quarters of a GPU for networks that need a few megabytes.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return jax.default_backend() != "cpu"


@cache
def _choose_device(name: str, threads: int) -> object:
    if has_accelerator():
        return jax.local_devices()[0]
    # JAX's own CPU device splits sums over all cores, so its rounding depends on their number. A client of our own
    # leaves that device as it is for the user's code. This is the one use of an interface below JAX's public one.
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = str(threads)
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
        return client.local_devices()[0]
    finally:
        del os.environ[_THREADS]
        os.environ.update({} if before is None else {_THREADS: before})
