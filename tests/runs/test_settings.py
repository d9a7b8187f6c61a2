import pytest

import rlspark
from rlspark.errors import InputError
from rlspark.runs.settings import as_algorithm, settings_of, with_settings
from rlspark.runs.store.metrics import MetricsTable, parse_metrics
from tests.runs.toys import Wander


def test_values_take_the_declared_type():
    changed = with_settings(Wander(fail_at=1), {"scale": 1, "hidden": [64, 32.0], "ballast": 1e3, "fail-at": None})
    assert repr(changed) == "Wander(scale=1.0, hidden=(64, 32), ballast=1000, fail_at=None)"
    assert with_settings(Wander(), {"hidden": 8}).hidden == (8,)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scal": 1}, "Did you mean 'scale'"),
        ({"scale.x": 1}, "Unknown Wander setting"),
        ({"scale": True}, "scale must be a number, not True"),
        ({"ballast": 1.5}, "ballast must be a whole number"),
        ({"hidden": "wide"}, "a list, each item a whole number"),
        ({"fail_at": "soon"}, "a whole number or none"),
    ],
)
def test_bad_settings(changes, message):
    with pytest.raises(InputError, match=message):
        with_settings(Wander(), changes)


def test_dotted_keys_reach_the_inner_algorithm():
    changed = with_settings(as_algorithm("Averaging"), {"algorithm.learning_rate": 0.125, "algorithm": "es"})
    assert changed.algorithm == rlspark.ES(learning_rate=0.125)
    assert settings_of(changed).items() >= {"algorithm": "ES", "algorithm.learning_rate": 0.125}.items()


def test_metrics_gain_columns_and_stay_text_in_a_spreadsheet():
    first = {"iteration": 1, "steps": 5, "seconds": 0.1, "mean_return": -1e-9}
    records = [first, {**first, "=sum(a,b)": 2}]
    content = MetricsTable(records).to_csv()
    assert content.splitlines()[:2] == [b'iteration,steps,seconds,mean_return,"\'=sum(a,b)"', b"1,5,0.1,-1e-09,"]
    assert parse_metrics(content, "metrics.csv") == records
    assert parse_metrics(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") + b",,,,\r\n", "metrics.csv") == records
    with pytest.raises(InputError, match="damaged at row 3"):
        parse_metrics(content + b"3,7", "metrics.csv")
