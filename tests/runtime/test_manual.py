import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/tasks.md"
PROGRAMS = re.findall(r"```python\n(import .*?)```", PAGE.read_text(), re.DOTALL)
PRINTED = ["{'best': 500, 'all': [", "5 episodes: ", "[0, 1, 4, 9, 16]\n6\n"]


@pytest.mark.parametrize(("index", "printed"), list(enumerate(PRINTED)))
def test_the_examples_run(spark_context, capsys, index, printed):
    exec(PROGRAMS[index], {"__name__": "__main__"})
    assert capsys.readouterr().out.startswith(printed)
