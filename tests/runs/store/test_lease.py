import pytest

import rlspark
from rlspark.errors import InputError, RLSparkError
from rlspark.runs.store.folder import RunFolder
from rlspark.storage import lease
from rlspark.storage.files import open_path
from rlspark.storage.lease import LOCK
from tests.runs.toys import Reach, Wander, timeless


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0)


@pytest.mark.parametrize("root", ["s3", "memory"])
def test_a_remote_run_resumes_and_loads(inline, bucket, root):
    out = f"{root}://robots/resumed"
    unbroken = rlspark.train(inline, Reach, Wander(), steps=100)
    for steps in (40, 100, 100):
        rlspark.train(inline, Reach, Wander(), steps=steps, out=out, resume=True)
    assert rlspark.load_policy(out).to_bytes() == unbroken.policy.to_bytes()
    assert timeless(rlspark.load_run(out).metrics) == timeless(unbroken.metrics)
    assert open_path(out).find("*") == ["checkpoint.npz", "curve.png", "metrics.csv", "policy.npz", "run.json"]
    with pytest.raises(InputError, match="already holds a run"):
        rlspark.train(inline, Reach, Wander(), steps=100, out=out)


def test_a_live_run_keeps_others_out(inline, bucket):
    with RunFolder(f"{bucket}/busy").lock(), pytest.raises(InputError, match="Another run is writing"):
        rlspark.train(inline, Reach, Wander(), steps=10, out=f"{bucket}/busy")


def test_the_lock_of_a_killed_run_expires(inline, bucket, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.3)
    RunFolder(f"{bucket}/killed").write(LOCK, b"a killed run 17")
    assert rlspark.train(inline, Reach, Wander(), steps=10, out=f"{bucket}/killed").stop_reason == "steps"


def test_a_run_that_lost_its_lock_writes_no_more(inline, bucket, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 600)
    out = f"{bucket}/frozen"
    with pytest.raises(RLSparkError, match="taken over"):
        rlspark.train(inline, Reach, Wander(), steps=50, out=out, callback=lambda _: RunFolder(out).write(LOCK, b"new"))
    assert len(rlspark.load_run(out).metrics) == 1
    assert RunFolder(out).read(LOCK) == b"new"


def test_a_missing_bucket_is_bad_input(inline, bucket):
    with pytest.raises(InputError, match="Cannot use s3://no-such-bucket/run"):
        rlspark.train(inline, Reach, Wander(), steps=10, out="s3://no-such-bucket/run")
