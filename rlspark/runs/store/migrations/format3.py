"""From format 2 to format 3."""

import re
from dataclasses import replace
from typing import Any

from rlspark.errors import InputError
from rlspark.runs.options import Options
from rlspark.runs.store.metrics import Record
from rlspark.runs.store.migrations.step import Manifest
from rlspark.storage.changes import Change
from rlspark.storage.secrets import without_credentials


def pin_simulator(manifest: Manifest) -> Manifest:
    """Format 2 had only PyBullet for a robot. It recorded no budget and nothing of a task, so those stay unknown."""
    tracking = {"mlflow": manifest["mlflow"]["experiment"]} if "mlflow" in manifest else {}
    manifest = {key: _date_digests(entry) for key, entry in manifest.items()}
    pinned = {"simulator": "pybullet"}
    evaluation = {"eval_environment": manifest["eval_environment"] | pinned} if "eval_environment" in manifest else {}
    # A robot had a motor on every joint, and an MJCF file gave it none of its settings.
    defaults = pinned | {"motor_on_each_joint": True, "timestep": 1 / 240, "joint_positions": 0.0}
    robots = pinned | {"robot_defaults": defaults | {"self_collision": False}, "task": None}
    return manifest | robots | evaluation | {"options": manifest.get("options", {}) | tracking}


def _date_digests(data: Any) -> Any:
    """Marks the digests of a function's texts, which were taken after format 2's own masking of credentials."""
    match data:
        case {"$withheld": str(what)} if what.startswith("text ") and "parts" not in data:
            return data | {"format": 2}
        case dict():
            return {key: _date_digests(child) for key, child in data.items()}
        case list():
            return [_date_digests(child) for child in data]
    return data


def is_only_masked_otherwise(change: Change) -> bool:
    """Whether it is one text, in which an earlier format saw fewer credentials, or took a container for a login."""
    match change.before, change.now:
        case {"format": 2}, {"kind": "address"}:
            return True  # the digests cannot be compared
        case (({"$withheld": str(before)} | str(before)), ({"$withheld": str(now)} | str(now))):
            return without_credentials(before) in (now, re.sub(r"://[^/@]+@", "://***@", now))
    return False


def without_stored_budget(usual: Options, stored: Manifest, records: list[Record], folder: str) -> Options:
    """The options of a resume that names no budget, for a run of format 1 or 2, which did not store its own."""
    if stored.get("stop_reason") == "iterations":
        return replace(usual, steps=None, iterations=len(records))
    if stored.get("stop_reason") in ("steps", "target_return"):
        return replace(usual, steps=int(records[-1]["steps"]), iterations=None)
    if len(records) > 1 and usual.goal_reached(records[-2]) in ("steps", "iterations"):
        raise InputError(
            f"{folder} stopped at {records[-1]['steps']:,} steps, short of a budget that an earlier version of "
            "rlspark did not record. Give it once with --steps (steps=)."
        )
    return usual
