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
from rlspark.robots.state import RobotState
from rlspark.robots.worlds import RobotWorlds
from rlspark.tasks import action_modes, arm, legged, sensors
from rlspark.tasks.arm.lift import LiftSettings
from rlspark.tasks.legged.body import BodySettings
from rlspark.tasks.legged.settings import WalkSettings
from rlspark.tasks.legged.tracking.track import TrackSettings

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
_INTRODUCTION = """# Reference

`make docs` builds this page from the docstrings. These are the public names: they keep working in later releases, and
stored run folders and policies keep opening. Modules inside the package may change."""
_SECTION = re.compile(r"^(?:Keyword )?(Args|Attributes|Raises|Returns):\n((?:    .*\n?)+)", re.MULTILINE)


def page() -> str:
    names = {name: getattr(rlspark, name) for name in vars(rlspark)["__all__"]}
    names |= {f"deeprm.{name}": getattr(deeprm, name) for name in deeprm.__all__}
    entries = [text for name, value in names.items() if callable(value) for text in _entry(name, value)]
    entries += _robot_entries()
    commands = (f"| `{parser.prog}` | {summary} |" for parser, summary in _commands(build_parser()))
    table = "\n".join(["| Command | Job |", "|---|---|", *commands])
    ending = "`python -m rlspark` is the same program, and each command has `--help`."
    return "\n\n".join([_INTRODUCTION, *entries, "## Command line", ending, table]) + "\n"


def _robot_entries() -> Iterator[str]:
    """What a robot's task is made of, and the tasks that take any robot."""
    yield from (text for text in _entry("RobotWorlds", RobotWorlds) if not text.startswith("```"))
    yield from _entry("RobotWorlds.reset", RobotWorlds.reset)
    yield from (text for text in _entry("RobotState", RobotState) if not text.startswith("```"))
    for task, settings, shared in (
        (legged.Walk, WalkSettings, None),
        (legged.Track, TrackSettings, BodySettings),
        (arm.Lift, LiftSettings, None),
    ):
        yield f"## {task.__name__}"
        yield f"```text\n{_call('.'.join([*task.__module__.split('.')[1:3], task.__name__]), task)}\n```"
        yield from (inspect.cleandoc(task.__doc__ or ""), _settings(settings, shared))
    yield from ("## Sensors", "These are in `rlspark.tasks.sensors`.")
    for each in (sensors.Sensors, sensors.Sensor):
        yield f"`{each.__name__}`: {_prose(each)}"
    yield _settings(sensors.Sensor)
    yield "`Feature`, `LastAction` and `Clock` take only `history` of those."
    for name, each in vars(sensors).items():
        if inspect.isclass(each) and issubclass(each, sensors.Signal) and each not in (sensors.Signal, sensors.Sensor):
            yield from filter(None, [f"`{name}`: {_prose(each)}", _settings(each, sensors.Sensor)])
    yield "## Action modes"
    yield "The first two are in `rlspark.tasks.action_modes`, and the others in `rlspark.tasks.arm`."
    for mode in (action_modes.JointChanges, action_modes.SomeTargets, arm.ArmTargets, arm.ArmChanges, arm.HandChanges):
        yield f"`{_call(mode.__name__, mode)}`: {_as_markdown(inspect.getdoc(mode) or '')}"


def _prose(owner: type) -> str:
    """A docstring on one line, without its sections."""
    return " ".join(_SECTION.sub("", inspect.cleandoc(owner.__doc__ or "")).split())


def _settings(owner: Any, shared: Any = None) -> str:
    """A list of the settings that `shared` lacks, with each default that is short enough to read."""
    lines = []
    for field in dataclasses.fields(owner):
        if shared is None or field.name not in shared.__dataclass_fields__:
            default = f"={field.default!r}" if field.default is not None and len(repr(field.default)) < 40 else ""
            lines.append(f"- `{field.name}{default}`: {field.metadata['help']}")
    return "\n".join(lines)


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
