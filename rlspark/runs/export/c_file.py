"""Writes a graph as one C99 file, for a batch of one. It needs no library, allocates nothing and keeps no state."""

from collections.abc import Iterator, Mapping

import numpy as np

from rlspark.errors import InputError
from rlspark.runs.export.c_functions import ALWAYS, ELEMENTWISE
from rlspark.runs.export.c_text import identifier, numbers, string, table
from rlspark.runs.export.graph import CONSTANT, INPUT, Graph, Tensor, in_order
from rlspark.tasks.controller import Description
from rlspark.version import VERSION

_FILE = """\
/* Written by rlspark {version}. C99, with no library, no allocation and no state.
 *
 * Compile this file once. For its declarations alone, in C or C++, define {NAME}_DECLARATIONS_ONLY and include it.
 *
 * {name}_step returns {NAME}_OK, or else fills its outputs with NaN. An output may be the same array as an input.
 * A memory is zeros at first, and then the last next_memory. The arrays on its stack take at most {stack} bytes.
 */
#ifndef {NAME}_DECLARED
#define {NAME}_DECLARED
#ifdef __cplusplus
extern "C" {{
#endif

#define {NAME}_OK 0
#define {NAME}_INPUT_NOT_FINITE 1
#define {NAME}_RESULT_NOT_FINITE 2

{declarations}

{signature};

#ifdef __cplusplus
}}
#endif
#endif

#ifndef {NAME}_DECLARATIONS_ONLY
#include <stdint.h>

{definitions}
{functions}
{tables}

static int compute({parameters})
{{
    {statements}
    return {NAME}_OK;
}}

{signature}
{{
    const int status = compute({arguments});
    if (status != {NAME}_OK) {{
        {spoiling}
    }}
    return status;
}}
#endif
"""


def c_source(graph: Graph, title: str) -> str:
    """The names that it defines start with `title`, made fit for C."""
    for port, tensor in {**graph.inputs, **graph.outputs}.items():
        if tensor.dtype != np.float32:
            raise InputError(f"A C file has only float32, and {port} is {tensor.dtype}. Export it to .onnx.")
    name = identifier(title)
    name = name if name[:1].isalpha() else identifier(f"policy {name}")
    inputs, outputs = _parameters("in", graph.inputs), _parameters("out", graph.outputs)
    ports = inputs | outputs
    body = _Body(name.upper(), inputs, outputs, graph)
    parameters = ",".join(f"\n    {'const ' * (port in inputs)}float {port}[{x.size}]" for port, x in ports.items())
    sizes = [f"#define {name.upper()}_{port.partition('_')[2].upper()}_SIZE {x.size}" for port, x in ports.items()]
    described = dict(_described(name, graph.description))
    return _FILE.format(
        version=VERSION,
        name=name,
        NAME=name.upper(),
        stack=body.stack_bytes,
        declarations="\n".join([*sizes, *(f"extern {each};" for each in described)]),
        signature=f"int {name}_step({parameters})",
        definitions="\n".join(described.values()),
        functions="".join(body.functions),
        tables="\n".join(body.tables),
        parameters=parameters,
        statements="\n    ".join(body.statements),
        arguments=", ".join(ports),
        spoiling="\n        ".join(f"fill_with_nan({port}, {x.size});" for port, x in outputs.items()),
    )


def _parameters(side: str, ports: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With `side` before it, no name is a keyword. Each also names a macro, so two must differ by more than case."""
    named: dict[str, Tensor] = {}
    for port, tensor in ports.items():
        name = f"{side}_{identifier(port).lower()}"
        while name in named:
            name += "_"
        named[name] = tensor
    return named


def _described(name: str, description: Description) -> Iterator[tuple[str, str]]:
    """The declaration and the definition of each entry."""
    for key, value in description.items():
        if isinstance(value, tuple):
            declaration = f"const char *const {name}_{key}[{len(value)}]"
            yield declaration, "\n    ".join([f"{declaration} = {{", *(f"{string(x)}," for x in value)]) + "\n};"
        elif isinstance(value, np.ndarray):
            declaration = f"const float {name}_{key}[{value.size}]"
            yield declaration, table(declaration, numbers(value))
        else:
            declaration = f"const float {name}_{key}"
            yield declaration, f"{declaration} = {numbers(value)[0]};"


class _Body:
    """A loop for each operation. Their sizes are constants and their results are local, so compilers vectorise them."""

    def __init__(self, prefix: str, inputs: dict[str, Tensor], outputs: dict[str, Tensor], graph: Graph) -> None:
        self.statements: list[str] = []
        self.tables: list[str] = []
        self.functions = {ALWAYS: None}
        self.stack_bytes = 0
        self._prefix = prefix
        self._arrays = {tensor: port for port, tensor in inputs.items()}
        for tensor in inputs.values():
            self._require_finite(tensor, "INPUT")
        for tensor in in_order([*outputs.values(), *graph.guarded]):
            if tensor.operator not in (INPUT, CONSTANT):
                self._arrays[tensor] = self._compute(tensor, f"v{len(self._arrays)}")
                # A product can overflow into a NaN, which ONNX's activations pass on and a comparison here would lose.
                if tensor.operator == "MatMul" or tensor in graph.guarded:
                    self._require_finite(tensor, "RESULT")
        for port, tensor in outputs.items():
            self._loop(tensor.size, f"{port}[i] = {self._element(tensor)}")

    def _compute(self, tensor: Tensor, name: str) -> str:
        """Returns an expression for the array of the result."""
        first, *others = tensor.operands
        is_row = tensor.size == tensor.shape[-1]
        # The only whole numbers are the rows of a table, which stay floats until they are used.
        if tensor.operator in ("Reshape", "Cast"):
            return self._array(first)
        if tensor.operator == "Gather" and first.operator == CONSTANT:
            return f"({self._array(first)} + (long){self._element(others[0])} * {tensor.size})"
        if tensor.operator == "Slice" and is_row:
            return f"({self._array(first)} + {others[0].example.item()})"
        self.statements.append(f"float {name}[{tensor.size}];")
        self.stack_bytes += tensor.example.nbytes
        if tensor.operator in ELEMENTWISE and is_row:
            expression, functions = ELEMENTWISE[tensor.operator]
            self.functions |= dict.fromkeys(functions)
            self._loop(tensor.size, f"{name}[i] = {expression.format(*map(self._element, tensor.operands))}")
        elif tensor.operator == "MatMul" and is_row:
            product = f"{self._array(first)}[k] * {self._array(others[0])}[k * {tensor.size} + i]"
            self._loop(tensor.size, f"{name}[i] = 0")
            self.statements.append(f"for (long k = 0; k < {first.size}; k++)")
            self._loop(tensor.size, f"{name}[i] += {product}", indent="    ")
        elif tensor.operator == "Concat" and is_row:
            start = 0
            for part in tensor.operands:
                self._loop(part.size, f"{name}[{start} + i] = {self._element(part)}")
                start += part.size
        else:
            raise InputError("A C file holds dense and recurrent layers, and no convolutions. Export it to .onnx.")
        return name

    def _array(self, tensor: Tensor) -> str:
        if tensor not in self._arrays:
            name = self._arrays[tensor] = f"c{len(self.tables)}"
            self.tables.append(table(f"static const float {name}[{tensor.size}]", numbers(tensor.example)))
        return self._arrays[tensor]

    def _element(self, tensor: Tensor) -> str:
        """At the index i. One number stands for all."""
        if tensor.operator == CONSTANT and len(np.unique(tensor.example)) == 1:
            return numbers(tensor.example)[0]
        return f"{self._array(tensor)}[{'i' if tensor.size > 1 else 0}]"

    def _loop(self, count: int, statement: str, indent: str = "") -> None:
        self.statements.append(f"{indent}for (long i = 0; i < {count}; i++) {statement};")

    def _require_finite(self, tensor: Tensor, what: str) -> None:
        check = f"all_finite({self._array(tensor)}, {tensor.size})"
        self.statements.append(f"if (!{check}) return {self._prefix}_{what}_NOT_FINITE;")
