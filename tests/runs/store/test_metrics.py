import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlspark.runs.store.metrics import MetricsTable, parse_metrics

FIRST = {"iteration": 1, "steps": 5, "seconds": 0.1, "mean_return": 2.0}


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("a'=\",; \\\r\n\t\0\x85\u2028é", max_size=4), max_size=3))
@example(["speed\r", "speed"])
def test_any_name_comes_back_from_a_header_of_one_line(names):
    records = [FIRST, FIRST | {name: index for index, name in enumerate(names)}]
    content = MetricsTable(records).to_csv()
    assert len(content.splitlines()) == 3
    assert parse_metrics(content, "metrics.csv") == records


def test_a_bare_carriage_return_in_a_stored_header_is_part_of_its_name():
    content = b"iteration,steps,seconds,mean_return,speed\r,height\r\n1,5,0.1,2.0,3,4\n"
    assert parse_metrics(content, "metrics.csv") == [FIRST | {"speed\r": 3, "height\r": 4}]


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_other_line_ends_are_no_part_of_a_name(line_end):
    assert parse_metrics(MetricsTable([FIRST]).to_csv().replace(b"\n", line_end), "metrics.csv") == [FIRST]


def test_spark_reads_what_is_not_finite_as_numbers(rl, tmp_path):
    values = [math.nan, math.inf, -math.inf, -1e-9]
    content = MetricsTable(FIRST | {"speed\r": value} for value in values).to_csv()
    (tmp_path / "metrics.csv").write_bytes(content)
    frame = rl.spark_session.read.csv(str(tmp_path / "metrics.csv"), header=True, inferSchema=True)
    assert [row[-1] for row in frame.collect()] == pytest.approx(values, nan_ok=True)
    assert [record["speed\r"] for record in parse_metrics(content, "")] == pytest.approx(values, nan_ok=True)
