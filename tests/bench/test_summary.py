import math
import re

import pytest

from scripts.bench import ROOT, clusters, figures, model, report
from scripts.bench.scale_out import model as group_model
from scripts.bench.summary import MILLISECONDS, PER_SECOND, Ratio, number, speed_ratio, with_spread


def test_a_shorter_time_and_a_higher_rate_both_count_as_faster():
    assert speed_ratio([1, 2, 4], [8, 10, 12], MILLISECONDS) == Ratio(5, 2, 12)
    assert speed_ratio([8, 10, 12], [1, 2, 4], PER_SECOND) == Ratio(5, 2, 12)


def test_numbers_have_three_digits_and_no_exponent():
    assert [number(value) for value in (0, 0.0001234, 0.9996, 12.34, 123_456)] == [
        *("0", "0.000123", "1.00", "12.3", "123,000")
    ]
    assert with_spread([0.003, 0.001, 0.002], MILLISECONDS) == "2.00 ms (1.00 to 3.00)"
    assert with_spread([1500], PER_SECOND) == "1,500/s"


def test_the_model_adds_rounds_and_heartbeats():
    costs, work = model.Costs(task=1e-4, put=2e-3, delivered=1e-3, returned=3e-3), model.Workload(0.5, 2, 1)
    assert model.cores_used(costs, work, 10) == pytest.approx((4e-3 + 10 * 5.1e-3) / 0.5 + 10 * 1e-4)
    assert model.saturation(lambda workers: model.cores_used(costs, work, workers)) == 96
    assert model.saturation(lambda workers: model.link_share_used(model.Workload(1, 0, 0), workers)) == 100_000


def test_nodes_that_share_a_partition_cost_the_broker_more():
    costs, work = model.Costs(1e-4, 0, 0, 0), model.Workload(1, 0, 0)
    assert model.broker_cores_used(costs, work, 16) == pytest.approx(model.cores_used(costs, work, 16))
    assert model.broker_cores_used(costs, work, 80) == pytest.approx(80 * 2e-4 + 80 * 1e-4)


def test_the_report_has_what_was_measured():
    measured = {"scheduler": {"10 nodes": {"task": [10e-6]}, "1,000 nodes": {"task": [25e-6]}}}
    (row,) = report.sections(measured)["results"].splitlines()[2:]
    assert row.endswith("| 25.0 µs | 10 nodes, 10.0 µs: **0.400** | scheduler |")


def test_a_measure_has_one_row_with_all_its_peers():
    rates = {"rlspark": [6.0], "stock environment": [2.0], "physics": [8.0]}
    measured = {"stepper": {name: {"rate": samples} for name, samples in rates.items()}}
    (row,) = report.sections(measured)["results"].splitlines()[2:]
    assert row.endswith("| 6.00/s | stock environment, 2.00/s: **3.00**<br>physics, 8.00/s: **0.750** | stepper |")


def test_a_robot_has_one_row_with_all_its_seeds():
    samples = {"seed": [1, 2], "steps": [1e3, 2e3], "seconds": [3, 4], "return": [5, 6], "deviation": [7, 8]}
    (row,) = report.sections({"robots": {"Ant": samples | {"metres": [9, math.nan]}}})["robots"].splitlines()[2:]
    assert row == "| Ant | 1<br>2 | 1,000<br>2,000 | 3<br>4 | 5<br>6 | 7<br>8 | 9.0<br> |"


def test_a_peers_fastest_configuration_is_the_chosen_one():
    results = {"rlspark": {"rate": [9.0]}, "EvoTorch": {"rate": [3.0]}, "tried": {"a": [1.0], "b": [3.0], "c": [2.0]}}
    (row,) = report.sections({"es": results})["configurations"].splitlines()[2:]
    assert row == "| EvoTorch | b: 3.00/s | c: 2.00/s<br>a: 1.00/s |"


def test_the_time_to_a_score_is_the_steps_over_each_rate():
    slow = {f"{n} workers": {"uneven": [40.0 * n], "ideal uneven": [50.0 * n]} for n in (8, 24, 48)}
    seconds = clusters.seconds_to_score({"slow": slow, "scores": {"rlspark": {"64 worlds": [6400.0]}}})
    assert list(seconds) == [8, 24, 48] and seconds[8] == (20, 16)


def test_a_figure_is_drawn_for_what_has_been_measured(tmp_path):
    measured = {"learning": {"seed 0": {"seconds": [1.0, 2.0], "return": [10.0, 20.0]}}}
    assert list(figures.draw(measured, tmp_path).values()) == [file.name for file in tmp_path.iterdir()] != []


def test_a_group_waits_for_its_slowest_member_and_pays_for_each_message():
    trace = group_model.Trace([[1.0, 5.0], [3.0, 5.0]], sizes=[1000], order_bytes=0, result_bytes=0, result_seconds=0)
    assert [group_model.computing(trace, members) for members in (1, 2)] == pytest.approx([7, 7.5])
    network = group_model.Network(message=1.0, byte=0.001, delay=10.0, link_bytes_per_second=math.inf)
    # Two messages and 4,000 bytes for the sum, and one message for the order.
    assert group_model.messaging(trace, 2, network) == pytest.approx(2 + 4 + 1)
    assert group_model.messaging(trace, 2, network._replace(workers_on_a_host=1)) == pytest.approx(7 + 4 * 10)


def test_the_page_has_a_place_for_every_section():
    markers = re.findall(r"<!-- (\w+) -->", (ROOT / "docs" / "benchmarks.md").read_text("utf-8"))
    assert sorted(markers[::2]) == sorted(["machine", *report.sections({})])
    assert set(markers[1::2]) == {"end"}
