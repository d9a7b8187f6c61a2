"""Tunes the C allocator of a process that handles a new megabyte every few milliseconds."""

import ctypes
import platform

from rlspark.core.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_buffers() -> None:
    """glibc hands large buffers back to the kernel, and faulting them in again costs more than filling them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 8 * MIB)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
