"""The algorithm that docs/contributing.md adds works as the page says."""

import re
from importlib import import_module
from pathlib import Path

import rlspark
from rlspark.learn import registry

PAGE = Path(__file__).parents[2] / "docs" / "contributing.md"


def test_the_pages_algorithm_learns_and_resumes_by_name(tmp_path, monkeypatch):
    source = re.search(r"```python\n(# rlspark/learn/regression.py\n.*?)```", PAGE.read_text(), re.DOTALL)[1]
    (tmp_path / "regression.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(registry.ALGORITHMS, "regression", "regression:Regression")
    rl, env = rlspark.InlineContext(), "InvertedPendulum-v5"

    algorithm = import_module("regression").Regression(std=0.3)
    rlspark.train(rl, env, algorithm, iterations=2, out=tmp_path / "run", progress=False)
    run = rlspark.train(rl, env, iterations=6, out=tmp_path / "run", resume=True, progress=False)

    assert run.manifest["algorithm"]["settings"]["std"] == 0.3
    assert run.metrics[-1]["mean_return"] > 5 * run.metrics[0]["mean_return"]
