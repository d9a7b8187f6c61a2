"""Writes a policy as an ONNX model, from raw observation to bounded action."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from rlspark.errors import InputError
from rlspark.policy.actions import ContinuousActions, DiscreteActions
from rlspark.policy.network import is_built_in
from rlspark.policy.observations import Part
from rlspark.policy.policy import Policy
from rlspark.runs.reports.media import kind_of
from rlspark.runs.reports.onnx_graph import Graph, Tensor
from rlspark.runs.run import as_policy
from rlspark.storage.files import Location, write_file


def export_onnx(policy: object, out: Location) -> None:
    """Writes an .onnx file with the normaliser and the clipping inside. Its first axis is the batch.

    The input is `observation`, or one input for each part of a Dict or Tuple, such as `observation.angle`: float32
    for numbers, int64 for categories, and its own type for an image that a CNN reads. The output is `action`.
    A policy with memory also takes `memory`, which is zeros as an episode starts, and gives `next_memory`.
    An input that the policy would refuse gives NaN actions or, where actions are whole numbers, the runtime's error.

    Args:
        policy: A policy, a `Run` or a run folder.
    """
    kind_of(out, ["onnx"])
    policy = as_policy(policy)
    if not (isinstance(policy, Policy) and is_built_in(policy.network)):
        other = "network of your own" if isinstance(policy, Policy) else type(policy).__name__
        raise InputError(f"Only the built-in networks of rlspark.Policy export to ONNX, not a {other}.")
    graph = Graph()
    records = _inputs(graph, policy)
    memory = policy.network.initial_memory()
    before = graph.input("memory", "float32", memory.shape) if memory.size else memory[None]
    # A `Tensor` stands in for an array there, which no type can say.
    apply: Callable[..., tuple[Tensor, Tensor]] = policy.network.apply  # type: ignore[assignment]
    outputs, next_memory = apply(policy.parameters, _observation(graph, policy, records), before)
    # Clipping and comparing can both lose a NaN, so it is looked for where it comes in.
    faults = [_fault(records[part.name], part) for part in policy.observations.parts]
    faults.append(_fault(outputs))
    if isinstance(before, Tensor):
        faults.append(_fault(before))
    actions = policy.actions
    action = _bounded(outputs, actions) if isinstance(actions, ContinuousActions) else _chosen(outputs, actions)
    action = _spoiled(action.astype(actions.dtype), reduce(add, faults))
    results = {"action": action.reshape(1, *actions.shape)}
    if memory.size:
        results["next_memory"] = next_memory
    write_file(out, graph.finish(results))


def _inputs(graph: Graph, policy: Policy) -> dict[str, Tensor]:
    layout, records = policy.observations, {}
    for part in layout.parts:
        dtype = "int64" if part.counts else "float32" if part in layout.flat_parts else part.dtype
        records[part.name] = graph.input(".".join(map(str, ("observation", *part.path))), dtype, part.shape)
    return records


def _fault(values: Tensor, part: Part | None = None) -> Tensor:
    """[batch, 1]: NaN for a row with a NaN, an infinity or a category that does not exist, and otherwise 0."""
    flat = values.reshape(1, -1).astype("float32")
    zeros: Tensor = flat - flat
    if part is not None and part.counts:
        matched = _encoded(values.reshape(1, -1), part).sum_of_rows() - (len(part.counts) - 1)
        return zeros.sum_of_rows().elementwise("Div", matched.elementwise("Max", 0))
    return zeros.sum_of_rows()


def _spoiled(action: Tensor, fault: Tensor) -> Tensor:
    """A whole number has no NaN, and ONNX has no assertion. It does require an error for an index out of range."""
    graph = action.graph
    if action.dtype.kind == "f":
        return action.elementwise("Add", fault.astype(action.dtype))
    index = graph.cast(graph.apply("IsNaN", fault.name), "int64")
    zero = graph.apply("Gather", np.zeros(1, np.int64), index, name="refuse_a_NaN_or_invalid_observation")
    checked = action.astype("int64").elementwise("Add", Tensor(graph, zero, np.zeros((1, 1), np.int64)))
    return checked.astype(action.dtype)


def _observation(graph: Graph, policy: Policy, records: dict[str, Tensor]) -> object:
    """`Policy.inputs`, from the model's inputs."""
    layout, normaliser = policy.observations, policy.normaliser
    rows: Any = np.zeros((1, 0))
    if layout.flat_parts:
        rows = graph.concatenate([_encoded(records[part.name].reshape(1, -1), part) for part in layout.flat_parts], 1)
    if layout.flat_parts and normaliser.is_on:
        scaled = (rows - normaliser.shift) * normaliser.scale
        rows = graph.maximum(graph.minimum(scaled, normaliser.clip), -normaliser.clip)
    return layout.unflatten(rows, records)


def _encoded(values: Tensor, part: Part) -> Tensor:
    if part.counts is None or part.starts is None:
        return values
    graph, elements = values.graph, np.repeat(np.arange(len(part.counts), dtype=np.int64), part.counts)
    choices = [np.arange(start, start + count) for start, count in zip(part.starts, part.counts, strict=True)]
    repeated = graph.apply("Gather", values.name, elements, axis=1)
    matches = graph.apply("Equal", repeated, np.concatenate(choices, dtype=np.int64))
    return Tensor(graph, matches, np.zeros((1, part.size), bool)).astype("float32")


def _bounded(outputs: Tensor, actions: ContinuousActions) -> Tensor:
    outputs = outputs.elementwise("Tanh") if actions.squashed else outputs
    result = outputs.astype(np.result_type(np.float32, actions.mapping[0]))
    for operator, operand in zip(("Mul", "Add", "Max", "Min"), actions.mapping, strict=True):
        result = result.elementwise(operator, operand)
    return result.elementwise("Round") if actions.is_whole else result


def _chosen(outputs: Tensor, actions: DiscreteActions) -> Tensor:
    graph, index = outputs.graph, np.zeros((1, 1), np.int64)
    picks = [Tensor(graph, graph.apply("ArgMax", outputs[..., group].name, axis=1), index) for group in actions.groups]
    return graph.concatenate(picks, 1).elementwise("Add", actions.starts)
