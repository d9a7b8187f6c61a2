import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlspark.sim.compiler import Buffer, Kernel, cache, kernel


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(cache, "_unsaved", {})
    return tmp_path / "rlspark" / "kernels"


def multiply(factor, width=4):
    """What a kernel makes of 2, and whether it had to be traced."""
    buffer, traced = Buffer(), []
    number = buffer.reserve(1)

    def function():
        traced.append(True)
        number[0] *= factor
        return {"factor": factor}

    compiled, array = Kernel(function, [buffer], width, str(factor).encode()), buffer.zeros(1, width)
    array[:] = 2
    compiled(1, array.ctypes.data)
    assert compiled.notes == {"factor": factor}
    return array.mean(), bool(traced)


def test_a_kernel_is_traced_once_for_each_model_and_width(folder):
    assert [multiply(3), multiply(3), multiply(5), multiply(3, 2)] == [(6, True), (6, False), (10, True), (6, True)]
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


@pytest.mark.parametrize(
    ("owner", "name", "other"),
    [
        (cache, "_SOURCE", b"edited"),
        (cache.llvm, "get_host_cpu_name", lambda: "another"),
        (cache.llvm, "get_host_cpu_features", cache.llvm.targets.FeatureMap),
        (cache.llvmlite, "__version__", "9"),
        (cache.np, "__version__", "9"),
    ],
)
def test_another_source_cpu_or_version_has_another_key(monkeypatch, owner, name, other):
    before = cache.cache_key(b"model")
    monkeypatch.setattr(owner, name, other)
    assert cache.cache_key(b"model") != before


def test_the_key_covers_the_simulators_source_and_is_the_same_in_every_process():
    sources = b"".join(cache._sources())
    assert b"def substep(" in sources and b"def assemble(" in sources
    script = "from rlspark.sim.compiler.cache import cache_key; print(cache_key(b'model'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == cache.cache_key(b"model")


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's"])
def test_a_damaged_entry_is_compiled_again(folder, damage):
    multiply(5)
    (other,) = folder.iterdir()
    multiply(3)
    (path,) = set(folder.iterdir()) - {other}
    whole = path.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    path.write_bytes({"empty": b"", "cut": whole[:-9], "flipped": flipped, "another's": other.read_bytes()}[damage])
    assert [multiply(3), multiply(3)] == [(6, True), (6, False)]


def test_a_folder_that_cannot_be_made_costs_a_compile_in_each_process(folder):
    folder.parent.write_text("A file is in the way.")
    assert [multiply(3), multiply(3)] == [(6, True), (6, False)]


def test_a_folder_that_others_can_write_to_is_not_used(folder, monkeypatch):
    multiply(3)
    folder.chmod(0o777)
    assert multiply(3) == (6, True)
    folder.chmod(0o700)
    cache._unsaved.clear()
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert multiply(3) == (6, True)


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        cache.save(key, bytes(1000))
        os.utime(folder / key, (age, age))
    cache.load("a")
    cache.save("d", bytes(1000))
    assert sorted(os.listdir(folder)) == ["a", "c", "d"]


def test_a_reader_never_misses_an_entry_that_others_are_saving_again(folder):
    entry = os.urandom(100_000)

    def save_and_load(_):
        cache.save("key", entry)
        return cache.load("key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, range(60))) == {entry}
    assert os.listdir(folder) == ["key"]


def test_a_long_compile_says_so(folder, monkeypatch, caplog):
    multiply(3)
    assert not caplog.messages
    monkeypatch.setattr(kernel, "_LONG_PROGRAM", 1)
    multiply(5), multiply(5)
    assert [message.split()[0] for message in caplog.messages] == ["Compiling"]
