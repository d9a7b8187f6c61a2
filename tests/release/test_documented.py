"""What the released manual shows is still there, or else CHANGELOG.md has its upgrade step."""

import inspect
import pkgutil
import re
from inspect import Parameter
from pathlib import Path

import pytest

from tests.release import documented

LINES = documented.RECORD.read_text().splitlines()
CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
# Each is a call's path and a keyword, a class's attribute and its name, or a command and its flag.
REMOVED = {
    ("rlspark:PPO", "envs_per_shard"),
    ("rlspark:PPO", "shards"),
}
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def broken_parameters(released, function):
    """The names of those that a call of the release can no longer give, or that it now has to give."""
    old = inspect.signature(eval(f"lambda {released}: None")).parameters
    new = documented.parameters(function)
    places = [name for name, each in new.items() if each.kind in POSITIONAL]
    kinds = {each.kind for each in new.values()}
    for place, (name, each) in enumerate(old.items()):
        if each.kind in VARIADIC:
            fits = each.kind in kinds
        elif each.kind is Parameter.POSITIONAL_ONLY:
            fits = place < len(places)
        elif each.kind is Parameter.POSITIONAL_OR_KEYWORD:
            fits = places[place : place + 1] == [name] and new[name].kind is each.kind
        else:
            fits = name in new and new[name].kind is not Parameter.POSITIONAL_ONLY
        if not fits:
            yield name
    for name, each in new.items():
        is_required = each.default is each.empty and each.kind not in (*VARIADIC, Parameter.POSITIONAL_ONLY)
        if is_required and (name not in old or old[name].default is not each.empty):
            yield name


def broken_names(line):
    path, is_call, released = line.removesuffix(")").partition("(")
    module, _, dotted = path.partition(":")
    name, _, member = dotted.partition(".")
    owner = pkgutil.resolve_name(f"{module}:{name}")
    if member and member not in documented.members(owner):
        return [member]
    return list(broken_parameters(released, pkgutil.resolve_name(path))) if is_call else []


def test_only_the_listed_names_and_flags_are_gone():
    names = {(line.partition("(")[0], name) for line in LINES if line[0] != "$" for name in broken_names(line)}
    lines = {line for line in LINES if line[0] == "$"} - set(documented.flags())
    flags = {tuple(line.rsplit(maxsplit=2)[:2]) for line in lines}
    assert names | flags == REMOVED


@pytest.mark.parametrize(("path", "name"), sorted(REMOVED))
def test_what_is_gone_has_an_upgrade_step(path, name):
    owner = re.split("[: .]", path.removesuffix(f".{name}"))[-1]
    steps = re.split(r"^- ", CHANGELOG, flags=re.MULTILINE)
    assert any(owner in step and f"`{name}`" in step for step in steps)


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (lambda env, seed=0, extra=1, *, out=None: None, []),
        (lambda env, seed=0: None, ["out"]),
        (lambda env, extra=1, seed=0, *, out=None: None, ["seed"]),
        (lambda env, seed, *, out=None: None, ["seed"]),
        (lambda env, seed=0, *, out=None, steps: None, ["steps"]),
    ],
)
def test_a_break_is_noticed(now, broken):
    assert list(broken_parameters("env, seed=..., *, out=...", now)) == broken
