import functools
import pickle
import threading
from types import SimpleNamespace

import pytest

import rlspark
from rlspark.core import errors, serialization
from rlspark.core.outcomes import Failure
from rlspark.core.serialization import Arguments, dump

LOCK = threading.Lock()


class Robot:
    def __init__(self):
        self.port = LOCK

    def act(self):
        return self.port


def closure_over(settings):
    return lambda: settings


@pytest.mark.parametrize(
    ("value", "blamed"),
    [
        (closure_over({"guard": LOCK}), "variable 'settings' → item 'guard' is of type lock"),
        (lambda: [LOCK for _ in range(2)], "variable 'LOCK'"),
        (lambda guard=LOCK: None, "the default of 'guard'"),
        (Robot().act, "self → attribute 'port'"),
        (functools.partial(print, end=LOCK), "argument 'end'"),
        (Arguments(((1, [SimpleNamespace(n=1), LOCK]), {})), "argument 2 → item 1"),
    ],
)
def test_the_variable_at_fault_is_named(value, blamed):
    with pytest.raises(rlspark.SerializationError, match=blamed):
        dump(value, "it")


def test_a_value_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(serialization, "MAX_VALUE_BYTES", 2**20)
    with pytest.raises(rlspark.SerializationError, match="2 MiB is over the limit of 1 MiB"):
        dump(bytes(2**21), "it")


@pytest.mark.parametrize("kind", [errors.RLSparkError, *errors.RLSparkError.__subclasses__()])
def test_our_errors_cross_processes(kind):
    error = pickle.loads(pickle.dumps(Failure.of(kind("why")))).to_exception()
    assert (type(error), str(error)) == (kind, "why")
