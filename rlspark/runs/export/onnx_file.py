"""Writes a graph as an ONNX model, whose first axis is the batch."""

from typing import TYPE_CHECKING

import numpy as np

from rlspark.errors import InputError
from rlspark.runs.export.graph import CONSTANT, INPUT, Graph, Tensor, constant, in_order, joined
from rlspark.tasks.controller import Description
from rlspark.version import VERSION

if TYPE_CHECKING:
    from onnx import ValueInfoProto

# Old enough for the runtimes that are found on robots.
OPSET, IR_VERSION = 13, 7


def onnx_bytes(graph: Graph) -> bytes:
    try:
        from onnx import checker, helper, numpy_helper
    except ImportError as error:
        raise InputError("ONNX export needs an extra package: pip install 'rlspark[onnx]'") from error

    def port(name: str, tensor: Tensor) -> "ValueInfoProto":
        kind = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return helper.make_tensor_value_info(name, kind, ["batch", *tensor.shape[1:]])

    guarded = joined([each.reshape(1, -1).astype("float32") for each in graph.guarded])
    fault = (guarded - guarded).sum_of_rows()
    outputs = {name: _spoiled(each, fault).elementwise("Identity") for name, each in graph.outputs.items()}
    names = {tensor: name for name, tensor in (*graph.inputs.items(), *outputs.items())}
    nodes, constants = [], []
    for number, tensor in enumerate(in_order(outputs.values())):
        name = names.setdefault(tensor, f"{tensor.operator}/{number}")
        if tensor.operator == CONSTANT:
            constants.append(numpy_helper.from_array(tensor.example, name))
        elif tensor.operator != INPUT:
            node = helper.make_node(tensor.operator, [names[each] for each in tensor.operands], [name])
            attributes = dict(tensor.attributes)
            node.name = str(attributes.pop("name", name))
            if tensor.operator == "Cast":
                attributes["to"] = helper.np_dtype_to_tensor_dtype(tensor.dtype)
            node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
            nodes.append(node)
    ports = ([port(*each) for each in side.items()] for side in (graph.inputs, outputs))
    model = helper.make_model(
        helper.make_graph(nodes, "policy", next(ports), next(ports), constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="rlspark",
        producer_version=VERSION,
    )
    helper.set_model_props(model, _metadata(graph.description))
    checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def _spoiled(output: Tensor, fault: Tensor) -> Tensor:
    """`fault` is [batch, 1], and NaN or 0.

    A whole number has no NaN, and ONNX has no assertion. It does require an error for an index out of range.
    """
    rows = output.reshape(1, -1)
    if output.dtype.kind == "f":
        return (rows + fault.astype(output.dtype)).reshape(*output.shape)
    index = fault.then("IsNaN", np.zeros((1, 1), bool)).astype("int64")
    only_zero = constant(np.zeros(1, np.int64))
    zero = only_zero.then("Gather", index.example, index, name="refuse_a_NaN_or_invalid_observation")
    return (rows.astype("int64") + zero).astype(output.dtype).reshape(*output.shape)


def _metadata(description: Description) -> dict[str, str]:
    """Each value as text, with commas between its elements."""
    metadata = {}
    for key, value in description.items():
        elements = value if isinstance(value, tuple) else [f"{number + 0:.9g}" for number in np.ravel(value)]
        for element in (each for each in elements if "," in each):
            raise InputError(f"Commas divide the {key} in an ONNX file, and {element!r} has one. Rename it.")
        metadata[key] = ",".join(elements)
    return metadata
