"""Decides what a stored description of an environment may load and call, since anyone may have written it.

It may name a registered id, the class of an environment or a task, or the user's own function that returns one.
It may not name any other function, or code that lies in a run folder. What the user names in a call is not checked.
"""

import inspect
import json
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlspark.envs import own_code, sources
from rlspark.envs.origins import Origins
from rlspark.errors import InputError
from rlspark.runtime.bundle import File
from rlspark.tasks.task import RobotTask

_RUN_FILE = "run.json"
_OWN_FILE = "_own_file_"
_ENVIRONMENT_PACKAGE = re.compile(rb"gymnasium|rlspark")
_NO_FACTORY = "is neither the class of an environment or a task, nor your own function that is seen to return one"
_MODULE_AND_NAME = re.compile(r"([^:]+\.py|[\w.]+):[A-Za-z_][\w./-]*")


def resolve(reference: str) -> sources.Source:
    """The code behind `reference`, such as "robot.py:make", if a run folder may name it. Or else `InputError`."""
    _check_source(str(reference))
    source = sources.resolve(reference)
    if not _builds_environments(source.creator):
        raise _refusal(reference, _NO_FACTORY)
    return source


def check_arguments(value: object) -> None:
    """Refuses a recorded "module:Id" that a run could not name itself, since `gymnasium.make` imports that module."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            check_arguments(item)
    elif isinstance(value, str) and (found := _MODULE_AND_NAME.fullmatch(value)) and _is_code(found[1]):
        try:
            _check_source(value)
        except InputError as error:
            raise InputError(f"{error} It is an argument, which you can give again with --env-arg.") from None


def _is_code(home: str) -> bool:
    """The top of an installed package is safe to import, and a text such as "jax:cpu" only looks like code."""
    if home.endswith(".py"):
        return True
    specs = list(_specs_of(home))
    if home in sys.stdlib_module_names or specs[-1] is None:
        return False
    return len(specs) > 1 or not all(map(_is_in_library, _places_of(specs[-1])))


def _is_in_library(path: Path) -> bool:
    """Like `not own_code.is_own`, for a folder or a compiled module too."""
    return not own_code.is_own(str(path.with_suffix(".py")))


def _check_source(reference: str) -> None:
    """Decides without running anything, since loading a script may do anything."""
    home = reference.rpartition(":")[0]
    if home.endswith(".py"):
        path = Path(home).expanduser().resolve()
        if not own_code.is_own(str(path)):
            raise _refusal(reference, "is not in a file of your own")
        _check_own_file(reference, path, _OWN_FILE, beside=path.parent)
    elif home:
        _check_module(reference, home)


def _check_module(reference: str, name: str) -> None:
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names or "__main__" in parts:
        raise _refusal(reference, "is not the code of an environment")
    paths = []
    for spec in _specs_of(name):
        if spec is None:
            raise InputError(f"There is no module {name!r} here.")
        paths += _places_of(spec)
    for path in paths:
        _check_place(reference, path)
    if own_code.is_own(str(paths[-1])):
        _check_own_file(reference, paths[-1], name, beside=Path.cwd())
    elif not _has_environments(paths[0]):
        raise _refusal(reference, "is in a package that uses neither Gymnasium nor rlspark")


def _places_of(spec: ModuleSpec) -> list[Path]:
    """A module's file, or the folders of a namespace package."""
    return list(map(Path, [spec.origin] if spec.origin else spec.submodule_search_locations or ()))


def _has_environments(path: Path) -> bool:
    """Whether a package that is not the user's own may hold any. `path` is its first file, or its folder."""
    folder = path.parent if path.stem == "__init__" else path
    if not folder.exists():
        return True  # inside an archive that the user has put on the import path
    if not folder.is_dir() and path.suffix != ".py":
        return _is_in_library(path)  # compiled code cannot be read
    files = folder.rglob("*.py") if folder.is_dir() else [path]
    return any(_ENVIRONMENT_PACKAGE.search(file.read_bytes()) for file in files)


def _specs_of(module: str) -> Iterator[ModuleSpec | None]:
    """Of each package on the way to a module, and its own, found without importing any. None if one is missing."""
    folders = None
    for name in accumulate(module.split("."), "{}.{}".format):
        spec = None
        with suppress(ValueError, KeyError, ImportError):
            if folders is None:
                spec = find_spec(name) or PathFinder.find_spec(name, [str(Path.cwd())])
            else:
                spec = PathFinder.find_spec(name.rpartition(".")[2], folders)
        yield spec
        folders = list(spec.submodule_search_locations or ()) if spec else []


def _check_own_file(reference: str, path: Path, module: str, beside: Path) -> None:
    _check_place(reference, path)
    if not path.is_file():
        return  # loading it will say so
    main = File(str(path), path.read_bytes())
    package = module if main.is_package else module.rpartition(".")[0]
    modules = own_code.own_modules([package, *own_code.imported_by({module: main})], beside) | {module: main}
    for each in modules.values():
        _check_place(reference, Path(each.path))
    name = reference.rpartition(":")[2]
    try:
        is_factory = any(map(_is_library_factory, Origins(modules).of(f"{module}.{name}")))
    except SyntaxError as error:
        raise InputError(f"Reading {path} failed with {own_code.with_own_line(error)}.") from None
    is_id = not re.fullmatch(r"[\w.]+", name) or any(_quotes_id(each.content, name) for each in modules.values())
    if not is_factory and not (is_id and any(b"register" in each.content for each in modules.values())):
        raise _refusal(reference, _NO_FACTORY)


def _quotes_id(source: bytes, name: str) -> bool:
    """Whether it spells out `name` as an id, which may be given without its version."""
    return re.search(rf"""["']{re.escape(name)}(-v\d+)?["']""".encode(), source) is not None


def _is_library_factory(dotted: str) -> bool:
    """Whether a name that is not defined in the user's own code may make an environment."""
    parts = dotted.split(".")
    if parts[0] in sys.stdlib_module_names or "__main__" in parts:
        return False
    if (package := next(_specs_of(parts[0]))) is None:
        return True  # the user's file adds it to the import path, or else fails to load
    if not any(map(_has_environments, _places_of(package))):
        return False
    try:
        found = pkgutil.resolve_name(dotted)
    except (ImportError, AttributeError, ValueError):
        return False
    if isinstance(found, type):
        return _builds_environments(found)
    return parts[-1].startswith("make") if parts[0] in ("rlspark", "gymnasium") else callable(found)


def _check_place(reference: str, path: Path) -> None:
    for folder in (path.resolve(), *path.resolve().parents):
        if _is_run_folder(folder) and not own_code.is_installed(path):
            raise _refusal(reference, f"is code that lies in the run folder {folder}")


def _is_run_folder(folder: Path) -> bool:
    try:
        content = json.loads((folder / _RUN_FILE).read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(content, dict) and {"format", "environment", "algorithm"} <= content.keys()


def _builds_environments(creator: object) -> bool:
    if isinstance(creator, type):
        return issubclass(creator, gymnasium.Env | gymnasium.vector.VectorEnv | RobotTask)
    if isinstance(creator, partial):
        return creator.func in (gymnasium.make, gymnasium.make_vec) or _builds_environments(creator.func)
    if isinstance(creator, EnvSpec) or _is_registered(creator):
        return True
    function = inspect.unwrap(creator if inspect.isroutine(creator) else type(creator).__call__)
    code = getattr(function, "__code__", None)
    return code is not None and own_code.is_own(code.co_filename)


def _is_registered(creator: object) -> bool:
    reference = f"{getattr(creator, '__module__', '')}:{getattr(creator, '__qualname__', '')}"
    return any(spec.entry_point in (creator, reference) for spec in gymnasium.registry.values())


def _refusal(reference: str, reason: str) -> InputError:
    return InputError(f"The run names {reference}, which {reason}, so the run alone does not get to use it.")
