"""How much memory this process can hope for, and how it keeps what it has."""

import ctypes
import platform
from contextlib import suppress
from pathlib import Path

import psutil

from rlspark.runtime.limits import MIB

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def machine_memory() -> int:
    """The bytes of the machine, or of the container if that has fewer."""
    memory = psutil.virtual_memory().total
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or the word "max"
            memory = min(memory, int(Path(path).read_text()))
    return memory


def keep_freed_buffers() -> None:
    """glibc hands large buffers back to the kernel, and faulting them in again costs more than filling them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 64 * MIB)
