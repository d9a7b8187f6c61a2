import ast
import math
import re
from pathlib import Path

import rlspark
from scripts import reference

ROOT = Path(__file__).parents[1]


def test_the_type_stub_and_the_reference_list_every_public_name():
    stub = ast.parse((ROOT / "rlspark/__init__.pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    declared = {alias.name: node.module for node in imports for alias in node.names}
    assert declared == {name: getattr(rlspark, name).__module__ for name in rlspark.__all__ if name != "__version__"}
    assert declared.keys() <= set(re.findall(r"## (\w+)", reference.PAGE.read_text()))
    assert reference.PAGE.read_text() == reference.page(), "Run: make docs"


def test_links_in_the_docs_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_readmes_program_runs(spark_context, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    # The shared Spark has two slots to spare, and a few of the steps show that the arm learns.
    quick = program.replace("RLContext() as", "RLContext(max_workers=2) as").replace("1_000_000", "20_000")
    exec(quick.replace("episodes=20", "episodes=2"), {"__name__": "__main__"})
    assert 0 <= float(capsys.readouterr().out) <= 1
    returns = list(filter(math.isfinite, (row["mean_return"] for row in rlspark.load_run("runs/panda").metrics)))
    assert returns[-1] > returns[0] + 20
