import shutil

import pytest

from rlspark.data.folders import UNFINISHED
from rlspark.errors import InputError, RLSparkError
from rlspark.runs.experiments.step_folder import StepFolder
from rlspark.storage import lease
from rlspark.storage.files import LocalPath, open_path


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0)


@pytest.fixture(params=["disk", "memory", pytest.param("s3", marks=pytest.mark.slow)])
def out(request, tmp_path):
    """A name that reads as a pattern, beside a folder that the pattern matches."""
    root = request.getfixturevalue("bucket") if request.param == "s3" else {"memory": "memory:/"}.get(request.param, "")
    parent = f"{root}{tmp_path}"
    write(f"{parent}/run1", b"neighbour")
    yield f"{parent}/run[1]"
    assert contents(f"{parent}/run1") == [b"neighbour"]


def write(out, *files, overwrite=False, then=lambda: None):
    folder = StepFolder(out, overwrite)
    with folder.writing() as drafts:
        for task, content in enumerate(files):
            drafts.append(folder.draft_file(task, 0))
            (open_path(out) / drafts[-1]).write(content)
        then()


def contents(out, pattern="[!._]*"):
    return [(open_path(out) / file).read() for file in open_path(out).find(pattern)]


def test_the_old_table_stands_until_the_new_one_is_whole(out):
    def look():
        assert contents(out, "*.parquet") == [b"a", b"b"]

    write(out, b"a", b"b")
    with pytest.raises(ZeroDivisionError):
        write(out, b"c", overwrite=True, then=lambda: 1 / 0)
    assert contents(out, "*.parquet") == [b"a", b"b"]
    write(out, b"d", overwrite=True, then=look)
    assert contents(out, "*.parquet") == [b"d"]


def test_a_second_writer_is_refused(out):
    def intrude():
        with pytest.raises(InputError, match="Another run is writing"):
            write(out, b"second", overwrite=True)

    write(out, b"first", then=intrude)
    assert contents(out) == [b"first"]


def test_a_writer_that_lost_its_lease_replaces_nothing(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 600)
    write(out := "memory://steps/frozen", b"old")
    with pytest.raises(RLSparkError, match="taken over"):
        write(out, b"new", overwrite=True, then=lambda: (open_path(out) / lease.LOCK).write(b"another"))
    assert contents(out, "*.parquet") == [b"old"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["steps-monday.parquet", "steps-2024-01-05.parquet", "part-0.parquet"])
def test_a_users_file_is_never_touched_even_if_it_comes_late(tmp_path, name, overwrite):
    for then in (lambda: (tmp_path / name).write_bytes(b"mine"), pytest.fail):
        with pytest.raises(InputError, match=f"other files, such as {name}"):
            write(tmp_path, b"new", overwrite=overwrite, then=then)
        assert contents(tmp_path, "*.parquet") == [b"mine"]


def test_a_table_with_no_mark_needs_overwrite_and_drafts_do_not(tmp_path):
    (tmp_path / StepFolder(tmp_path, overwrite=True).draft_file(0, 0)).write_bytes(b"of a killed writer")
    write(tmp_path, b"a")
    (tmp_path / "_SUCCESS").unlink()
    (tmp_path / "steps-000000-000000000-00000.parquet").write_bytes(b"of format 1")
    with pytest.raises(InputError, match="already holds steps"):
        write(tmp_path, b"b")
    write(tmp_path, b"c", overwrite=True)
    assert contents(tmp_path, "*.parquet") == [b"c"]


def test_a_kill_at_any_rename_or_removal_leaves_one_table_whole_and_bars_readers(tmp_path, monkeypatch):
    def copying_after(action):
        def act(*args):
            action(*args)
            copies.append(shutil.copytree(tmp_path / "steps", tmp_path / str(len(copies))))

        return act

    write(tmp_path / "steps", b"old", b"old")
    copies = []
    monkeypatch.setattr("rlspark.runs.experiments.step_folder._REQUESTS_AT_ONCE", 1)
    for name in ("rename", "remove"):
        monkeypatch.setattr(LocalPath, name, copying_after(getattr(LocalPath, name)))
    write(tmp_path / "steps", b"new", b"new", overwrite=True)
    monkeypatch.undo()
    tables = [contents(copy, "*.parquet") for copy in copies]
    assert [(each.count(b"old"), each.count(b"new")) for each in tables] == [(2, 1), (2, 2), (1, 2), (0, 2), (0, 2)]
    assert [(copy / UNFINISHED).exists() for copy in copies] == [True] * 4 + [False]
    with pytest.raises(ZeroDivisionError):
        write(copies[0], b"third", overwrite=True, then=lambda: 1 / 0)
    assert (copies[0] / UNFINISHED).exists()
    write(copies[0], b"third", overwrite=True)
    assert contents(copies[0], "*steps*") == [b"third"]
