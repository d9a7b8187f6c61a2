import errno
import itertools
import os
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import fsspec
import pytest

import rlspark
from rlspark.errors import InputError
from rlspark.runs.store.folder import RunFolder
from rlspark.storage import lease
from rlspark.storage.files import as_location, open_path
from tests.runs.store.stores import KINDS, Killed
from tests.runs.toys import Reach, Wander, timeless

ENV = rlspark.Simulator(Reach)
FILES = ["checkpoint.npz", "curve.png", "metrics.csv", "policy.npz", "run.json"]


@pytest.fixture(params=KINDS)
def store(request, monkeypatch):
    """The one instance that every thread gets."""
    for name, seconds in {"RENEW_SECONDS": 600, "SETTLE_SECONDS": 0, "EXPIRY_SECONDS": 0}.items():
        monkeypatch.setattr(lease, name, seconds)
    shared = request.param(skip_instance_cache=True)
    monkeypatch.setattr(fsspec, "url_to_fs", lambda url: (shared, url.partition(":/")[2]))
    return shared


def train(inline, iterations, out="store://run", **options):
    options |= {"resume": out is not None, "checkpoint_seconds": 0, "progress": False}
    return rlspark.train(inline, ENV, Wander(), iterations=iterations, out=out, **options)


def test_a_kill_at_any_change_leaves_the_last_checkpoint_whole(store, inline):
    unbroken = train(inline, 2, out=None)
    for changes in itertools.count():
        store.reset()
        store.changes_left, saved = changes, []
        with suppress(Killed):
            train(inline, 2, callback=saved.append)
            break
        store.changes_left = float("inf")
        if saved:
            assert len(rlspark.load_run("store://run").metrics) >= len(saved)
            assert rlspark.load_policy("store://run")([0, 0]).shape == (1,)
        redone = []
        resumed = train(inline, 2, callback=redone.append)
        assert len(saved) + len(redone) <= 2
        assert timeless(resumed.metrics) == timeless(unbroken.metrics)
        assert sorted(store.files) == [f"/run/{name}" for name in FILES]
        assert store.files["/run/policy.npz"] == unbroken.policy.to_bytes()
    assert changes > 30


def test_a_second_kill_while_the_first_is_mended_loses_nothing(store):
    file = open_path("store://run/file")
    for first, second in itertools.product(range(10), range(14)):
        store.reset({"/run/file": b"content 0"})
        for number, changes in enumerate((first, second), 1):
            before, store.changes_left = file.read(), changes
            content = b"content %d" % number
            try:
                file.write(content)
            except Killed:
                assert file.read() in (before, content)
            else:
                assert store.files == {"/run/file": content}


def test_a_rename_that_silently_fails_is_not_saved(store, inline, monkeypatch):
    train(inline, 1)
    with pytest.raises(OSError, match=r"Cannot write store://run/checkpoint\.npz: the store did not rename"):
        train(inline, 3, callback=lambda record: monkeypatch.setattr(store, "mv", lambda *paths: None))
    assert len(rlspark.load_run("store://run").metrics) == 2


def test_a_lone_writer_keeps_its_lock_through_each_step_of_a_renewal(store, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0)
    folder, seen, enough = RunFolder("store://run"), [], threading.Event()

    def watch():
        seen.append(folder.read(".lock"))
        if len(seen) > 100:
            enough.set()

    with folder.lock():
        token = folder.read(".lock")[:32]
        store.after_change = watch
        while not enough.is_set():
            folder._confirm_lock()
        store.after_change = lambda: None
    assert all(content.startswith(token) for content in seen) and not store.files


def test_plots_and_policies_are_written_twice(store, inline):
    run = train(inline, 1)
    for _ in range(2):
        run.policy.save("store://kept/policy.npz")
        rlspark.plot("store://run", "store://kept/plot.png")
    assert sorted(name for name in store.files if "kept" in name) == ["/kept/plot.png", "/kept/policy.npz"]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("dbfs:/x/run", "dbfs:///x/run"),
        ("hdfs:/x", "hdfs:///x"),
        ("file:/x", "/x"),
        ("file:///x", "/x"),
        ("file://localhost/x", "/x"),
        (Path("file:///x"), "/x"),
        ("runs/12:30/x", "runs/12:30/x"),
        ("./s3:/x", "./s3:/x"),
    ],
)
def test_locations_as_spark_users_write_them(given, meant):
    assert as_location(given) == meant


@pytest.mark.parametrize(
    "url", [Path("s3://b/r"), "s3:/b/r", Path("hdfs://host/r"), "hdfs:/host:8020/r", Path("simplecache::s3://b/r")]
)
def test_a_url_that_lost_a_slash_is_refused_wherever_it_is_given(url, inline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = train(inline, 1, out=None)
    file = lambda name: type(url)(f"{url}/{name}")  # noqa: E731
    for call in (
        lambda: train(inline, 1, out=url),
        lambda: train(inline, 1, out=None, init_from=url),
        lambda: train(inline, 1, out=None, tensorboard=url),
        lambda: rlspark.sweep(inline, Reach, Wander(), iterations=1, out=url),
        lambda: rlspark.load_run(url),
        lambda: rlspark.load_policy(url),
        lambda: rlspark.plot(url),
        lambda: rlspark.plot(run, file("plot.png")),
        lambda: rlspark.export_onnx(run, file("policy.onnx")),
        lambda: rlspark.record_video(Reach, run, file("video.gif")),
        lambda: run.policy.save(file("policy.npz")),
    ):
        with pytest.raises(InputError, match="has lost a slash"):
            call()
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_named_and_the_checkpoint_stays(inline, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(OSError, match=f"Cannot write {tmp_path}/checkpoint.npz: No space left") as caught:
        train(inline, 5, out=tmp_path, callback=lambda record: monkeypatch.setattr(os, "fsync", full))
    assert caught.value.errno == errno.ENOSPC and len(rlspark.load_run(tmp_path).metrics) == 1


def test_a_file_url_with_a_host_is_refused():
    with pytest.raises(InputError, match="names a host"):
        open_path("file://host/x")


def test_dbfs_without_settings_names_both_fixes(monkeypatch):
    monkeypatch.delitem(fsspec.config.conf, "dbfs", raising=False)
    with pytest.raises(InputError, match=r"/dbfs/x\. .* FSSPEC_DBFS_INSTANCE and FSSPEC_DBFS_TOKEN"):
        open_path("dbfs:/x")


@pytest.mark.parametrize("name", ["hidden=[64,64]", "a*"])
def test_a_remote_path_is_no_pattern(name, tmp_path):
    folder, other = (open_path(f"memory://{tmp_path.name}/{each}") for each in (name, "ab"))
    (other / "other/file").write(b"0")
    for content in (b"1", b"2"):
        (folder / "run/file").write(content)
    assert (folder / "run/file").read() == b"2" and folder.find("*/*") == ["run/file"]


def test_no_traceback_shows_the_credentials_in_a_stores_error(monkeypatch):
    def denied(*arguments, **options):
        raise OSError("403 for https://store/x?sig=hunter2")

    folder = RunFolder("memory://denied")
    monkeypatch.setattr(folder.path.filesystem, "info", denied)
    for use in (lambda: folder.read("a"), lambda: folder.write("a", b"")):
        with pytest.raises((OSError, InputError), match="403") as caught:
            use()
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
