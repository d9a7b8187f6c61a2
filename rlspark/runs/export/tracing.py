"""Makes the graph of a policy, or of a whole controller, by running their own code on `Tensor`s."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

import numpy as np

from rlspark.errors import InputError
from rlspark.policy.actions import ContinuousActions, DiscreteActions
from rlspark.policy.observations import Part
from rlspark.policy.policy import Policy
from rlspark.runs.export.graph import Graph, Tensor, constant, joined, placeholder
from rlspark.tasks.controller import Controller
from rlspark.tasks.sensors import SENSED


class _Decision(NamedTuple):
    """`outputs` are the network's, before any bounds."""

    action: Tensor
    next_memory: Tensor
    outputs: Tensor


def policy_graph(policy: Policy) -> Graph:
    """From raw observation to bounded action."""
    layout, memory_size = policy.observations, policy.network.initial_memory().size
    inputs, records = {}, {}
    for part in layout.parts:
        dtype = "int64" if part.counts else "float32" if part in layout.flat_parts else part.dtype
        name = ".".join(map(str, ("observation", *part.path)))
        inputs[name] = records[part.name] = placeholder(dtype, *part.shape)
    memory = placeholder("float32", memory_size)
    decision = _decide(policy, records, memory)
    outputs = {"action": decision.action.reshape(1, *policy.actions.shape)}
    if memory_size:
        inputs["memory"], outputs["next_memory"] = memory, decision.next_memory
    known = [_nan_unless_known(records[part.name], part) for part in layout.parts if part.counts]
    return Graph(inputs, outputs, [*inputs.values(), *known, decision.outputs], description={})


def controller_graph(controller: Controller, policy: Policy) -> Graph:
    """From raw readings to joint targets. The network's memory, if it has one, follows the controller's own."""
    observer, parts = controller.observer, policy.observations.parts
    if [(part.path, part.shape) for part in parts] != [((SENSED,), (observer.size,))]:
        read = ", ".join(part.name for part in parts)
        raise InputError(
            f'The policy reads {read}, and a controller has only its sensors. Train with actor_obs=["{SENSED}"], '
            "or export the policy alone, with --policy-only or as run.policy."
        )
    for name in controller.inputs.keys() & {"memory", "next_memory", "joint_targets"}:
        raise InputError(f"The name {name} is the exported controller's own. Give that sensor another.")
    readings = {name: placeholder("float32", size) for name, size in controller.inputs.items()}
    memory = placeholder("float32", controller.memory_size + policy.network.initial_memory().size)
    decisions = []

    def actor(observation: Tensor) -> Tensor:
        decisions.append(_decide(policy, {parts[0].name: observation}, memory[:, controller.memory_size :]))
        return decisions[0].action

    targets, next_memory = _on_tensors(controller.step)(readings, memory[:, : controller.memory_size], actor)
    [decision] = decisions
    if decision.next_memory.size:
        next_memory = joined([next_memory, decision.next_memory])
    inputs, outputs = readings | {"memory": memory}, {"joint_targets": targets, "next_memory": next_memory}
    return Graph(inputs, outputs, [*inputs.values(), decision.outputs, next_memory], controller.description)


def _on_tensors(function: Callable[..., object]) -> Callable[..., tuple[Tensor, Tensor]]:
    """A `Tensor` stands in for an array there, which no type can say."""
    return cast(Callable[..., tuple[Tensor, Tensor]], function)


def _decide(policy: Policy, records: Mapping[str, Tensor], memory: Tensor) -> _Decision:
    """`Policy.act`."""
    layout, normaliser, actions = policy.observations, policy.normaliser, policy.actions
    flat = [_encoded(records[part.name].reshape(1, -1), part) for part in layout.flat_parts]
    rows = joined(flat) if flat else constant(np.zeros((1, 0)))
    if flat and normaliser.is_on:
        scaled = (rows - normaliser.shift) * normaliser.scale
        rows = scaled.elementwise("Min", normaliser.clip).elementwise("Max", -normaliser.clip)
    observation = _on_tensors(layout.unflatten)(rows, records)
    outputs, next_memory = _on_tensors(policy.network.apply)(policy.parameters, observation, memory)
    action = _bounded(outputs, actions) if isinstance(actions, ContinuousActions) else _chosen(outputs, actions)
    return _Decision(action.astype(actions.dtype), next_memory, outputs)


def _encoded(values: Tensor, part: Part) -> Tensor:
    if part.counts is None or part.starts is None:
        return values
    elements = np.repeat(np.arange(len(part.counts), dtype=np.int64), part.counts)
    choices = [np.arange(start, start + count) for start, count in zip(part.starts, part.counts, strict=True)]
    repeated = values.then("Gather", values.example[:, elements], elements, axis=1)
    matches = repeated.then("Equal", np.zeros((1, part.size), bool), np.concatenate(choices, dtype=np.int64))
    return matches.astype("float32")


def _nan_unless_known(categories: Tensor, part: Part) -> Tensor:
    matches = _encoded(categories.reshape(1, -1), part).sum_of_rows()
    all_match = (matches - (categories.size - 1)).elementwise("Max", 0)
    return all_match.elementwise("Div", all_match)


def _bounded(outputs: Tensor, actions: ContinuousActions) -> Tensor:
    outputs = outputs.elementwise("Tanh") if actions.squashed else outputs
    result = outputs.astype(np.result_type(np.float32, actions.mapping[0]))
    for operator, operand in zip(("Mul", "Add", "Max", "Min"), actions.mapping, strict=True):
        result = result.elementwise(operator, operand)
    return result.elementwise("Round") if actions.is_whole else result


def _chosen(outputs: Tensor, actions: DiscreteActions) -> Tensor:
    picks = [outputs[..., group].then("ArgMax", np.zeros((1, 1), np.int64), axis=1) for group in actions.groups]
    return joined(picks) + actions.starts
