"""run.json: what was trained, in enough detail to rebuild the environment and to resume with the same settings."""

import json
import os
import platform
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import TypedDict

from rlspark.errors import InputError
from rlspark.learn.protocol import AnyAlgorithm
from rlspark.runs.settings import settings_of
from rlspark.runs.store.migrations import Manifest as Manifest
from rlspark.runs.store.migrations import current_format, migrate_manifest, require_readable
from rlspark.settings import is_open
from rlspark.storage.json_values import as_text, encode
from rlspark.version import VERSION

_PACKAGES = ("numpy", "gymnasium", "jax", "llvmlite", "pybullet", "mujoco", "pyspark")


class Cpu(TypedDict):
    """`name` is for people. CPUs with the same `rounding` give a run the same bits."""

    name: str
    rounding: str


def new_manifest(**entries: object) -> Manifest:
    packages = {"python": platform.python_version(), "rlspark": VERSION, **_versions()}
    return {"format": current_format(), **entries, "packages": packages, "stop_reason": None}


def describe_algorithm(algorithm: AnyAlgorithm, asked: AnyAlgorithm) -> Manifest:
    """`asked` is the algorithm before its `resolve`. The settings that it left open are listed as unresolved."""
    left_open = [name for name, value in settings_of(asked).items() if is_open(value)]
    settings = encode_settings(settings_of(algorithm))
    return {"name": type(algorithm).__name__, "settings": settings, "unresolved": left_open}


def encode_settings(settings: Mapping[str, object]) -> dict[str, object]:
    return {name: encode(list(value) if type(value) is tuple else value, name) for name, value in settings.items()}


def parse_manifest(content: bytes, source: str) -> Manifest:
    try:
        manifest: Manifest = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is damaged: {error}. Restore it, or choose another folder.") from error
    match manifest:
        case {
            "format": int(),
            "environment": {"name": str(), "source": str() | None, "kwargs": dict()},
            "algorithm": {"name": str(), "settings": dict()},
            "seed": int(),
        }:
            manifest = migrate_manifest(manifest, source)
            match manifest:
                case {
                    "engine": str(),
                    "simulator": str() | None,
                    "task": dict() | None,
                    "options": dict(),
                    "algorithm": {"unresolved": list()},
                    "stop_reason": str() | None,
                }:
                    return manifest
        case {"format": int(found)}:
            require_readable(found, source)
    raise InputError(f"{source} is damaged: it does not describe an rlspark run. Restore it, or choose another folder.")


def environment_name(name: str) -> str:
    # A driver that comes back on another machine finds the same file in another folder.
    return os.path.basename(name) if ".py:" in name else name


def setting_label(name: str) -> str:
    """A setting may be named like another part of a run, as LocalAveraging's `algorithm` is."""
    return f"the setting {name}" if name in ("environment", "algorithm", "seed") else name


def identity(manifest: Manifest) -> dict[str, str]:
    """The seed, the environment and every setting, as text by name."""
    environment, algorithm = manifest["environment"], manifest["algorithm"]
    return {
        "environment": environment_name(environment["name"]),
        **{f"env.{name}": as_text(value) for name, value in environment["kwargs"].items()},
        "algorithm": algorithm["name"],
        "seed": str(manifest["seed"]),
        **{setting_label(name): as_text(value) for name, value in algorithm["settings"].items()},
    }


def value_text(name: str, value: object) -> str:
    """A setting or an argument as it appears in a label, with secrets masked."""
    data = encode(value, name)
    return data if isinstance(data, str) else as_text(data)


@cache
def _versions() -> dict[str, str]:
    return {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}
