"""From format 1 to format 2."""

import uuid
import zlib
from typing import Any

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.policy.actions import ContinuousActions
from rlspark.runs.store.migrations.step import Manifest, prefixes_with
from rlspark.settings import is_open


def pin_defaults(manifest: Manifest) -> Manifest:
    """Format 1 had one engine and no presets, and its PPO had one kind of network and learned on the driver."""
    settings = dict(manifest["algorithm"]["settings"])
    for prefix in prefixes_with(settings, "drill_steps", "envs_per_shard"):
        settings |= {f"{prefix}network": "mlp", f"{prefix}learner": "driver", f"{prefix}overlap": False}
        settings[f"{prefix}preset_name"] = "default"
        if settings[f"{prefix}envs_per_shard"] == 1:  # drills took every second world of a shard
            settings[f"{prefix}drill_steps"] = 0
    for prefix in prefixes_with(settings, "step_bonus", "fitness", "pairs"):
        settings[f"{prefix}preset_name"] = "default"
    return manifest | {"engine": "stock", "algorithm": manifest["algorithm"] | {"settings": settings, "format": 1}}


def settings_in(algorithm: Manifest, env: Simulator) -> dict[str, object]:
    """Those of run.json's `algorithm`. Format 1 stored some as None or "auto", and chose them by the environment."""
    stored: dict[str, object] = algorithm["settings"]
    if algorithm.get("format") != 1:
        return stored
    chosen: dict[str, object] = {}
    walks = "distance" in env.scoring.fitnesses
    for prefix in prefixes_with(stored, "gae_lambda", "final_log_std", "max_grad_norm"):
        is_continuous = isinstance(env.actions, ContinuousActions)
        chosen[f"{prefix}gamma"] = 0.98 if is_continuous else 0.99
        chosen[f"{prefix}gae_lambda"] = 0.9 if is_continuous else 0.95
    for prefix in prefixes_with(stored, "step_bonus", "activation"):
        if any(is_open(stored.get(prefix + name, 0)) for name in ("fitness", "sigma", "learning_rate")):
            chosen[f"{prefix}fitness"] = "distance" if walks else "return"
            chosen[f"{prefix}sigma"] = 0.05 if walks else 0.1
            chosen[f"{prefix}learning_rate"] = 0.02 if walks else 0.05
    settings = {name: chosen.get(name, value) if is_open(value) else value for name, value in stored.items()}
    if not walks:  # the setting was stored for every environment, and only walkers drilled
        settings |= {f"{prefix}drill_steps": 0 for prefix in prefixes_with(stored, "drill_steps", "gae_lambda")}
    return settings


def adopt_collector(state: Any, manifest: Manifest, env: Simulator) -> object:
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
