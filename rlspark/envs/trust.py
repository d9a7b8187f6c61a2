"""Decides what a stored description of an environment may load and call, since anyone may have written it.

It may name a registered id, the class of an environment or a task, or a function in the user's own environment code.
It may not name any other function, or code that lies in a run folder. What the user names in a call is not checked.
"""

import dis
import inspect
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlspark.core.errors import InputError
from rlspark.envs import shipping, sources
from rlspark.robots.task import RobotTask

_RUN_FILE = "run.json"
# Code that builds an environment imports something named like this. Loading any other script might do anything.
_ENVIRONMENT_IMPORT = re.compile(r"(?i)gym|env(?!iron)|shimmy|rlspark")


def trusted(reference: str) -> str:
    """`reference`, such as "robot.py:make", if a run folder may name it. Otherwise raises `InputError`."""
    home = str(reference).rpartition(":")[0]
    if home.endswith(".py"):
        path = Path(home).expanduser().resolve()
        if not shipping.is_own(str(path)):
            raise _refusal(reference, "is not in a file of your own")
        _check_own_file(reference, path, package="", beside=path.parent)
    elif home:
        _check_module(reference, home)
    if not _builds_environments(sources.resolve(reference).creator):
        raise _refusal(reference, "is neither the class of an environment or a task, nor your own function for one")
    return reference


def _check_module(reference: str, name: str) -> None:
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names or "__main__" in parts:
        raise _refusal(reference, "is not the code of an environment")
    *packages, path = _files_of(parts)
    for file in (*packages, path):
        _check_place(reference, file)
    if shipping.is_own(str(path)):
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        _check_own_file(reference, path, package, beside=Path.cwd())


def _files_of(parts: list[str]) -> Iterator[Path]:
    """The file or the folder of each package on the way to a module, and its own, found without importing any."""
    folders = None
    for name in accumulate(parts, "{}.{}".format):
        spec = None
        with suppress(ValueError, KeyError):
            if folders is None:
                spec = find_spec(name) or PathFinder.find_spec(name, [str(Path.cwd())])
            else:
                spec = PathFinder.find_spec(name.rpartition(".")[2], folders)
        if spec is None:
            raise InputError(f"There is no module {name!r} here.")
        folders = list(spec.submodule_search_locations or ())
        yield from map(Path, [spec.origin] if spec.origin else folders)


def _check_own_file(reference: str, path: Path, package: str, beside: Path) -> None:
    _check_place(reference, path)
    if not path.is_file():
        return  # loading it will say so
    imports = list(shipping.imported_names(path.read_bytes(), package))
    for module in shipping.own_modules(imports, beside).values():
        _check_place(reference, Path(module.path))
        imports += shipping.imported_names(module.source)
    if not any(map(_ENVIRONMENT_IMPORT.search, imports)):
        raise _refusal(reference, "is in a file that imports neither Gymnasium nor rlspark")


def _check_place(reference: str, path: Path) -> None:
    for folder in (path.resolve(), *path.resolve().parents):
        if _is_run_folder(folder) and not shipping.is_installed(path):
            raise _refusal(reference, f"is code that lies in the run folder {folder}")


def _is_run_folder(folder: Path) -> bool:
    try:
        content = json.loads((folder / _RUN_FILE).read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(content, dict) and {"format", "environment", "algorithm"} <= content.keys()


def _builds_environments(creator: Any) -> bool:
    if isinstance(creator, type):
        return issubclass(creator, gymnasium.Env | gymnasium.vector.VectorEnv | RobotTask)
    if isinstance(creator, partial):
        return creator.func in (gymnasium.make, gymnasium.make_vec) or _builds_environments(creator.func)
    if isinstance(creator, EnvSpec) or _is_registered(creator):
        return True
    function = inspect.unwrap(creator if inspect.isroutine(creator) else type(creator).__call__)
    code = getattr(function, "__code__", None)
    if code is None or not shipping.is_own(code.co_filename):
        return False
    steps = pairwise(step.opname for step in dis.get_instructions(code))
    return any(step == "RETURN_VALUE" and before != "LOAD_CONST" for before, step in steps)


def _is_registered(creator: Any) -> bool:
    reference = f"{getattr(creator, '__module__', '')}:{getattr(creator, '__qualname__', '')}"
    return any(spec.entry_point in (creator, reference) for spec in gymnasium.registry.values())


def _refusal(reference: str, reason: str) -> InputError:
    return InputError(f"The run names {reference}, which {reason}, so the run alone does not get to use it.")
