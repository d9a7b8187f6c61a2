import math
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding as llvm

from rlspark.sim.compiler import (
    Buffer,
    Constants,
    Integers,
    Kernel,
    Rows,
    Table,
    Value,
    atan2,
    clip,
    equal,
    exp,
    lane_number,
    log,
    lookup,
    loop,
    native_width,
    power,
    repeat,
    select,
    sin_cos,
    sqrt,
    tanh,
    variable,
    vector,
    when,
    when_equal,
    where,
    while_any,
)
from rlspark.sim.compiler.program import trace

ITEMS = 64
X, Y = np.random.default_rng(0).uniform(-4, 4, (2, ITEMS)).astype(np.float32)


def run(function, *columns, outputs=1, width=8):
    """`function` takes a scalar from each column and returns `outputs` scalars."""
    buffer = Buffer()
    given, results = buffer.reserve(len(columns)), buffer.reserve(outputs)
    kernel = Kernel(lambda: results.store(vector(function(*given.load())).flat), [buffer], width)
    array = buffer.zeros(len(columns[0]) // width, width)
    array[:, given.span] = np.reshape(columns, (len(columns), -1, width)).transpose(1, 0, 2)
    kernel(len(array), array.ctypes.data)
    return array[:, results.span].transpose(1, 0, 2).reshape(outputs, -1).squeeze()


def operations(function):
    memory = Buffer().reserve(2)
    block, _ = trace(lambda: memory.__setitem__(0, function(*memory.load())))
    return [node.operation for node in block if node.operation not in ("address", "load", "store")]


expressions = st.recursive(
    st.sampled_from(["x", "y", "0.0", "1.0", "-1.0", "2.0", "-3.0"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("{}({})".format, st.sampled_from(["-", "abs"]), inner),
    ),
    max_leaves=8,
)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(expressions, min_size=12, max_size=12))
def test_simplifying_keeps_the_value_of_any_expression(texts):
    # Small whole numbers, so that nothing is rounded.
    x, y = X.round(), Y.round()
    function = eval(f"lambda x, y: [{', '.join(texts)}]")
    assert np.array_equal(run(function, x, y, outputs=len(texts)), np.broadcast_arrays(x, *function(x, y))[1:])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: x * 1 + y * 0, []),
        (lambda x, y: x * -y + y * x, []),
        (lambda x, y: (x - y) + (y - x), []),
        (lambda x, y: (x + y) * (y + x), ["add", "mul"]),
        (lambda x, y: [sqrt(x), x / y][1], ["div"]),
        (lambda x, y: select(x < y, 2.0, 2.0) * sqrt(4.0), []),
        (lambda x, y: vector(0.0, 1.0) @ vector(x, y), []),
    ],
)
def test_constants_repeats_and_unused_results_cost_nothing(function, expected):
    assert operations(function) == expected


def test_a_python_if_on_a_traced_value_is_refused():
    with pytest.raises(TypeError, match="select"):
        operations(lambda x, y: x if x < y else y)


def test_elementary_functions_are_accurate():
    x, y = np.random.default_rng(1).uniform(-12, 12, (2, 4096)).astype(np.float32)
    x[:4], y[:4] = (0, 0, 1, -1), (0, 1, 0, 0)
    found = run(lambda x, y: [*sin_cos(x), atan2(y, x), tanh(x)], x, y, outputs=4)
    assert abs(found - [np.sin(x), np.cos(x), np.arctan2(y, x), np.tanh(x)]).max() < 1e-6


def test_clip_keeps_nan():
    found = run(lambda x: clip(x, -1.0, 1.0), [math.nan, -3, 0.5, math.inf], width=4)
    assert np.array_equal(found, [math.nan, -1, 0.5, 1], equal_nan=True)


@pytest.mark.parametrize("branch", [when, where])
def test_nested_branches_change_only_their_lanes(branch):
    def function(x, y):
        result = variable(0.0)
        with branch(x > 0):
            result[0] = x * y
            with branch(y > 0):
                result[0] = 7.0
        with branch(x > 100):
            result[0] = x - y
        return [result[0], x - y]

    assert np.array_equal(run(function, X, Y, outputs=2), [np.where(X > 0, np.where(Y > 0, 7, X * Y), 0), X - Y])


def test_each_lane_repeats_its_own_number_of_times_up_to_the_bound():
    def function(count):
        total = variable(0.0)
        with repeat(count, at_most=5) as turn:
            total[0] += turn.value + 1
        return total[0]

    assert run(function, [0, 1, 2, 3, -1, 1e9, math.inf, math.nan]).tolist() == [0, 1, 3, 6, 0, 15, 15, 0]


def test_tables_are_read_by_index_and_keep_constant_columns_constant():
    def function(x, y):
        table, total = Table(3, rows=2), variable(0.0)
        table.store([x, 2.0, 3.0], 0)
        table.store([y, 2.0, 4.0], 1)
        with loop(3) as turn:
            row = table.load(lookup([1, 0, 1], turn))
            assert [isinstance(element, Value) for element in row] == [True, False, True]
            total[0] += sum(row)
        return total[0]

    assert run(function, X, Y) == pytest.approx(X + 2 * Y + 17, abs=1e-5)


def test_lanes_copy_the_rows_that_they_choose_unless_masked():
    buffer, source, target = Buffer(), Rows(), Rows()
    memory = buffer.reserve(3)

    def function():
        with where(lane_number() < 3):
            source.copy_to(memory, 2 - lane_number())
            target.copy_from(memory, lane_number())

    arrays = buffer.zeros(1, 4), np.arange(9, dtype=np.float32).reshape(3, 3), np.full((4, 3), -1, np.float32)
    Kernel(function, [buffer, source, target], 4)(1, *(array.ctypes.data for array in arrays))
    assert arrays[2].tolist() == [[6, 7, 8], [3, 4, 5], [0, 1, 2], [-1, -1, -1]]


def test_a_store_in_some_lanes_uses_no_masked_instruction(monkeypatch):
    def only_positive():
        with where(memory[0] > 0):
            memory[1] = memory[0]

    def noting(module, machine):
        code.append(machine.emit_assembly(module.clone()))
        return create(module, machine)

    buffer, code, create = Buffer(), [], llvm.create_mcjit_compiler
    memory = buffer.reserve(2)
    monkeypatch.setattr(llvm, "create_mcjit_compiler", noting)
    Kernel(only_positive, [buffer], 8)
    assert "maskmov" not in code[0]


def test_every_width_gives_the_same_bits():
    def function(x, y):
        return sin_cos(x * y + x)[0] * y - atan2(x, y) * tanh(y) + sqrt(abs(x)) / y

    assert native_width() in (4, 8, 16)
    assert len({run(function, X, Y, width=width).tobytes() for width in (1, 2, 4, 8, 16)}) == 1


def test_python_runs_while_a_kernel_does():
    buffer, shared = Buffer(), Rows()
    started, answer = buffer.reserve(1), buffer.reserve(1)

    def wait_for_an_answer():
        started[0] = 1.0
        shared.copy_from(started, 0.0)
        with while_any(lambda _: equal(answer[0], 0), at_most=2**32):
            shared.copy_to(answer, 1.0)

    lanes, messages = buffer.zeros(1, 1), np.zeros(2, np.float32)
    kernel = Kernel(wait_for_an_answer, [buffer, shared], 1)
    thread = threading.Thread(target=kernel, args=(1, lanes.ctypes.data, messages.ctypes.data))
    thread.start()
    while not messages[0]:
        pass
    messages[1] = 5
    thread.join()
    assert lanes[0, answer.span, 0] == 5


@pytest.mark.parametrize("exponent", [1.0, 1.5, 2.0, 3.3, 8.0])
def test_a_power_is_right_for_a_known_and_for_a_traced_exponent(exponent):
    x = np.linspace(0, 1, ITEMS, dtype=np.float32)
    results = run(lambda x, p: [power(x, exponent), power(x, p)], x, np.full(ITEMS, exponent), outputs=2)
    np.testing.assert_allclose(np.reshape(results, (2, ITEMS)), [x**exponent] * 2, atol=2e-5)


def test_each_lane_gathers_its_own_row_and_a_bad_number_gives_the_first():
    table = Constants([[5.0, 7.0], [6.0, 7.0], [8.0, 7.0]])
    numbers = np.array([0, 1, 2, 3, -1, np.nan, np.inf, 2], np.float32)
    assert np.ravel(run(lambda number: table.gather(number).sum(), numbers)).tolist() == [
        12,
        13,
        15,
        12,
        12,
        12,
        12,
        15,
    ]


def test_a_loop_reads_constants_and_counts_in_shared_integers():
    def weighted(x):
        table, count, total = Constants([[1.0], [10.0], [100.0]]), Integers(), variable(0.0)
        count[0] = 0
        with loop(3) as row, when_equal(lookup([1, 0, 1], row), 1):
            total[0] += table.row(row)[0] * x
            count[0] += 1
        return total[0] + count[0].value

    np.testing.assert_allclose(np.ravel(run(weighted, X)), 101 * X + 2, atol=1e-4)


def test_exp_and_log_are_right_over_the_range_of_float32_and_at_its_ends():
    x = np.linspace(-87, 88, 4096, dtype=np.float32)
    y = np.exp(x)
    found = run(lambda x, y: [exp(x), log(y)], x, y, outputs=2)
    assert found == pytest.approx(np.array([np.exp(x, dtype=float), np.log(y, dtype=float)]), rel=3e-7, abs=0)
    ends = np.float32([0, 1, -200, 200, -np.inf, np.inf, np.nan, -0.0])
    with np.errstate(all="ignore"):
        expected = np.array([np.exp(ends), np.log(ends)])
    assert run(lambda x: [exp(x), log(x)], ends, outputs=2) == pytest.approx(expected, nan_ok=True)
