"""What the scripts do without a cluster or a container engine."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from scripts import submit_map

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def run_map(rl, tmp_path, monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["submit_map.py", *words])
        return submit_map.main()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(submit_map.shared, "open_context", lambda arguments: nullcontext(rl))
    return run


def test_map_prints_results_in_order(run_map, capsys):
    assert run_map("numpy:arange", "3", "1", "2") == 0
    assert capsys.readouterr().out == "[0, 1, 2]\n[0]\n[0, 1]\n"


def test_map_reads_a_file_as_windows_saves_it(run_map):
    Path("items").write_bytes('\ufeff[1, 2]\r\n\r\n"größe"\r\n'.encode())
    assert run_map("builtins:len", "--items", "items", "--out", "out") == 0
    assert Path("out").read_text() == "2\n5\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (("math:sqrt",), "either as arguments"),
        (("math:sqr", "1"), "Cannot import 'math:sqr'"),
        (("math:pi", "1"), "not a function"),
        (("math:sqrt", "--items", "items"), "Line 2 of items"),
        (("math:sqrt", "--items", os.devnull), "holds no items"),
        (("math:sqrt", "--items", "absent"), "Cannot read absent"),
        (("math:sqrt", "1", "--out", "items"), "a new file"),
    ],
)
def test_map_refuses_bad_input(run_map, capsys, words, expected):
    Path("items").write_text("1\n2, 3\n")
    assert run_map(*words) == 2
    assert expected in capsys.readouterr().err
    assert Path("items").read_text() == "1\n2, 3\n"


@pytest.mark.parametrize(
    ("script", "words", "expected"),
    [
        ("launch", ("--nodes", "0", "train.py"), "from 1 to"),
        ("launch", ("--code", "absent", "train.py"), "must be a folder"),
        ("launch", ("--code", "/usr", "rlspark"), "need their own /usr"),
        ("launch", ("--code", "a:b", "rlspark"), "colon"),
        ("launch", ("--conf", "memory", "train.py"), "spark.KEY=VALUE"),
        ("launch", ("trian.py",), "no file trian.py"),
        ("launch", ("--code", "other", "../train.py"), "no file ../train.py"),
        ("launch", ("train.py",), "no-such-engine is not installed"),
        ("pack-environment", ("no-such-package",), "no-such-package is not installed"),
        ("pack-environment", ("--out", "environment.zip"), "must end in .tar.gz"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_made(script, words, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("CONTAINER_ENGINE", "no-such-engine")
    (tmp_path / "train.py").touch()
    for folder in ("a:b", "other"):
        (tmp_path / folder).mkdir()
    done = subprocess.run([sys.executable, SCRIPTS / script, *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert expected in done.stderr
    assert len(list(tmp_path.iterdir())) == 3
