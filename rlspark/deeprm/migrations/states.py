"""The states of `DeepRM` and `BackfillES`: dicts up to format 3, whose optimisers went up their gradients."""

from rlspark.deeprm.migrations.weights import as_layers
from rlspark.policy.parameters import Shapes, shapes_of, sorted_shapes, unflatten
from rlspark.runs.store.migrations.format4.learners import New, Old, learner
from rlspark.runs.store.migrations.step import Manifest
from rlspark.storage.states import TYPE

_COMMON = {"env", "seed", "iteration", "model", "moments"}


def type_state(state: object, manifest: Manifest) -> object:
    """Another algorithm's state stays as it is."""
    if not isinstance(state, dict):
        return state
    if state.keys() == _COMMON | {"workload"}:
        return _reinforce(state, manifest)
    if state.keys() == _COMMON | {"scaling", "log"}:
        return _backfill(state)
    if "inner" in state and (inner := type_state(state["inner"], manifest)) is not state["inner"]:
        # What LocalAveraging has sent is in the old order of the weights. Without it, it sends the whole model.
        return state | {"inner": inner, "sent": None}
    return state


def _reinforce(old: Old, manifest: Manifest) -> New:
    moments = old["moments"]
    if "count" in moments:
        moments = _by_name(moments, sorted_shapes(old["model"]))
    else:  # format 1 did not count the updates, which began after the warm start
        settings = manifest["algorithm"]["settings"]
        warm_start = sum(value for name, value in settings.items() if name.endswith("teacher_epochs"))
        moments = {"count": max(old["iteration"] - warm_start, 0), "mu": moments["mean"], "nu": moments["square"]}
    moments = {"count": moments["count"], "mu": as_layers(moments["mu"]), "nu": as_layers(moments["nu"])}
    return {
        TYPE: "deeprm",
        **{name: old[name] for name in ("env", "seed", "iteration")},
        "learner": learner(as_layers(old["model"]), moments, sign=-1),
        "checksum": old["workload"],
    }


def _backfill(old: Old) -> New:
    return {
        TYPE: "backfill",
        **{name: old[name] for name in ("env", "seed", "iteration", "scaling")},
        "learner": learner(old["model"], old["moments"], shapes_of(old["model"]), sign=-1),
        "checksum": old["log"],
    }


def _by_name(moments: Old, shapes: Shapes) -> Old:
    return {"count": moments["count"], "mu": unflatten(moments["mu"], shapes), "nu": unflatten(moments["nu"], shapes)}
