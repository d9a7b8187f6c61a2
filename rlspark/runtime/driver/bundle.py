"""Packs `py_files` into one archive for the nodes."""

import io
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rlspark.errors import InputError
from rlspark.runtime.limits import MIB

MAX_BUNDLE_BYTES = 512 * MIB
_IMPORTABLE_ARCHIVES = {".zip", ".egg", ".whl"}


class Bundle(NamedTuple):
    archive: bytes
    roots: list[str]
    """The folders inside it that go on the import path."""


def pack(py_files: Iterable[str | os.PathLike[str]] | str | os.PathLike[str]) -> Bundle:
    """Each file or folder keeps its path from the working directory, or its bare name if it lies outside that."""
    paths = [py_files] if isinstance(py_files, str | os.PathLike) else py_files
    members: dict[Path, Path] = {}
    roots = []
    for given in paths:
        path = Path(os.path.abspath(os.path.expanduser(given)))
        if not path.exists():
            raise InputError(f"py_files names {os.fspath(given)!r}, but {path} does not exist.")
        inside = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else Path(path.name)
        is_root = path.suffix in _IMPORTABLE_ARCHIVES or (path.is_dir() and not (path / "__init__.py").exists())
        roots += [str(inside.parent), *([str(inside)] if is_root else [])]
        for file in _files(path):
            name = inside / file.relative_to(path)
            if members.setdefault(name, file) != file:
                raise InputError(f"py_files gives both {members[name]} and {file} the name {name}. Rename one.")
    size = sum(file.stat().st_size for file in members.values())
    if size > MAX_BUNDLE_BYTES:
        raise InputError(
            f"py_files holds {size // MIB} MiB, over the limit of {MAX_BUNDLE_BYTES // MIB} MiB. "
            "Name only what tasks need, and keep large data on storage that the workers can read."
        )
    if not members:
        return Bundle(b"", [])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for name, file in members.items():
            archive.write(file, name)
    return Bundle(buffer.getvalue(), list(dict.fromkeys(roots)))


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        # Hidden files are where credentials, version control and virtual environments live.
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "__pycache__"]
        yield from (Path(folder, name) for name in names if not name.startswith(".") and Path(folder, name).is_file())
