"""Writes a traced program as LLVM assembly. Text is several times quicker to build than llvmlite's objects.

No fast-math flag is set, and the choice of which products to fuse with a sum is made here. LLVM is thus left no
freedom in rounding, and every vector width gives the same bits.
"""

import struct
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import SupportsFloat

from rlspark.sim.compiler.constants import Constants
from rlspark.sim.compiler.memory import Buffer, Rows
from rlspark.sim.compiler.program import Node

# {r} is the result and {0}, {1}, ... are the operands. {F}, {B} and {I} are vectors of floats, bits and integers.
_INSTRUCTIONS = {
    **{name: f"{{r}} = f{name} {{F}} {{0}}, {{1}}" for name in ("add", "sub", "mul", "div")},
    **{name: f"{{r}} = fcmp o{name} {{F}} {{0}}, {{1}}" for name in ("lt", "le", "eq")},
    **{name: f"{{r}} = {name} {{B}} {{0}}, {{1}}" for name in ("and", "or")},
    **{name: f"{{r}} = call {{F}} @llvm.{name}.v{{W}}f32({{F}} {{0}})" for name in ("fabs", "sqrt", "rint")},
    "neg": "{r} = fneg {F} {0}",
    "not": "{r} = xor {B} {0}, splat (i1 true)",
    "select": "{r} = select {B} {0}, {F} {1}, {F} {2}",
    "product_plus": "{r} = call {F} @llvm.fmuladd.v{W}f32({F} {0}, {F} {1}, {F} {2})",
    "product_minus": "{r}.n = fneg {F} {2}\n{r} = call {F} @llvm.fmuladd.v{W}f32({F} {0}, {F} {1}, {F} {r}.n)",
    "minus_product": "{r}.n = fneg {F} {0}\n{r} = call {F} @llvm.fmuladd.v{W}f32({F} {r}.n, {F} {1}, {F} {2})",
    # Adding 2**23 leaves a small whole number in the last bits, from where a shift moves it to the exponent.
    "power_of_two": """{r}.f = fadd {F} {0}, splat (float 8388735.0)
        {r}.i = bitcast {F} {r}.f to {I}
        {r}.s = shl {I} {r}.i, splat (i32 23)
        {r} = bitcast {I} {r}.s to {F}""",
    "exponent": """{r}.i = bitcast {F} {0} to {I}
        {r}.s = lshr {I} {r}.i, splat (i32 23)
        {r}.e = sub {I} {r}.s, splat (i32 127)
        {r} = sitofp {I} {r}.e to {F}""",
    "shuffle": "{r} = shufflevector {F} {0}, {F} {1}, {I} {2}",
    "lane": "{r} = uitofp {I} {lanes} to {F}",
    "broadcast": """{r}.f = sitofp i64 {0} to float
        {r}.v = insertelement {F} poison, float {r}.f, i32 0
        {r} = shufflevector {F} {r}.v, {F} poison, {I} zeroinitializer""",
    "index_add": "{r} = add nsw i64 {0}, {1}",
    "index_mul": "{r} = mul nsw i64 {0}, {1}",
    "lookup": "{r}.p = getelementptr i64, ptr {0}, i64 {1}\n{r} = load i64, ptr {r}.p",
    "constant": """{r}.p = getelementptr float, ptr {0}, i64 {1}
        {r}.q = getelementptr float, ptr {r}.p, i64 {2}
        {r}.f = load float, ptr {r}.q
        {r}.v = insertelement {F} poison, float {r}.f, i32 0
        {r} = shufflevector {F} {r}.v, {F} poison, {I} zeroinitializer""",
    "to_offsets": "{r}.i = fptosi {F} {0} to {I}\n{r} = mul {I} {r}.i, splat (i32 {1})",
    "gather": """{r}.p = getelementptr float, ptr {0}, i64 {2}
        {r}.q = getelementptr float, ptr {r}.p, {I} {1}
        {r} = call {F} @llvm.masked.gather.v{W}f32.v{W}p0(<{W} x ptr> {r}.q, i32 4, {B} splat (i1 true), {F} poison)""",
    "allocate_integers": "{r} = alloca [{0} x i64]",
    "load_integer": "{r}.p = getelementptr i64, ptr {0}, i64 {1}\n{r} = load i64, ptr {r}.p",
    "store_integer": "{r}.p = getelementptr i64, ptr {0}, i64 {1}\nstore i64 {2}, ptr {r}.p",
    "allocate": "{r} = alloca [{0} x {F}]",
    "address": "{r} = getelementptr inbounds {F}, ptr {0}, i64 {1}",
    "load": "{r} = load {F}, ptr {0}",
    "store": "store {F} {1}, ptr {0}",
    # LLVM would turn a load, a select and a plain store into a masked store, which is very slow on AMD's Zen 3.
    "store_all_lanes": "store volatile {F} {1}, ptr {0}",
    "advance": "{r} = getelementptr float, ptr {0}, i64 {1}",
    "load_unaligned": "{r} = load {F}, ptr {0}, align 4",
    "store_unaligned": "store {F} {1}, ptr {0}, align 4",
    "load_repeated": """{r}.v = load <{1} x float>, ptr {0}, align 4
        {r} = shufflevector <{1} x float> {r}.v, <{1} x float> poison, {I} {2}""",
    "load_int32": "{r}.i = load i32, ptr {0}\n{r} = sext i32 {r}.i to i64",
    "load_pointer": "{r}.p = getelementptr ptr, ptr {0}, i64 {1}\n{r} = load ptr, ptr {r}.p",
    # 40896 is the usual control word of x86, with the bits that flush denormal results and operands to zero.
    "flush_denormals": """{r} = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr {r})
        {r}.p = alloca i32
        store i32 40896, ptr {r}.p
        call void @llvm.x86.sse.ldmxcsr(ptr {r}.p)""",
    "restore_denormals": "call void @llvm.x86.sse.ldmxcsr(ptr {0})",
    "call": "call void @{0}({1})",
    **{
        name: f"call void @{name}(ptr {{0}}, ptr {{1}}, i64 {{2}}, {{F}} {{3}}, {{B}} {{4}})"
        for name in ("copy_in", "copy_out")
    },
    "if_any": """{r} = call i1 @llvm.vector.reduce.or.v{W}i1({B} {0})
        br i1 {r}, label {r}.body, label {r}.end
        {label}.body:""",
    "if_equal": """{r} = icmp eq i64 {0}, {1}
        br i1 {r}, label {r}.body, label {r}.end
        {label}.body:""",
    "if_any_else_break": """{r} = call i1 @llvm.vector.reduce.or.v{W}i1({B} {0})
        br i1 {r}, label {r}.body, label {1}.end
        {label}.body:""",
    "loop": """br label {r}.start
        {label}.start: br label {r}.test
        {label}.test: {r} = phi i64 [0, {r}.start], [{r}.next, {r}.step]
        {r}.more = icmp slt i64 {r}, {0}
        br i1 {r}.more, label {r}.body, label {r}.end
        {label}.body:""",
}
_END_OF_BRANCH = "br label {r}.end\n{label}.end:"
_END_OF_LOOP = "br label {r}.step\n{label}.step: {r}.next = add nsw i64 {r}, 1\nbr label {r}.test\n{label}.end:"
_ALLOCATIONS = {"allocate", "allocate_integers"}
_TAKE_INTEGERS = {
    *_ALLOCATIONS,
    *("index_add", "index_mul", "address", "loop", "if_equal", "copy_in", "copy_out"),
    *("constant", "to_offsets", "gather", "load_integer", "store_integer"),
    *("advance", "load_repeated", "load_pointer"),
}

_COPY = """
define private void @{name}(ptr %vectors, ptr %rows, i64 %columns, {F} %row, {B} %mask) noinline {{
start: br label %test
test: %lane = phi i64 [0, %start], [%next_lane, %step]
    %wanted = extractelement {B} %mask, i64 %lane
    br i1 %wanted, label %find, label %step
find: %number = extractelement {F} %row, i64 %lane
    %integer = fptosi float %number to i64
    %first = mul i64 %integer, %columns
    %row_start = getelementptr float, ptr %rows, i64 %first
    br label %copy
copy: %column = phi i64 [0, %find], [%next_column, %copy]
    %in_row = getelementptr float, ptr %row_start, i64 %column
    %in_lane = getelementptr [{W} x float], ptr %vectors, i64 %column, i64 %lane
    %element = load float, ptr {source}
    store float %element, ptr {target}
    %next_column = add i64 %column, 1
    %more_columns = icmp slt i64 %next_column, %columns
    br i1 %more_columns, label %copy, label %step
step: %next_lane = add i64 %lane, 1
    %more_lanes = icmp slt i64 %next_lane, {W}
    br i1 %more_lanes, label %test, label %end
end: ret void
}}"""

_FUNCTION = """
define private void @{name}({parameters}) noinline "min-legal-vector-width"="{bits}" {{
{body}
ret void
}}"""

_MODULE = """
declare {F} @llvm.fabs.v{W}f32({F})
declare {F} @llvm.sqrt.v{W}f32({F})
declare {F} @llvm.rint.v{W}f32({F})
declare {F} @llvm.fmuladd.v{W}f32({F}, {F}, {F})
declare {F} @llvm.masked.gather.v{W}f32.v{W}p0(<{W} x ptr>, i32, {B}, {F})
declare i1 @llvm.vector.reduce.or.v{W}i1({B})
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
{definitions}
define void @run(i64 %blocks, {parameters}) {{
start: br label %test
test: %block = phi i64 [0, %start], [%next, %body]
    %more = icmp slt i64 %block, %blocks
    br i1 %more, label %body, label %end
body: {advance}
    call void @block({advanced})
    %next = add i64 %block, 1
    br label %test
end: ret void
}}"""


def assemble(block: list[Node], uses: Counter[Node], arguments: Sequence[Buffer | Rows], width: int) -> str:
    """A module with the function `run(blocks, *arguments)`."""
    writer = _Writer(uses, arguments, width)
    types, names = writer.types, writer.arguments
    parameters = ", ".join(f"ptr noalias {name}" for name in names.values())
    writer.define("block", parameters, block)
    copies = [
        _COPY.format(name="copy_in", source="%in_row", target="%in_lane", **types),
        _COPY.format(name="copy_out", source="%in_lane", target="%in_row", **types),
    ]
    return _MODULE.format(
        definitions="\n".join(writer.tables + copies + writer.functions),
        parameters=parameters,
        advance="\n".join(
            f"{name}.block = getelementptr [{argument.size} x {types['F']}], ptr {name}, i64 %block"
            for argument, name in names.items()
        ),
        advanced=", ".join(f"ptr {name}.block" for name in names.values()),
        **types,
    )


class _Writer:
    def __init__(self, uses: Counter[Node], arguments: Sequence[Buffer | Rows], width: int) -> None:
        self._uses = uses
        self.arguments = {argument: f"%argument{number}" for number, argument in enumerate(arguments)}
        self.types = {"F": f"<{width} x float>", "B": f"<{width} x i1>", "I": f"<{width} x i32>", "W": str(width)}
        self._lanes = "<" + ", ".join(f"i32 {lane}" for lane in range(width)) + ">"
        self.tables: list[str] = []
        self._names: dict[Constants, str] = {}
        self.functions: list[str] = []
        self._bits = 32 * width

    def define(self, name: str, parameters: str, block: list[Node]) -> None:
        allocations: list[str] = []
        lines: list[str] = []
        self._write(block, allocations, lines)
        body = "\n".join(allocations + lines)
        self.functions.append(_FUNCTION.format(name=name, parameters=parameters, body=body, bits=self._bits))

    def _write(self, block: list[Node], allocations: list[str], lines: list[str]) -> None:
        fusible = {node for node in block if node.operation == "mul" and self._uses[node] == 1}
        for node in block:
            operation, operands = _fuse(node, fusible)
            if operation == "subroutine":
                self.define(str(operands[0]), self._pointers(operands[1:]), node.body or [])
                continue
            if operation == "call":
                operands = operands[0], self._pointers(operands[1:])
            names = {"r": f"%v{node.number}", "label": f"v{node.number}", "lanes": self._lanes}
            texts = [self._operand(operand, operation in _TAKE_INTEGERS) for operand in operands]
            section = allocations if operation in _ALLOCATIONS else lines
            section.append(_INSTRUCTIONS[operation].format(*texts, **names, **self.types))
            if node.body is not None:
                self._write(node.body, allocations, lines)
                lines.append((_END_OF_LOOP if operation == "loop" else _END_OF_BRANCH).format(**names))

    def _pointers(self, operands: Sequence[object]) -> str:
        return ", ".join(f"ptr {self._operand(operand, True)}" for operand in operands)

    def _operand(self, operand: object, integers: bool) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Node):
            return f"%v{operand.number}"
        if isinstance(operand, Buffer | Rows):
            return self.arguments[operand]
        if isinstance(operand, Constants):
            return self._names.get(operand) or self._define(operand)
        if isinstance(operand, tuple):
            name, elements = f"@table{len(self.tables)}", ", ".join(f"i64 {element}" for element in operand)
            self.tables.append(f"{name} = private constant [{len(operand)} x i64] [{elements}]")
            return name
        if isinstance(operand, bool):
            return f"splat (i1 {int(operand)})"
        assert isinstance(operand, SupportsFloat)
        return str(operand) if integers and isinstance(operand, int) else _constant(float(operand))

    def _define(self, constants: Constants) -> str:
        name = self._names[constants] = f"@table{len(self.tables)}"
        data = constants.values.astype("f4").tobytes()
        escaped = "\\" + data.hex("\\")
        self.tables.append(f'{name} = private constant [{len(data)} x i8] c"{escaped}", align 4')
        return name


def _fuse(node: Node, products: set[Node]) -> tuple[str, tuple[object, ...]]:
    """The node's operation and operands, or those of the multiply-add that takes in one of `products`."""
    if node.operation in ("add", "sub"):
        left, right = node.operands
        if right in products:
            return "product_plus" if node.operation == "add" else "minus_product", (*right.operands, left)
        if left in products:
            return "product_plus" if node.operation == "add" else "product_minus", (*left.operands, right)
    return node.operation, node.operands


@cache
def _constant(number: float) -> str:
    """LLVM spells a float32 as the bits of the float64 that equals it. Both zeros are one key, so both are +0."""
    (rounded,) = struct.unpack("f", struct.pack("f", number + 0.0))
    return f"splat (float 0x{struct.pack('>d', rounded).hex()})"
