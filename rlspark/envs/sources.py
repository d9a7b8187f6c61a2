"""Finds the code behind each way of naming an environment."""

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
from typing import Any, NamedTuple, TypeAlias

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlspark.envs import own_code
from rlspark.errors import InputError, unknown_name
from rlspark.runtime.bundle import Bundle, File, forget, read_file, read_on_import
from rlspark.sim.bullet import client as bullet
from rlspark.sim.files import read_from_disk
from rlspark.tasks.task import RobotTask

Creator: TypeAlias = EnvSpec | Callable[..., object]

_FORMS = "a Gymnasium id, 'module:Id', 'file.py:factory', or a class or function that returns an environment"
_FILE_MODULE = "_rlspark_file_"


class Source(NamedTuple):
    """A creator, the text that finds it again in another program (if any does), and the user's files behind it."""

    creator: Creator
    reference: str | None
    modules: dict[str, File]


def name_of(env: object) -> str:
    """What to call it in messages."""
    if isinstance(env, str):
        return env
    return str(getattr(env, "id", getattr(env, "__name__", type(env).__name__)))


def resolve(env: object) -> Source:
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


def reference_to(creator: object) -> str | None:
    """The 'file.py:name' or 'module:name' by which another program finds a class or function."""
    name = getattr(creator, "__qualname__", "<")
    module = sys.modules.get(getattr(creator, "__module__", ""))
    path = getattr(module, "__file__", None)
    if "<" in name or module is None or path is None or not Path(path).is_file():
        return None
    # Loading a script that has no main guard would run its training again.
    if module.__name__ == "__main__" and b"__main__" not in Path(path).read_bytes():
        return None
    if own_code.is_own(path) and not module.__package__:
        return f"{Path(path).resolve()}:{name}"
    return f"{module.__spec__.name if module.__spec__ else module.__name__}:{name}"


def registered_ids_in(code: bytes) -> list[EnvSpec]:
    """The registry's entries for the ids that `code` spells out, which it may pass to `gymnasium.make`."""
    register([])
    return [_portable(spec) for name, spec in sorted(gymnasium.registry.items()) if name.encode() in code]


def is_built_in(spec: EnvSpec | None) -> bool:
    """Whether it is one of Gymnasium's or PyBullet's own environments, which read no `Robot`."""
    return spec is not None and str(spec.entry_point).startswith(("gymnasium.envs.", bullet.PACKAGE))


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
        if home == "__main__" or own_code.own_modules([home]):
            entry_point: Any = load_env_creator(spec.entry_point)
            return replace(spec, entry_point=entry_point)
    return spec


def _member(module: ModuleType, name: str, home: str) -> Creator:
    """The class or function `name` of `module`, or else the id that importing it has registered."""
    member: object = module
    for part in name.split("."):
        member = getattr(member, part, None)
    if callable(member):
        return member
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


def _run_file(path: Path) -> tuple[ModuleType, dict[str, File]]:
    """Loads a file under a name made from its content, so that an edited file is a new module.

    It is also run again if a robot that it read has been edited.
    """
    try:
        main = File(str(path), path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the environment's file {path}: {error.strerror}.") from None
    importlib.invalidate_caches()
    modules = own_code.own_modules(own_code.imported_by({_FILE_MODULE: main}), beside=path.parent)
    name = _FILE_MODULE + Bundle(modules | {_FILE_MODULE: main}).digest[:16]
    modules[name] = main
    try:
        robots = {typed: read_file(typed, read_from_disk) for typed in read_on_import(modules)}
    except InputError:  # running the file again says what is wrong, if it still needs that robot
        robots = {}
        forget(modules)
    try:
        with Bundle(modules, robots).open(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            return importlib.import_module(name), modules
    except Exception as error:
        hint = " rlspark runs Gymnasium: `import gymnasium as gym`." if getattr(error, "name", "") == "gym" else ""
        raise InputError(f"Loading {path} failed with {own_code.with_own_line(error)}.{hint}") from error
