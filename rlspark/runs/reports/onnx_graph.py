"""Records array code as an ONNX graph, so that a network's one `apply` also exports it."""

from dataclasses import dataclass
from functools import partialmethod
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.version import VERSION

if TYPE_CHECKING:
    from onnx import NodeProto, TensorProto, ValueInfoProto

# Old enough for the runtimes that are found on robots.
OPSET, IR_VERSION = 13, 7


class Graph:
    """A model under construction. It is also the array namespace of its `Tensor`s."""

    __name__ = "onnx"

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError as error:
            raise InputError("ONNX export needs an extra package: pip install 'rlspark[onnx]'") from error
        self._onnx = onnx
        self._inputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def input(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> "Tensor":
        self._inputs.append(self._port(name, dtype, shape))
        return Tensor(self, name, np.zeros((1, *shape), dtype))

    def apply(self, operator: str, *operands: str | Array, **attributes: Any) -> str:
        """Adds a node, whose operands are earlier results by name or arrays. Returns its result's name."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{operator.lower()}_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def cast(self, operand: str, dtype: DTypeLike) -> str:
        return self.apply("Cast", operand, to=self._type(dtype))

    def tanh(self, x: "Tensor") -> "Tensor":
        return x.elementwise("Tanh")

    def exp(self, x: "Tensor") -> "Tensor":
        return x.elementwise("Exp")

    def maximum(self, x: "Tensor", y: "Tensor | ArrayLike") -> "Tensor":
        return x.elementwise("Max", y)

    def minimum(self, x: "Tensor", y: "Tensor | ArrayLike") -> "Tensor":
        return x.elementwise("Min", y)

    def zeros_like(self, x: "Tensor") -> "Tensor":
        zeros: Tensor = x.astype("float32") * 0
        return zeros.astype(x.dtype)

    def concatenate(self, parts: list["Tensor"], axis: int) -> "Tensor":
        name = self.apply("Concat", *(part.name for part in parts), axis=axis)
        return Tensor(self, name, np.concatenate([part.example for part in parts], axis))

    def finish(self, outputs: dict[str, "Tensor"]) -> bytes:
        helper = self._onnx.helper
        nodes = [*self._nodes, *(helper.make_node("Identity", [x.name], [name]) for name, x in outputs.items())]
        ports = [self._port(name, x.dtype, x.shape[1:]) for name, x in outputs.items()]
        model = helper.make_model(
            helper.make_graph(nodes, "policy", self._inputs, ports, self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="rlspark",
            producer_version=VERSION,
        )
        self._onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())

    def _constant(self, value: Array) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _port(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> "ValueInfoProto":
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["batch", *shape])

    def _type(self, dtype: DTypeLike) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@dataclass(frozen=True)
class Tensor:
    """A result in a graph. `example` has its shape and type for a batch of one, and the batch stays the first axis."""

    graph: Graph
    name: str
    example: Array

    def __array_namespace__(self) -> Graph:
        return self.graph

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def ndim(self) -> int:
        return self.example.ndim

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.example.dtype

    def __getitem__(self, index: tuple[slice | EllipsisType, ...]) -> "Tensor":
        """Slices of the leading axes or, after an ellipsis, of the last."""
        result = self.name
        for axis, cut in enumerate(index, -len(index) if index[0] is Ellipsis else 0):
            if isinstance(cut, slice) and cut != slice(None):
                start, stop, _ = cut.indices(self.shape[axis])
                result = self.graph.apply("Slice", result, *np.array([[start], [stop], [axis]], np.int64))
        return Tensor(self.graph, result, self.example[index])

    def __matmul__(self, matrix: Array) -> "Tensor":
        return self._then("MatMul", self.example @ matrix.astype(self.dtype), matrix.astype(self.dtype))

    def elementwise(self, operator: str, *others: "Tensor | ArrayLike") -> "Tensor":
        """`others` are no larger than this."""
        operands = [each.name if isinstance(each, Tensor) else np.asarray(each, self.dtype) for each in others]
        return self._then(operator, self.example, *operands)

    __add__ = partialmethod(elementwise, "Add")
    __sub__ = partialmethod(elementwise, "Sub")
    __mul__ = partialmethod(elementwise, "Mul")

    def sum_of_rows(self) -> "Tensor":
        return self._then("ReduceSum", self.example.sum(1, keepdims=True), np.array([1], np.int64))

    def reshape(self, *shape: int) -> "Tensor":
        example = self.example.reshape(*shape)
        return self._then("Reshape", example, np.array([0, *example.shape[1:]], np.int64))

    def transpose(self, order: tuple[int, ...]) -> "Tensor":
        return self._then("Transpose", self.example.transpose(order), perm=order)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Tensor":
        return Tensor(self.graph, self.graph.cast(self.name, dtype), self.example.astype(dtype))

    def _then(self, operator: str, example: Array, *operands: str | Array, **attributes: Any) -> "Tensor":
        return Tensor(self.graph, self.graph.apply(operator, self.name, *operands, **attributes), example)
