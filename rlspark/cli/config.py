"""The TOML config of `rlspark train` and `rlspark sweep`. Its keys are their flags, and a flag given wins."""

import argparse
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rlspark.errors import InputError, unknown_name

MAX_BYTES = 1_000_000
_ALIASES = {"algorithm": "algo", "environment": "env", "settings": "set", "env_args": "env_arg"}
_ALIASES |= {"eval_env_args": "eval_env_arg"}
_TABLES = ("set", "env_arg", "eval_env_arg", "vary", "vary_env")


def apply_config(arguments: argparse.Namespace, flags: Iterable[argparse.Action]) -> dict[str, dict[str, Any]]:
    """Fills the flags that were not given from the --config file, and returns its tables."""
    actions = {action.dest: action for action in flags if action.dest not in ("help", "config")}
    tables: dict[str, dict[str, Any]] = {name: {} for name in _TABLES}
    seen = set()
    for key, value in ({} if arguments.config is None else _read(arguments.config)).items():
        name = key.lower().replace("-", "_")
        name = _ALIASES.get(name, name)
        if name not in actions:
            hint = " An algorithm's settings go under [settings]." if name not in _TABLES else ""
            known = {*actions, *_ALIASES} - {"set", "env_arg", "eval_env_arg"}
            raise InputError(f"{arguments.config}: {unknown_name('key', key, known)}{hint}")
        if name in seen:
            raise InputError(f"{arguments.config}: {key} is given twice, in two spellings. Keep one.")
        seen.add(name)
        if name in _TABLES:
            if not isinstance(value, dict):
                raise InputError(f"{arguments.config}: {key} must be a table. Put its entries under a line [{key}].")
            tables[name] |= dict(_dotted(value)) if name in ("set", "vary") else value
        else:
            checked = _as_flag_value(actions[name], value, f"{arguments.config}: {key}")
            if getattr(arguments, name) is None:
                setattr(arguments, name, checked)
    return tables


def _read(path: str) -> dict[str, object]:
    try:
        with Path(path).expanduser().open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is larger than the {MAX_BYTES:,} bytes that a config file may have.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{path} is not valid TOML: {error}. Lines read key = "text" or key = 0.5.') from error


def _dotted(table: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """The entries under dotted keys. A nested table's `name` chooses the inner algorithm."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((key if inner == "name" else f"{key}.{inner}", item) for inner, item in _dotted(value))
        else:
            yield key, _with_none(value)


def _with_none(value: object) -> object:
    """TOML has no null, so a setting takes the word."""
    if isinstance(value, list):
        return [_with_none(item) for item in value]
    return None if isinstance(value, str) and value.lower() == "none" else value


def _as_flag_value(action: argparse.Action, value: object, where: str) -> object:
    is_switch = action.nargs == 0 or action.const is True
    if is_switch and isinstance(value, bool):
        return value
    if action.nargs == 0:
        raise InputError(f"{where} must be true or false, not {value!r}.")
    if action.dest in ("py_files", "seeds", "log_info") and isinstance(value, list):
        value = "".join(f"{item}," for item in value)
    if isinstance(value, bool | list | dict):
        raise InputError(f"{where} must be one number or text, not {value!r}.")
    try:
        converted = action.type(str(value)) if callable(action.type) else str(value)
    except (argparse.ArgumentTypeError, ValueError) as error:
        raise InputError(f"{where}: {error}.") from error
    return [converted] if action.dest == "py_files" else converted
