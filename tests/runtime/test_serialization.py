import dataclasses
import errno
import functools
import json
import pickle
import subprocess
import threading
from types import SimpleNamespace

import pytest

import rlspark
from rlspark import errors
from rlspark.runtime import serialization
from rlspark.runtime.outcomes import Failure
from rlspark.runtime.serialization import Arguments, Interned, dump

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


class JammedError(Exception):
    def __init__(self, joint, *, torque):
        super().__init__(f"{joint} jammed at {torque} Nm")
        self.joint = joint


class NoPortError(FileNotFoundError):
    def __init__(self, port):
        super().__init__(errno.ENOENT, "No robot", f"/dev/{port}")


class SlottedError(KeyError):
    __slots__ = ("joint",)

    def __new__(cls, joint, side):
        return super().__new__(cls)

    def __init__(self, joint, side):
        super().__init__(f"{side} {joint}")
        self.joint = joint


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    joint: str


class LegsError(ExceptionGroup):
    def __new__(cls, errors):
        return super().__new__(cls, "both legs", errors)


@pytest.mark.parametrize(
    "error",
    [
        JammedError("knee", torque=90),
        NoPortError("tty0"),
        SlottedError("knee", "left"),
        FrozenError(joint="hip"),
        LegsError([JammedError("knee", torque=90)]),
        ExceptionGroup("legs", [JammedError("knee", torque=90)]),
        subprocess.CalledProcessError(returncode=3, cmd="walk"),
        json.JSONDecodeError("Expecting value", "{", 1),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_keeps_its_type_text_and_attributes_whatever_its_constructor(error):
    def seen(error):
        return type(error), str(error), repr(error), [getattr(error, name, None) for name in ("joint", "errno", "cmd")]

    raised = Failure.of(error)._replace(remote_traceback="in step").to_exception()
    assert seen(raised) == seen(pickle.loads(dump(error, "a result"))) == seen(error)
    assert "in step" in str(raised.__cause__)


def test_running_out_of_address_space_names_sparks_setting(monkeypatch):
    monkeypatch.setenv("PYSPARK_EXECUTOR_MEMORY_MB", "700")
    assert "spark.executor.pyspark.memory" in str(Failure.of(MemoryError()).to_exception())
    assert "700 MB" in Failure.of(ImportError("libjax.so: failed to map segment from shared object")).summary
    assert "spark" not in Failure.of(ValueError("unrelated")).summary


def test_an_interned_function_is_the_same_object_each_time_that_it_arrives():
    first, second = (pickle.loads(dump(Interned(lambda: 1, "it"), "it")) for _ in range(2))
    passed_on = pickle.loads(dump(first, "it"))
    assert first.value is second.value is passed_on.value and first.value() == 1
