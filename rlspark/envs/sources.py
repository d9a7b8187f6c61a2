"""Finds the code behind each way of naming an environment."""

import hashlib
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias, cast

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlspark.envs import shipping
from rlspark.envs.shipping import Module
from rlspark.errors import InputError, unknown_name
from rlspark.sim.bullet import client as bullet
from rlspark.sim.files import read_files, travel
from rlspark.tasks.task import RobotTask

Creator: TypeAlias = EnvSpec | Callable[..., Any]

_FORMS = "a Gymnasium id, 'module:Id', 'file.py:factory', or a class or function that returns an environment"
_FILE_MODULE = "_rlspark_file_"
_ROBOT = "robot file "


class Source(NamedTuple):
    """A creator, the text that finds it again in another program (if any does), and the user's files behind it."""

    creator: Creator
    reference: str | None
    modules: dict[str, Module]


def resolve(env: Any) -> Source:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise InputError(
            f"{env} is a live environment, and each worker has to build its own. "
            "Pass its id, its class or a function that builds it."
        )
    if isinstance(env, EnvSpec):
        return Source(_portable(env), env.id, {})
    if isinstance(env, RobotTask):
        return Source(partial(copy, env), None if vars(env) else reference_to(type(env)), {})
    if callable(env):
        return Source(env, reference_to(env), {})
    if not isinstance(env, str) or not env:
        raise InputError(f"An environment is {_FORMS}, not {env!r}.")
    if env.endswith(".py"):
        raise InputError(f"Name the class or function in {env} that builds the environment, as in '{env}:make'.")
    home, _, name = env.rpartition(":")
    if not home:
        return Source(_registered(name), env, {})
    if home.endswith(".py"):
        path = Path(home).expanduser().resolve()
        module, modules = _run_file(path)
        return Source(_member(module, name, home), f"{path}:{name}", modules)
    return Source(_member(_import(home), name, home), env, {})


def reference_to(creator: Any) -> str | None:
    """The 'file.py:name' or 'module:name' by which another program finds a class or function."""
    name = getattr(creator, "__qualname__", "<")
    module = sys.modules.get(getattr(creator, "__module__", ""))
    path = getattr(module, "__file__", None)
    if "<" in name or module is None or path is None or not Path(path).is_file():
        return None
    # Loading a script that has no main guard would run its training again.
    if module.__name__ == "__main__" and b"__main__" not in Path(path).read_bytes():
        return None
    if shipping.is_own(path) and not module.__package__:
        return f"{Path(path).resolve()}:{name}"
    return f"{module.__spec__.name if module.__spec__ else module.__name__}:{name}"


def registered_ids_in(code: bytes) -> list[EnvSpec]:
    """The registry's entries for the ids that `code` spells out, which it may pass to `gymnasium.make`."""
    register([])
    return [_portable(spec) for name, spec in sorted(gymnasium.registry.items()) if name.encode() in code]


def robots_read_by(modules: dict[str, Module]) -> travel.FilesByPath:
    """The robots' files that these modules read as they were imported."""
    return {typed: files for name in modules for typed, files in travel.read_on_import.get(name, {}).items()}


def with_robot_digests(modules: dict[str, Module]) -> dict[str, Module]:
    """`modules` with a stand-in for each robot that they read, so that a worker loads them afresh if that changes."""
    robots = sorted(robots_read_by(modules).items())
    return modules | {_ROBOT + typed: Module(typed, files.digest.encode()) for typed, files in robots}


def may_make_robots(creator: Creator, code: bytes) -> bool:
    """Whether building the environment may read a robot's file. `code` is all of the user's behind it."""
    inner = creator.func if isinstance(creator, partial) else creator
    return b"Robot" in code or (isinstance(inner, type) and issubclass(inner, RobotTask))


def register(specs: list[EnvSpec]) -> None:
    """Puts the PyBullet robots and `specs` in this process's registry."""
    with suppress(ModuleNotFoundError):
        importlib.import_module(bullet.PACKAGE)  # does not load PyBullet itself
    gymnasium.registry.update({spec.id: spec for spec in specs})


def _registered(name: str) -> EnvSpec:
    register([])
    versions = [spec for spec in gymnasium.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]
    if not versions:
        if "BulletEnv" in name:
            bullet.require_installed()
        unknown = unknown_name("environment", name, filter(_is_usable, gymnasium.registry))
        raise InputError(f"{unknown} If a package registers it, name that module too: 'module:{name}'.")
    return _portable(max(versions, key=lambda spec: spec.version or 0))


def _is_usable(name: str) -> bool:
    # Gymnasium keeps its retired ids registered, each with a function of its own that only raises.
    return not getattr(gymnasium.registry[name].entry_point, "__module__", "").startswith("gymnasium.")


def _portable(spec: EnvSpec) -> EnvSpec:
    """`spec` with the user's own entry point as an object, so that pickling it brings the code along."""
    if isinstance(spec.entry_point, str):
        home = spec.entry_point.partition(":")[0]
        if home == "__main__" or shipping.own_modules([home]):
            entry_point: Any = load_env_creator(spec.entry_point)
            return replace(spec, entry_point=entry_point)
    return spec


def _member(module: ModuleType, name: str, home: str) -> Creator:
    """The class or function `name` of `module`, or else the id that importing it has registered."""
    member: Any = module
    for part in name.split("."):
        member = getattr(member, part, None)
    if callable(member):
        return cast(Creator, member)
    if member is not None:
        raise InputError(f"{home}:{name} is {member!r}. Name a class or function that builds the environment.")
    defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    if "-" in name or not defined or any(name in (spec.id, spec.name) for spec in gymnasium.registry.values()):
        return _registered(name)
    raise unknown_name(f"name in {home}", name, defined)


def _import(name: str) -> ModuleType:
    top = name.partition(".")[0]
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a module nor a .py file. An environment is {_FORMS}.")
    # `python -m rlspark` looks in the working directory, so the installed command has to as well.
    if top not in sys.modules and importlib.util.find_spec(top) is None:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot import {name!r}: {error}. Install it, or name a file: 'robot.py:make'.") from None


def _run_file(path: Path) -> tuple[ModuleType, dict[str, Module]]:
    """Loads a file under a name made from its content, so that an edited file is a new module."""
    try:
        main = Module(str(path), path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the environment's file {path}: {error.strerror}.") from None
    importlib.invalidate_caches()
    modules = shipping.own_modules(shipping.imported_names(main.source), beside=path.parent)
    name = _FILE_MODULE + hashlib.sha256(repr((main, modules)).encode()).hexdigest()[:16]
    modules[name] = main
    shipping.install(modules)
    if _has_edited_robot(modules):
        for stale in modules:
            sys.modules.pop(stale, None)
            travel.read_on_import.pop(stale, None)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            return importlib.import_module(name), modules
    except Exception as error:
        hint = " rlspark runs Gymnasium: `import gymnasium as gym`." if getattr(error, "name", "") == "gym" else ""
        raise InputError(f"Loading {path} failed with {shipping.with_own_line(error)}.{hint}") from error


def _has_edited_robot(modules: dict[str, Module]) -> bool:
    try:
        return any(read_files(typed).digest != files.digest for typed, files in robots_read_by(modules).items())
    except InputError:
        return True
