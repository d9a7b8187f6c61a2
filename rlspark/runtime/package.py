"""rlspark's own source files, wherever it is installed: in a folder or in a zip file."""

import hashlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from rlspark.version import VERSION


def source_files() -> Iterator[tuple[str, bytes]]:
    """The path and the content of each module, in a fixed order."""
    return _modules(files("rlspark"), "rlspark")


def build_name() -> str:
    """The version, and a digest that changes with any of the code."""
    digest = hashlib.sha256()
    for path, content in source_files():
        digest.update(path.encode() + b"\0" + content.replace(b"\r\n", b"\n") + b"\0")
    return f"{VERSION}+{digest.hexdigest()[:12]}"


def _modules(package: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
    """Only what can be imported, so that an editor's backups and caches do not count."""
    for entry in sorted(package.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py") and entry.name.removesuffix(".py").isidentifier():
            yield f"{path}/{entry.name}", entry.read_bytes()
        elif entry.is_dir() and (entry / "__init__.py").is_file():
            yield from _modules(entry, f"{path}/{entry.name}")
