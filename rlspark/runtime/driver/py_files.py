"""Packs `py_files` into a bundle for the nodes."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from rlspark.errors import InputError
from rlspark.runtime.bundle import Bundle, File
from rlspark.runtime.limits import MIB

MAX_BUNDLE_BYTES = 512 * MIB
_IMPORTABLE_ARCHIVES = {".zip", ".egg", ".whl"}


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
    files = {str(name): File(str(file), file.read_bytes()) for name, file in members.items()}
    return Bundle(files=files, roots=tuple(dict.fromkeys(roots)))


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        # Hidden files are where credentials, version control and virtual environments live.
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "__pycache__"]
        yield from (Path(folder, name) for name in names if not name.startswith(".") and Path(folder, name).is_file())
