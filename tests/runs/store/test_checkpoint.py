import io
import os
import random
import signal
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rlspark
from rlspark.errors import InputError
from rlspark.runs.store.checkpoint import pack, unpack
from rlspark.storage.states import TYPE, stored_as, typed
from tests.runs.toys import Moments, Reach, Wander, timeless

ENV = rlspark.Simulator(Reach)
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    st.just(ENV),
    st.just(Moments(1, np.ones(2))),
    st.just(np.float32(1.5)),
    arrays.arrays(st.sampled_from(["f4", "f8", "i2", "u8", "?"]), arrays.array_shapes(min_dims=0, min_side=0)),
)
TREES = st.recursive(
    LEAVES,
    lambda tree: st.lists(tree) | st.lists(tree).map(tuple) | st.dictionaries(st.text() | st.integers(), tree),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@example([Moments(1, ())])
@given(TREES)
def test_a_tree_comes_back_as_it_was(tree):
    content = pack({"state": tree}, ENV)
    with np.printoptions(floatmode="unique"):
        assert repr(unpack(content, ENV)) == repr({"state": tree})
    assert dict(np.load(io.BytesIO(content), allow_pickle=False))


@stored_as("test state")
class Typed(NamedTuple):
    env: object
    inner: object


def test_a_typed_state_is_stored_by_its_fields_and_not_by_its_module():
    state = Typed(ENV, {"type": "a user's key", "parts": [Moments(1, Typed(None, rlspark.Normaliser.empty(2)))]})
    content = pack({"state": state}, ENV)
    assert b"test_checkpoint" not in content
    assert b"rlspark" not in content
    stored = unpack(content, ENV)["state"]
    assert stored.keys() == {TYPE, "env", "inner"}
    assert repr(typed(stored)) == repr(state)
    with pytest.raises(InputError, match="'unknown', of another algorithm"):
        typed({TYPE: "unknown"})


def test_a_named_tuple_whose_module_is_not_loaded_names_it(monkeypatch):
    content = pack({"state": Moments(1, 2)}, ENV)
    monkeypatch.delitem(sys.modules, Moments.__module__)
    with pytest.raises(InputError, match=r"holds a Moments\. Import tests\.runs\.toys before"):
        typed(unpack(content, ENV))


def test_what_would_need_a_pickle_is_named():
    with pytest.raises(InputError, match=r"state\['model'\]\[1\] is a set"):
        pack({"state": {"model": [0, set()]}}, ENV)
    with pytest.raises(InputError, match="array of object"):
        pack({"state": np.array([None])}, ENV)
    for dtype in ([("name", object)], np.dtypes.StringDType()):
        with pytest.raises(InputError, match="cannot hold"):
            pack({"state": np.zeros(1, dtype)}, ENV)
    with pytest.raises(InputError, match="another Simulator"):
        pack({"state": ENV.with_kwargs(target=2)}, ENV)
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match="contains itself"):
        pack({"state": loop}, ENV)


VICTIM = """
import sys
import rlspark
from rlspark.runtime.inline import InlineContext
from tests.runs.toys import Reach, Wander

rlspark.train(
    InlineContext(), Reach, Wander(ballast=200_000), steps=10**9, out=sys.argv[1], resume=True, eval_every=30,
    eval_episodes=1, checkpoint_seconds=0, progress=False, callback=lambda record: print(flush=True),
)
"""


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_a_run_that_is_killed_ends_as_the_unbroken_run(inline, tmp_path, pytestconfig, kills):
    moments = random.Random(0)
    partial = tmp_path / ".checkpoint.npz.partial"
    kills_while_writing = 0
    for kill in range(kills):
        command = [sys.executable, "-c", VICTIM, str(tmp_path)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as victim:
            try:
                assert victim.stdout.readline()
                time.sleep(moments.uniform(0, 0.05))
                while kill % 4 == 0 and not frozen_while(victim, partial.exists):
                    time.sleep(moments.uniform(0, 0.003))
            finally:
                victim.kill()
        kills_while_writing += partial.exists()
        assert rlspark.load_run(tmp_path).stop_reason is None
    assert kills_while_writing >= kills / 4

    options = {"steps": rlspark.load_run(tmp_path).metrics[-1]["steps"] + 50, "eval_every": 30, "eval_episodes": 1}
    rlspark.train(inline, Reach, Wander(ballast=200_000), out=tmp_path, resume=True, **options)
    resumed, unbroken = rlspark.load_run(tmp_path), rlspark.train(inline, Reach, Wander(), **options)
    assert resumed.policy.to_bytes() == unbroken.policy.to_bytes()
    assert resumed.best_policy.to_bytes() == unbroken.best_policy.to_bytes()
    assert timeless(resumed.metrics) == timeless(unbroken.metrics)
    assert not partial.exists()


def frozen_while(process, condition):
    """Stops the process, and leaves it stopped if the condition holds."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    if condition():
        return True
    process.send_signal(signal.SIGCONT)
    return False
