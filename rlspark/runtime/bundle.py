"""`Bundle`: the user's modules and files as one value, for processes that lack them or have others of their names."""

import hashlib
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

import msgspec

_READ_ON_IMPORT = "__rlspark_files__"
"""The attribute in which a module keeps the files that it read as it was imported."""


class File(NamedTuple):
    path: str
    """Where it lies on the machine that read it."""
    content: bytes

    @property
    def is_package(self) -> bool:
        return self.path.endswith("__init__.py")


def _anchors() -> tuple[str, str]:
    return os.getcwd(), os.path.expanduser("~")


@dataclass(frozen=True, eq=False, repr=False)
class Bundle:
    """Modules and files, named by their digest.

    Attributes:
        modules: By the name that imports each.
        files: By the path that code asks for.
        roots: The folders among `files` that go on the import path once they are unpacked.
        pickled: A value that can be loaded only while the bundle is open.
        anchors: The working directory and the home folder of the process that made it.
    """

    modules: Mapping[str, File] = field(default_factory=dict)
    files: Mapping[str, File] = field(default_factory=dict)
    roots: tuple[str, ...] = ()
    pickled: bytes = b""
    anchors: tuple[str, str] = field(default_factory=_anchors)

    @cached_property
    def digest(self) -> str:
        parts = dict(self.modules), dict(self.files), self.roots, self.pickled, self.files and self.anchors
        return hashlib.sha256(msgspec.msgpack.encode(parts, order="sorted")).hexdigest()

    @cached_property
    def size(self) -> int:
        """In bytes."""
        return len(self.pickled) + sum(len(file.content) for file in (*self.modules.values(), *self.files.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bundle) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def with_modules(self, modules: Mapping[str, File]) -> Self:
        """A copy that also has these modules, and the files that they read as they were imported here."""
        return replace(self, modules={**modules, **self.modules}).with_files(read_on_import(modules))

    def with_files(self, files: Mapping[str, File]) -> Self:
        """A copy that also has these files. Those that it has already stay as they are."""
        return replace(self, files={**files, **self.files})

    @contextmanager
    def open(self, read: dict[str, File] | None = None) -> Iterator[None]:
        """Its modules can be imported from here on. In the block, its files take the place of the disk's.

        Each file that `read_file` gives in the block is added to `read`.
        """
        _importer.install(self)
        token = _open.set((_Opened(self, {} if read is None else read), *_open.get()))
        try:
            yield
        finally:
            _open.reset(token)

    def unpack(self, folder: str) -> list[str]:
        """Writes its files under `folder`, for code that opens them by itself. Returns the folders to import from."""
        for name, file in self.files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
        return [os.path.normpath(os.path.join(folder, root)) for root in self.roots]

    def find(self, name: str) -> File | None:
        if name in self.files or not os.path.isabs(name):
            return self.files.get(name)
        # A path that code builds from the working directory or the home folder differs on another machine.
        by_path = {os.path.normpath(path): file for path, file in self.files.items()}
        for here, there in zip(_anchors(), self.anchors, strict=True):
            original = os.path.normpath(os.path.join(there, os.path.relpath(name, here)))
            if original in by_path:
                return by_path[original]
        return None


class _Opened(NamedTuple):
    bundle: Bundle
    read: dict[str, File]


_open: ContextVar[tuple[_Opened, ...]] = ContextVar("open bundles, innermost first", default=())


def read_file(name: str, from_disk: Callable[[str], File]) -> File:
    """The file from an open bundle, or else `from_disk(name)`. It is noted, so that it can travel with its reader."""
    found = (opened.bundle.find(name) for opened in _open.get())
    file = next(filter(None, found), None) or from_disk(name)
    for opened in _open.get():
        opened.read[name] = file
    # A module is often imported long before anything asks for a bundle of it.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            frame.f_globals.setdefault(_READ_ON_IMPORT, {})[name] = file
    return file


def note_file(name: str, as_read: Callable[[], File]) -> None:
    """Lets a file travel that the code uses now and read earlier, as a function with a cache does."""
    for opened in _open.get():
        if name not in opened.read:
            opened.read[name] = opened.bundle.find(name) or as_read()


def read_on_import(modules: Iterable[str]) -> dict[str, File]:
    """The files that these modules read as this process imported them."""
    files: dict[str, File] = {}
    for name in modules:
        if name in sys.modules:
            files |= vars(sys.modules[name]).get(_READ_ON_IMPORT, {})
    return files


def forget(modules: Iterable[str]) -> None:
    """The next import of each runs it afresh."""
    for name in modules:
        sys.modules.pop(name, None)


def is_bundled(module: str) -> bool:
    """Whether this process imports it from a bundle."""
    return module in _importer.modules


class _Importer(MetaPathFinder, Loader):
    """Imports from memory. A module keeps its path, so it finds the data beside it wherever the disk is shared."""

    def __init__(self) -> None:
        self.modules: dict[str, File] = {}

    def install(self, bundle: Bundle) -> None:
        has_new_code = any(self.modules.get(name, file) != file for name, file in bundle.modules.items())
        has_new_files = any(
            bundle.files.get(name, file) != file for name, file in read_on_import(bundle.modules).items()
        )
        if has_new_code or has_new_files:
            forget(bundle.modules)  # all of them, because any may hold on to what another defined
        self.modules.update(bundle.modules)
        if bundle.modules and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        # A copy on this machine, such as one from py_files, has the module's data files beside it.
        copy = PathFinder.find_spec(name, path)
        location = Path(copy.origin if copy and copy.origin else self.modules[name].path)
        folders = [str(location.parent)] if self.modules[name].is_package else None
        return spec_from_file_location(name, location, loader=self, submodule_search_locations=folders)

    def exec_module(self, module: ModuleType) -> None:
        source = self.modules[module.__name__].content
        exec(compile(source, str(module.__file__), "exec", dont_inherit=True), vars(module))


_importer = _Importer()
