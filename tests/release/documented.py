"""The names, keywords and flags that a release's manual shows, as the lines of documented.txt.

    rlspark:Run.metrics                             an attribute
    rlspark:RLContext.sync(futures, timeout=...)    a call, in Python's own notation
    $ rlspark eval --episodes 1                     a flag, with how many values it takes

To record a release, put it on PYTHONPATH: python tests/release/documented.py RELEASE/docs
"""

import argparse
import inspect
import re
import sys
from pathlib import Path

import rlspark
import rlspark.deeprm
from rlspark.cli.main import build_parser

RECORD = Path(__file__).with_name("documented.txt")
SHIPPED_TASKS = ("rlspark.tasks.a1:Walk", "rlspark.tasks.kuka:Reach")
# Users get these from rlspark or derive from them, and never call them.
NOT_CALLED = ("Future", "Run", "Algorithm", "Network")


def flags(command="rlspark", parser=None):
    parser = parser or build_parser()
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from flags(f"{command} {word}", inner)
        elif not isinstance(action, argparse._HelpAction):
            values = 1 if action.nargs is None else action.nargs
            yield from (f"$ {command} {flag} {values}" for flag in action.option_strings or ["ARGUMENT"])


def names(docs):
    pages = [page for page in docs.glob("*.md") if page.stem not in ("architecture", "contributing")]
    manual = "\n".join(page.read_text() for page in pages)
    examples = "".join(re.findall(r"```python(.*?)```", manual, re.DOTALL))
    used = {*re.findall(r"\w\.(\w+)", manual), *re.findall(r"(\w+)(?:,| =) ", examples)}
    for package in (rlspark, rlspark.deeprm):
        for name in package.__all__:
            section = re.search(rf"^## (\w+\.)?{name}\n(.*?)^## ", manual, re.DOTALL | re.MULTILINE)
            listed = re.findall(r"`(\w+)", section[2] if section else "")
            yield from _entries(f"{package.__name__}:{name}", getattr(package, name), {*used, *listed})
    yield from SHIPPED_TASKS


def _entries(path, value, shown):
    is_called = callable(value) and path.partition(":")[2] not in NOT_CALLED
    yield path + (_call(value) if is_called else "")
    for name in sorted(members(value) & shown) if isinstance(value, type) else ():
        member = getattr(value, name, None)
        if inspect.isroutine(member) and callable(member):
            yield f"{path}.{name}{_call(member)}"
        elif name not in parameters(value) or not hasattr(value, "step"):  # an algorithm's settings are keywords
            yield f"{path}.{name}"


def members(owner):
    """The methods and the attributes that rlspark gives a class."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("rlspark")]
    declared = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    sources = "".join(inspect.getsource(base) for base in ours)
    return {name for name in declared | set(re.findall(r"\bself\.(\w+)(?:[,:]| =)", sources)) if name[0] != "_"}


def parameters(function):
    try:
        found = inspect.signature(function).parameters
    except ValueError:  # a class with a built-in constructor, such as an exception
        return {}
    return {name: each for name, each in found.items() if name != "self"}


def _call(function):
    plain = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in parameters(function).values()
    ]
    return str(inspect.Signature(plain)).replace("Ellipsis", "...")


if __name__ == "__main__":
    RECORD.write_text("\n".join([*names(Path(sys.argv[1])), *flags(), ""]))
