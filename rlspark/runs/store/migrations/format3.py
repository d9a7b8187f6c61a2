"""From format 2 to format 3."""

from typing import Any

from rlspark.runs.store.migrations.step import Manifest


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
