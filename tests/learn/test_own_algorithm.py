"""Runs the example in docs/own-algorithm.md."""

import re
import runpy
from pathlib import Path

import pytest

import rlspark
from rlspark.runtime.inline import InlineContext

PAGE = Path(__file__).parents[2] / "docs" / "own-algorithm.md"


@pytest.mark.slow
def test_the_example_learns_repeats_and_can_be_averaged(spark_context, tmp_path, monkeypatch, capsys):
    script = tmp_path / "example.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)))
    monkeypatch.chdir(tmp_path)
    algorithm = runpy.run_path(str(script), run_name="__main__")["CrossEntropy"]()
    assert float(capsys.readouterr().out) >= 475

    inline = rlspark.train(InlineContext(), "CartPole-v1", algorithm, iterations=6, progress=False)
    assert inline.policy.to_bytes() == rlspark.load_policy("runs/cross-entropy").to_bytes()
    averaged = rlspark.LocalAveraging(algorithm, replicas=2, iterations=1)
    first, second = rlspark.train(InlineContext(), "CartPole-v1", averaged, iterations=2, progress=False).metrics
    assert second["mean_return"] > first["mean_return"]
