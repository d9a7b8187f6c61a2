"""Keeps machine code in the user's cache folder. Whatever goes wrong there costs only the time of a compile.

The key covers the model, the source of `rlspark.sim`, the CPU, the vector width, and the versions of Python, NumPy and
LLVM. An entry whose SHA-256 does not match is compiled again. Each is written whole under another name and then
renamed, so several processes may compile one kernel.
"""

import logging
import os
import sys
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import llvmlite
import numpy as np
from llvmlite import binding as llvm
from platformdirs import user_cache_path

from rlspark.runtime.cache import WarmCache
from rlspark.runtime.package import source_files

log = logging.getLogger(__name__)

MAX_BYTES = 256 * 2**20
_CHECKSUM_BYTES = sha256().digest_size

# What could not be saved serves this process at least.
_unsaved = WarmCache()


def cache_key(*parts: bytes) -> str:
    """Differs wherever `parts`, the simulators' source, the CPU or a library's version does."""
    cpu = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    versions = sys.version, np.__version__, llvmlite.__version__, llvm.llvm_version_info
    return _digest(_SOURCE, repr((cpu, versions)).encode(), *parts).hex()


def load(key: str) -> bytes | None:
    """What was saved under `key`, if it is still there and whole."""
    try:
        path = _private_folder() / key
        stored = path.read_bytes()
    except OSError:
        return _unsaved.get(key)
    with suppress(OSError):
        # Entries are evicted in the order of their last use.
        os.utime(path)
    checksum, entry = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return entry if checksum == _digest(key.encode(), entry) else None


def save(key: str, entry: bytes) -> None:
    """The entry appears whole or not at all, so processes that save the same one at once do no harm."""
    try:
        folder = _private_folder()
        _make_room(folder, _CHECKSUM_BYTES + len(entry))
        descriptor, unfinished = tempfile.mkstemp(dir=folder)
        with open(descriptor, "wb") as file:
            file.write(_digest(key.encode(), entry) + entry)
        os.replace(unfinished, folder / key)
    except OSError as error:
        _unsaved[key] = entry
        log.debug("The kernel is not kept for the next process: %s", error)


def _private_folder() -> Path:
    """Whoever can write to the folder can choose the code that runs, so one that others can write to is not used."""
    folder = user_cache_path("rlspark") / "kernels"
    if not folder.is_absolute():
        raise FileNotFoundError("This user has no home folder.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"Other users can write to {folder}.")
    return folder


def _make_room(folder: Path, needed: int) -> None:
    """Deletes what was used longest ago, which in time includes what a killed process left unfinished."""
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        needed += size
        if needed > MAX_BYTES:
            path.unlink(missing_ok=True)


def _sources() -> list[bytes]:
    return [content for path, content in source_files() if path.startswith("rlspark/sim/")]


def _digest(*parts: bytes) -> bytes:
    return sha256(b"".join(sha256(part).digest() for part in parts)).digest()


# Read at import, since the files may be edited or upgraded while this process goes on with the code that it has.
_SOURCE = _digest(*_sources())
