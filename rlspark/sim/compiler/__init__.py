"""Turns a Python function about one item into machine code about many, one in each lane of the CPU's vectors.

The function is run once, on `Value`s that record what is done to them. Arithmetic on constants is done there and then,
so a general formula costs only the terms that are not zero. The model is that of ispc (Pharr and Mark, 2012): a branch
or a loop masks the stores of the lanes that do not take it, and so no lane can affect another.
A block that no lane takes is skipped. Kernels release the GIL.

A small robot gets code for each joint, shape and entry of its factor. A large one gets loops, so its code grows at most
as the square of its joints.
"""

from rlspark.sim.compiler.constants import Constants
from rlspark.sim.compiler.control import cases, loop, repeat, when, when_equal, where, while_any
from rlspark.sim.compiler.functions import atan2, clip, exp, log, polynomial, power, sin_cos, tanh
from rlspark.sim.compiler.kernel import Kernel, native_width
from rlspark.sim.compiler.memory import Buffer, Integers, Memory, Rows, Table, scratch, variable
from rlspark.sim.compiler.values import (
    Condition,
    Index,
    Scalar,
    Value,
    Vector,
    equal,
    lane_number,
    lookup,
    maximum,
    minimum,
    select,
    sqrt,
    vector,
)

__all__ = [
    "Buffer",
    "Condition",
    "Constants",
    "Index",
    "Integers",
    "Kernel",
    "Memory",
    "Rows",
    "Scalar",
    "Table",
    "Value",
    "Vector",
    "atan2",
    "cases",
    "clip",
    "equal",
    "exp",
    "lane_number",
    "log",
    "lookup",
    "loop",
    "maximum",
    "minimum",
    "native_width",
    "polynomial",
    "power",
    "repeat",
    "scratch",
    "select",
    "sin_cos",
    "sqrt",
    "tanh",
    "variable",
    "vector",
    "when",
    "when_equal",
    "where",
    "while_any",
]
