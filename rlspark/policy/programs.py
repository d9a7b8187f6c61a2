"""Tells a network's arithmetic from a program that could do more. Importing this module loads JAX.

`jax.export` stores any computation, with loops and with calls into the process's native code. A file may hold only the
operations below, each of which makes arrays from arrays and ends, unless whoever loads it says that it is trusted.
"""

from graphlib import CycleError, TopologicalSorter

import jax
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context

_STABLEHLO = """
    abs add and atan2 batch_norm_inference bitcast_convert broadcast_in_dim case cbrt ceil clamp compare complex
    composite concatenate constant convert convolution cosine count_leading_zeros divide dot_general dynamic_slice
    dynamic_update_slice exponential exponential_minus_one fft floor gather if imag iota is_finite log log_plus_one
    logistic maximum minimum multiply negate not optimization_barrier or pad popcnt power real reduce reduce_precision
    reduce_window remainder reshape return reverse round_nearest_afz round_nearest_even rsqrt scatter select
    select_and_scatter shift_left shift_right_arithmetic shift_right_logical sign sine slice sort sqrt subtract tan
    tanh transpose xor
"""
_ARITHMETIC = {
    *(f"stablehlo.{name}" for name in _STABLEHLO.split()),
    *("func.func", "func.call", "func.return", "sdy.mesh", "sdy.sharding_constraint"),
}
_PLAIN_WORDS = {"stablehlo.while": "a loop", "stablehlo.custom_call": "a call into native code"}


def beyond_arithmetic(program: bytes) -> list[str]:
    """What else a serialised `jax.export` function holds, in words. Nothing of it is compiled or run."""
    text = jax.export.deserialize(bytearray(program)).mlir_module()
    found: set[str] = set()
    calls: TopologicalSorter[str] = TopologicalSorter()
    with make_ir_context():
        module = ir.Module.parse(text)
        for function in module.body.operations:
            for operation in _operations_in(function.operation):
                if operation.name not in _ARITHMETIC:
                    found.add(_PLAIN_WORDS.get(operation.name, f"the operation {operation.name}"))
                for name in {"callee", "decomposition"} & set(operation.attributes):
                    caller = ir.StringAttr(function.attributes["sym_name"]).value
                    calls.add(caller, ir.FlatSymbolRefAttr(operation.attributes[name]).value)
    try:
        calls.prepare()
    except CycleError:
        found.add("a function that calls itself")
    return sorted(found)


def _operations_in(outermost: ir.Operation) -> list[ir.Operation]:
    operations = []

    def note(operation: ir.Operation) -> ir.WalkResult:
        operations.append(operation)
        return ir.WalkResult.ADVANCE

    outermost.walk(note)
    return operations
