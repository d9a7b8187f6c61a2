"""The collector's state and its experience, wherever an algorithm keeps them. They are typed since format 4."""

from typing import Any

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.policy.parameters import Array
from rlspark.runs.store.migrations.step import Manifest
from rlspark.storage.states import TYPE
from rlspark.tasks.batch import Summary

_KEPT = ("run", "seed", "iteration", "saved", "lineages", "repeatable")
_STEP_COLUMNS = ("observations", "memories", "outputs", "samples", "rewards", "terminated", "ended", "dropped")
_EXPERIENCE = "rlspark.envs.collector.experience:Experience"


def type_collectors(state: object, manifest: Manifest, env: Simulator) -> object:
    """A task's worlds hold other arrays than before, so their running episodes cannot go on."""
    if isinstance(state, list | tuple):
        children = [type_collectors(child, manifest, env) for child in state]
        return state._make(children) if hasattr(state, "_make") else type(state)(children)
    if not isinstance(state, dict):
        return state
    if state.get(TYPE) == _EXPERIENCE:
        return _experience([column for name, column in state.items() if name is not TYPE])
    if state.keys() >= {"saved", "lineages", "episodes", "recent"}:
        return _collector(state | {"saved": None} if env.task else state)
    changes: dict[str, object] = {}
    match state:
        case {"collector": _, "running": running} if env.task:  # PPO's discounted returns so far
            changes["running"] = np.zeros_like(running)
        case {"collector": _, "episodes": numbers, "round": _} if env.task:  # SAC must not link old steps to new ones
            changes["episodes"] = numbers + 1
    match state:
        case {"collector": _, "ahead": list(columns)}:
            changes["ahead"] = _experience(columns)
    return {key: type_collectors(child, manifest, env) for key, child in state.items()} | changes


def _collector(old: dict[str, Any]) -> dict[object, object]:
    size = len(old["episodes"]["seed"])
    episodes = {"iteration": np.zeros(size, int), "memory": np.zeros(0), "observation": np.zeros(0)}
    shard_fields = "start", "stop", "worker", "state_id"
    kept: dict[object, object] = {name: old[name] for name in _KEPT}
    counts: dict[object, object] = {name: old.get(name, 0) for name in ("finished", "steps", "errors")}
    return {
        TYPE: "collector",
        **kept,
        **counts,
        "shards": [{TYPE: "shard", **dict(zip(shard_fields, shard, strict=True))} for shard in old["shards"]],
        "episodes": {TYPE: "running episodes", **episodes, **old["episodes"], "limit": np.full(size, np.inf)},
        "options": old.get("options", {}),
        "recent": _recent(old["recent"], old.get("summaries", [])),
        "last_error": old.get("last_error"),
    }


def _recent(rows: Array, summaries: list[Summary]) -> dict[object, object]:
    """Each row had a return, a length, and a distance or NaN. The last rows had summaries, if any did."""
    returns, lengths, distances = rows.T
    blanks: list[Summary] = [{}] * (len(rows) - len(summaries))
    figures = [
        summary if np.isnan(metres) else summary | {"distance": metres}
        for summary, metres in zip(blanks + summaries, distances.tolist(), strict=True)
    ]
    failed = np.zeros(len(rows), bool)
    return {TYPE: "played episodes", "returns": returns, "lengths": lengths, "failed": failed, "summaries": figures}


def _experience(columns: list[Array]) -> dict[object, object]:
    """Between the final memories and the statistics, it had the returns, lengths and distances of its episodes."""
    names = *_STEP_COLUMNS, "final_observations", "final_memories", "means", "squares"
    return {TYPE: "experience", **dict(zip(names, columns[:10] + columns[-2:], strict=True))}
