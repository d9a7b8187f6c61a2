"""Writes docs/reference.md from the docstrings and the command line's help: `make docs`."""

import argparse
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import rlspark
from rlspark import deeprm
from rlspark.cli.main import build_parser
from rlspark.tasks.sensors import HeightScan

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
_INTRODUCTION = """# Reference

`make docs` builds this page from the docstrings. These are the public names: they keep working in later releases, and
stored run folders and policies keep opening. Modules inside the package may change."""
_SECTION = re.compile(r"^(?:Keyword )?(Args|Attributes|Raises|Returns):\n((?:    .*\n?)+)", re.MULTILINE)


def page() -> str:
    names = {name: getattr(rlspark, name) for name in vars(rlspark)["__all__"]}
    names |= {f"deeprm.{name}": getattr(deeprm, name) for name in deeprm.__all__}
    names["tasks.sensors.HeightScan"] = HeightScan
    entries = [text for name, value in names.items() if callable(value) for text in _entry(name, value)]
    commands = (f"| `{parser.prog}` | {summary} |" for parser, summary in _commands(build_parser()))
    table = "\n".join(["| Command | Job |", "|---|---|", *commands])
    ending = "`python -m rlspark` is the same program, and each command has `--help`."
    return "\n\n".join([_INTRODUCTION, *entries, "## Command line", ending, table]) + "\n"


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"## {name}"
    if call := _call(name, value):
        # Not marked as Python, which the formatter would rewrite with a line for each argument.
        yield f"```text\n{textwrap.fill(call, 116, subsequent_indent='    ')}\n```"
    yield _as_markdown(inspect.getdoc(value) or "")
    if inspect.isclass(value) and not (dataclasses.is_dataclass(value) and hasattr(value, "step")):
        members = [
            f"- `{_call(key, member) or key}`: {' '.join(_SECTION.sub('', text).split())}"
            for key, member in inspect.getmembers(value)
            if key in _names_in_the_manual() and _is_ours(member) and (text := inspect.cleandoc(member.__doc__ or ""))
        ]
        yield from filter(None, ["\n".join(members)])


@cache
def _names_in_the_manual() -> set[str]:
    """A member that no page uses serves rlspark's own code, and is not public."""
    pages = (each.read_text("utf-8") for each in PAGE.parent.glob("*.md") if each != PAGE)
    return set(re.findall(r"[.`]([a-z]\w*)", "".join(pages)))


def _is_ours(member: Any) -> bool:
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    return inspect.isroutine(function) and str(getattr(function, "__module__", "")).startswith("rlspark")


def _call(name: str, value: Any) -> str:
    """The signature without its annotations, or nothing for what is not called."""
    if not callable(value) or (inspect.isclass(value) and not _is_ours(value.__init__)):
        return ""
    parameters = inspect.signature(value).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if not re.match("self$|_", each.name)]
    return f"{name}{inspect.Signature(plain)}"


def _as_markdown(docstring: str) -> str:
    def as_list(section: re.Match[str]) -> str:
        items = re.split(r"\n(?=\S)", textwrap.dedent(section[2]).strip())
        return "".join(re.sub(r"^([\w, *]+):", r"- `\1`:", " ".join(item.split())) + "\n" for item in items)

    return _SECTION.sub(as_list, docstring).strip()


def _commands(parser: Any) -> Iterator[tuple[argparse.ArgumentParser, str]]:
    for group in (action for action in parser._actions if isinstance(action.choices, dict)):
        for choice in group._choices_actions:
            command = group.choices[choice.dest]
            yield from list(_commands(command)) or [(command, choice.help.capitalize())]


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
