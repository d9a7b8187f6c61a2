"""Raw results on disk: one JSON file for each benchmark, with the machine and the versions that gave it."""

import json
import platform
import re
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from rlspark.errors import InputError
from scripts.bench import Results, peers

_FORMAT = 1
_OURS = ("pyspark", "jax", "pybullet", "mujoco")
_PEERS = ("ray", "dask", "stable_baselines3", "evotorch", "torch")

Record = dict[str, Any]


def save(file: Path, results: Results, cores: int, seconds: float) -> None:
    record = {
        "format": _FORMAT,
        "date": datetime.now(UTC).date().isoformat(),
        "machine": f"{cores} cores of {_processor()}, {platform.system()}, Python {platform.python_version()}",
        "packages": _versions(_OURS) + _versions(_PEERS, path=peers.package_folders()),
        "seconds": round(seconds),
        "results": results,
    }
    file.write_text(json.dumps(record, indent=1))


def load(folder: Path) -> dict[str, Record]:
    records = {file.stem: json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))}
    for name, record in records.items():
        if record.get("format") != _FORMAT:
            raise InputError(f"{folder / name}.json is not of format {_FORMAT}. Remove it, and measure again.")
    return records


def provenance(records: dict[str, Record]) -> str:
    if not records:
        return "Not measured."
    dates, machines = (sorted({record[key] for record in records.values()}) for key in ("date", "machine"))
    packages = dict.fromkeys(package for record in records.values() for package in record["packages"])
    return f"Measured on {' and '.join(dates)} on {'; and on '.join(machines)}.\nVersions: {', '.join(packages)}."


def _versions(names: tuple[str, ...], **where: Any) -> list[str]:
    return [f"{name} {found.version}" for name in names for found in distributions(name=name, **where)]


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()
