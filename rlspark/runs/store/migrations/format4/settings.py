"""run.json's settings, from format 3 to format 4."""

from typing import Any

from rlspark.runs.store.migrations.step import Manifest, prefixes_with

# What a run had before these were settings. Today's defaults may be others.
_GRADIENT_LEARNERS = {"optimiser": "adam", "muon_gain": 5.0, "weight_decay": 0.0}
_PPO = _GRADIENT_LEARNERS | {"target_kl": 0.0, "stagger": False, "normalise": True, "learn_std": False, "sequence": 32}
_PPO |= {"symmetry": 0.0, "bounds": 0.0}
_ES = {"final_learning_share": 1.0, "anneal_steps": 1_000_000}


def update_manifest(manifest: Manifest) -> Manifest:
    manifest = dict(_without_marks(manifest))
    algorithm = manifest["algorithm"]
    settings = _updated(algorithm["settings"])
    manifest["algorithm"] = algorithm | {"settings": settings, "unresolved": list(algorithm.get("unresolved", ()))}
    manifest.setdefault("stop_reason", None)
    if manifest.get("task"):  # they held what the caller had passed, which cannot be compared with today's record
        manifest["task"].pop("robot settings", None)
    return manifest


def _updated(stored: dict[str, Any]) -> dict[str, object]:
    settings = dict(stored)

    def pin(prefix: str, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if settings.get(prefix + name) is None:
                settings[prefix + name] = value

    for prefix in prefixes_with(stored, "drill_steps", "shards", "envs_per_shard"):
        worlds = settings.pop(f"{prefix}shards") * settings.pop(f"{prefix}envs_per_shard")
        pin(prefix, _PPO | {"num_envs": worlds, "actor_obs": []})
    for prefix in prefixes_with(stored, "target_entropy", "policy_delay", "her"):
        pin(prefix, _GRADIENT_LEARNERS | {"actor_obs": []})
    for prefix in prefixes_with(stored, "step_bonus", "fitness", "pairs"):
        pin(prefix, {"shaped_steps": 0})
        if f"{prefix}top" not in stored:
            pin(prefix, _ES)
        elif isinstance(pairs := stored[f"{prefix}pairs"], int):
            pin(prefix, {"top": (pairs + 1) // 2})
    for prefix in prefixes_with(stored, "preset_name"):
        if stored[f"{prefix}preset_name"] == "0.1":
            settings[f"{prefix}preset_name"] = "default"
    return settings


def _without_marks(data: object) -> Any:
    """A factory's parts were marked where they might differ, and its numbers were listed in another way."""
    match data:
        case {"$loose": inner}:
            return _without_marks(inner)
        case {"kind": "function", "parts": {"constants": _, **parts}, **rest}:
            return _without_marks({**rest, "kind": "function", "parts": parts})
        case dict():
            return {key: _without_marks(item) for key, item in data.items()}
        case list():
            return [_without_marks(item) for item in data]
    return data
