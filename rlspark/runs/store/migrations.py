"""Brings what an earlier version stored up to today's format.

To change what run.json or an algorithm's state holds, append a `Migration`. That also raises the format's number.
"""

import uuid
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rlspark.core.errors import InputError

Manifest = dict[str, Any]


class Migration(NamedTuple):
    """The step from one format to the next.

    Attributes:
        manifest: Returns run.json's content in the next format.
        state: Returns the checkpoint's state in the next format. It also gets the manifest in today's format, because
            each file has its own number and a kill can leave run.json ahead of the checkpoint, and the run's Simulator.
    """

    manifest: Callable[[Manifest], Manifest]
    state: Callable[[Any, Manifest, Any], Any]


def _pin_defaults(manifest: Manifest) -> Manifest:
    """Format 1 had one engine, and left some settings open, which today's defaults would fill in otherwise."""
    settings = manifest["algorithm"]["settings"]
    prefixes = [
        key.removesuffix(name) for key in settings for name in ("drill_steps", "step_bonus") if key.endswith(name)
    ]
    pinned = settings | {f"{prefix}preset_name": "0.1" for prefix in prefixes if f"{prefix}hidden" in settings}
    # Drills took every second world of a shard, so shards of one world had none.
    pinned |= {
        f"{prefix}drill_steps": 0
        for prefix in prefixes
        if settings.get(f"{prefix}envs_per_shard") == 1 and "Bullet" in manifest["environment"]["name"]
    }
    return manifest | {"engine": "stock", "algorithm": manifest["algorithm"] | {"settings": pinned}}


def _adopt_collector(state: Any, manifest: Manifest, env: Any) -> Any:
    """In format 1, PPO kept its episodes by shard, and ES had names of its own for Adam's moments."""
    match state:
        case {"inner": inner, "exact": _}:
            return state | {"inner": _adopt_collector(inner, manifest, env)}
        case {"walks": _, "adam": {"count": count, "first": first, "second": second}}:
            return state | {"steps": 0, "adam": {"count": np.array(count, np.int32), "mu": first, "nu": second}}
        case {"walks": _, "activation": _}:
            return state | {"steps": 0}
        case {"shards": shards, "recent": recent, "repeatable": repeatable, "discounted": _, **rest}:
            lineages = [lineage for shard in shards for lineage in shard["lineages"]]
            episodes = [episode for shard in shards for episode in shard["episodes"]]
            blank = {"seed": 0, "length": 0, "total": 0.0, "discounted": 0.0}
            columns = {name: np.array([each[name] for each in episodes or [blank] * len(lineages)]) for name in blank}
            running = columns.pop("discounted")
            checksums = np.array([zlib.crc32(episode["observation"].tobytes()) for episode in episodes], np.uint32)
            collector = {"run": uuid.uuid4().hex, "seed": state["seed"], "iteration": state["iteration"], "shards": []}
            collector |= {"episodes": columns, "saved": checksums if episodes else None, "lineages": lineages}
            collector |= {"recent": recent, "repeatable": repeatable}
            return rest | {"discounted": state["discounted"], "running": running, "collector": collector}
    return state


def _pin_simulator(manifest: Manifest) -> Manifest:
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


def _restart_task_episodes(state: Any, manifest: Manifest, env: Any) -> Any:
    """A task's worlds had PyBullet's own drag and link axes in format 2, so their running episodes cannot go on."""
    match state:
        case {"saved": _, "lineages": _, "episodes": _} if env.task:
            return state | {"saved": None}
        case {"collector": _, "running": running} if env.task:  # PPO's discounted returns so far
            state = state | {"running": np.zeros_like(running)}
        case {"collector": _, "episodes": numbers, "round": _} if env.task:  # SAC must not link old steps to new ones
            state = state | {"episodes": numbers + 1}
    if isinstance(state, dict):
        return {key: _restart_task_episodes(child, manifest, env) for key, child in state.items()}
    return state


# The first leads from format 1 to format 2.
MIGRATIONS = [Migration(_pin_defaults, _adopt_collector), Migration(_pin_simulator, _restart_task_episodes)]


def current_format() -> int:
    return len(MIGRATIONS) + 1


def migrate_manifest(manifest: Manifest, source: str) -> Manifest:
    for migration in _steps_from(manifest["format"], source):
        manifest = migration.manifest(manifest)
    return {**manifest, "format": current_format()}


def migrate_state(state: Any, found: int, manifest: Manifest, env: Any, source: str) -> Any:
    for migration in _steps_from(found, source):
        state = migration.state(state, manifest, env)
    return state


def require_readable(found: int, source: str) -> None:
    if found > current_format():
        raise InputError(
            f"{source} has format {found}, newer than the {current_format()} that this version reads. Upgrade rlspark."
        )


def _steps_from(found: int, source: str) -> list[Migration]:
    require_readable(found, source)
    return MIGRATIONS[max(found, 1) - 1 :]
