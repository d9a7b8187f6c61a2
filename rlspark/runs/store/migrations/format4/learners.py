"""The states of PPO, SAC, ES, ARS and LocalAveraging, wherever they lie: dicts up to format 3, and typed since."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from rlspark.policy.parameters import Array, Parameters, shapes_of, sorted_shapes, unflatten, unprefixed
from rlspark.storage.states import TYPE

Old: TypeAlias = Mapping[str, Any]
New: TypeAlias = dict[object, object]

_COMMON = {"env", "seed", "activation", "normaliser"}
_PPO = _COMMON | {"iteration", "model", "adam", "discounted", "running", "collector"}
_SAC = _COMMON | {"round", "learned", "replay", "first_noise", "collector"}
_SEARCH, _SEARCH_OPTIONAL = _COMMON | {"iteration", "steps", "model"}, {"adam", "squashed", "walks"}
_AVERAGING = {"env", "seed", "round", "inner", "percent"}


def type_learners(state: object) -> object:
    if isinstance(state, list | tuple):
        children = [type_learners(child) for child in state]
        return state._make(children) if hasattr(state, "_make") else type(state)(children)
    if not isinstance(state, dict) or TYPE in state:
        return state
    if state.keys() >= _PPO:
        return _ppo(state)
    if state.keys() >= _SAC:
        return _sac(state)
    if state.keys() - _SEARCH_OPTIONAL == _SEARCH:
        return _search(state)
    if state.keys() >= _AVERAGING:
        return _averaging(state)
    return {key: type_learners(child) for key, child in state.items()}


def learner(
    parameters: Parameters, moments: Old | None, shapes: dict[str, tuple[int, ...]] | None = None, sign: int = 1
) -> New:
    """A `Learner` from an optimiser's `count`, `mu` and `nu`, or from None before its first step.

    Args:
        shapes: How moments that are flat vectors are laid out.
        sign: -1 for an optimiser that went up its gradient.
    """
    mu = nu = {name: np.zeros(array.shape, np.float32) for name, array in parameters.items()}
    if moments is not None:
        mu, nu = (unflatten(moments[name], shapes) if shapes else moments[name] for name in ("mu", "nu"))
    steps = np.array(moments["count"] if moments else 0, np.int32)
    mu = {name: np.asarray(sign * array) for name, array in mu.items()}
    return {TYPE: "learner", "parameters": parameters, "moments": {TYPE: "moments", "steps": steps, "mu": mu, "nu": nu}}


def _ppo(old: Old) -> New:
    def network(name: str) -> New:
        parameters = unprefixed(old["model"], f"{name}_")
        return learner(parameters, old["adam"][name], sorted_shapes(parameters))

    ahead = old.get("ahead") and {TYPE: "ppo rollout", "experience": old["ahead"], "log_std": old["ahead_log_std"]}
    return _with_actor(old) | {
        TYPE: "ppo",
        "iteration": old["iteration"],
        "actor": network("actor") | {TYPE: "ppo actor"},
        "critic": network("critic"),
        "steering": 1.0,
        "ahead": ahead,
    }


def _sac(old: Old) -> New:
    learned = old["learned"]
    learners = {name: learner(learned[name], learned[f"{name}_moments"]) for name in ("actor", "critic", "temperature")}
    typed: New = {TYPE: "sac learned", "target": learned["target"]}
    typed.update(learners.items())
    kept = _kept(old, "round", "log_std", "first_noise", "replay", "episodes")
    return _with_actor(old) | kept | {TYPE: "sac", "learned": typed}


def _with_actor(old: Old) -> New:
    """The fields that PPO and SAC have in common."""
    return _kept(old, "env", "seed", "collector") | {
        "architecture": _architecture(old),
        "normalisers": {
            TYPE: "groups",
            "actor": _normaliser(old["normaliser"]),
            "critic": _normaliser(old.get("critic_normaliser") or old["normaliser"]),
        },
        "returns": {
            TYPE: "return statistics",
            "discounted": _normaliser(old["discounted"]),
            "running": old["running"],
            "largest": old.get("largest_return", 0.0),
        },
    }


def _search(old: Old) -> New:
    return _kept(old, "env", "seed", "iteration", "steps") | {
        TYPE: "search",
        "architecture": _architecture(old),
        "normaliser": _normaliser(old["normaliser"]),
        "learner": learner(old["model"], old.get("adam"), shapes_of(old["model"]), sign=-1),
    }


def _averaging(old: Old) -> New:
    """Without `sent`, the next round sends the whole model."""
    sent = old.get("sent")
    if sent is not None:
        change = sent["change"] or None
        if change is not None:
            change = {TYPE: "model change", **change, "model": {TYPE: "encoded", **change["model"]}}
        sent = {TYPE: "sent model", **sent, "change": change}
    return _kept(old, "env", "seed", "round", "percent") | {
        TYPE: "averaging",
        "inner": type_learners(old["inner"]),
        "sent": sent,
    }


def _architecture(old: Old) -> New:
    return {
        TYPE: "architecture",
        "kind": old.get("network", "mlp"),
        "activation": old["activation"],
        "actor_obs": tuple(old.get("actor_obs") or ()),
        "squashed": old.get("squashed", False),
    }


def _kept(old: Old, *names: str) -> New:
    return {name: old[name] for name in names}


def _normaliser(arrays: Mapping[str, Array]) -> New:
    statistics = {"count": float(arrays["count"]), "mean": arrays["mean"], "squares": arrays["squares"]}
    return {TYPE: "normaliser", "is_on": "off" not in arrays} | statistics
