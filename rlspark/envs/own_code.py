"""Finds the user's own modules behind a value, which executors may lack.

A module is the user's own if it is a .py file that belongs to neither the standard library, rlspark, Spark nor an
installed package, however the import path reaches it.
"""

import dis
import io
import os
import re
import site
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

from rlspark.runtime.bundle import File, is_bundled
from rlspark.runtime.serialization import Pickler

_LIBRARIES = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
] + [Path(__file__).resolve().parents[1]]
_LIBRARY_FOLDER = re.compile(r"/((site|dist)-packages|[^/]+\.egg|python/pyspark)/")


def is_installed(path: Path) -> bool:
    """Whether it belongs to this Python's own libraries, or to rlspark."""
    return any(map(path.resolve().is_relative_to, _LIBRARIES))


def is_own(path: str | None) -> bool:
    if not path or not path.endswith(".py"):
        return False
    real = Path(path).resolve()
    if _LIBRARY_FOLDER.search(str(real)) or is_installed(real):
        return False
    file = Path(os.path.abspath(path))
    for folder in file.parents:
        with suppress(OSError):  # inside an archive, or on another machine
            if str(file.relative_to(folder)) in _installed_files(folder, folder.stat().st_mtime_ns):
                return False
    return True


def with_own_line(error: BaseException) -> str:
    """The error, with the last line of the user's own code that led to it, or else the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in reversed(frames) if is_own(frame.filename)), frames[-1])
    where = "" if isinstance(error, SyntaxError) else f" ({place.filename}, line {place.lineno})"  # that names its own
    return f"{type(error).__name__}: {error}{where}"


@lru_cache(maxsize=256)
def _installed_files(folder: Path, modified_at: int) -> frozenset[str]:
    """What an installer put in `folder`, as with `pip install --target`. The user's own files may lie beside those."""
    # An editable install has no RECORD here, and lists the user's own sources in its place.
    installed = (each for each in metadata.distributions(path=[str(folder)]) if each.read_text("RECORD"))
    return frozenset(str(file) for each in installed for file in each.files or ())


def pickle_with_imports(value: object) -> tuple[bytes, set[str]]:
    """`value` as a pickle, and the modules that the pickle refers to or that its functions import."""
    imports: set[str] = set()

    class Recorder(Pickler):
        def reducer_override(self, value: object) -> object:
            if isinstance(value, ModuleType):
                imports.add(value.__name__)
            elif isinstance(value, type | FunctionType | BuiltinFunctionType):
                imports.add(str(value.__module__))
            elif isinstance(value, CodeType):
                imports.update(_imports_in(value, package=""))
            return super().reducer_override(value)

    buffer = io.BytesIO()
    Recorder(buffer).dump(value)
    return buffer.getvalue(), imports


def own_modules(names: Iterable[str], beside: Path | None = None) -> dict[str, File]:
    """The user's own modules among `names`, and those that they import in turn, looked for in `beside` first."""
    found: dict[str, File] = {}
    seen = {"__main__", ""}
    waiting = sorted(names)
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        path = _locate(name, beside)
        if path is None or not is_own(str(path)) or not path.parent.is_dir():
            continue
        # A namespace package has no file, and travels as an empty one.
        found[name] = File(str(path), path.read_bytes() if path.exists() else b"")
        parent = name.rpartition(".")[0]
        waiting += [parent, *imported_by({name: found[name]})]
    return dict(sorted(found.items()))


def imported_by(modules: Mapping[str, File]) -> set[str]:
    """Every name that an import statement in these modules may load as a module."""
    names: set[str] = set()
    for name, module in modules.items():
        names |= _imports_in_source(module.content, name if module.is_package else name.rpartition(".")[0])
    return names


@lru_cache(maxsize=1024)
def _imports_in_source(source: bytes, package: str) -> frozenset[str]:
    # Python reports these faults, with their place, if the module is ever run.
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        return frozenset(_imports_in(compile(source, "<source>", "exec", dont_inherit=True), package))
    return frozenset()


def _imports_in(code: CodeType, package: str) -> Iterator[str]:
    """Read from bytecode, because a function from a notebook has no source."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, members, statement in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if statement.opname == "IMPORT_NAME":
            with suppress(ImportError):  # a relative import that leads nowhere
                base = resolve_name("." * level.argval + statement.argval, package)
                yield base
                yield from (f"{base}.{member}" for member in members.argval or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports_in(constant, package)


def _locate(name: str, beside: Path | None) -> Path | None:
    """The file behind a module, found without importing it."""
    loaded = sys.modules.get(name)
    if getattr(loaded, "__file__", None) and not (beside and is_bundled(name)):
        return Path(str(loaded and loaded.__file__))
    parent, _, child = name.rpartition(".")
    if parent:
        package = _locate(parent, beside)
        folders = [str(package.parent)] if package and package.name == "__init__.py" else []
    else:
        folders = [*([str(beside)] if beside else []), *sys.path]
    spec = None if name in sys.builtin_module_names else PathFinder.find_spec(child, folders)
    if spec and spec.origin:
        return Path(spec.origin)
    return Path(next(iter(spec.submodule_search_locations or [])), "__init__.py") if spec else None
