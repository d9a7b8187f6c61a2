"""From format 1 to format 2."""

import uuid
import zlib
from typing import Any

import numpy as np

from rlspark.runs.store.migrations.step import Manifest


def pin_defaults(manifest: Manifest) -> Manifest:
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


def adopt_collector(state: Any, manifest: Manifest, env: Any) -> Any:
    """In format 1, PPO kept its episodes by shard, and ES had names of its own for Adam's moments."""
    match state:
        case {"inner": inner, "exact": _}:
            return state | {"inner": adopt_collector(inner, manifest, env)}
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
