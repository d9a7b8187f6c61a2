"""Lists what a program can rely on: names, parameters, methods, attributes and command-line flags."""

import argparse
import dataclasses
import inspect
import pkgutil
from unittest import mock

import rlspark
import rlspark.deeprm
from rlspark.cli.main import main

DOCUMENTED_PATHS = (
    "rlspark.runtime.inline:InlineContext",
    "rlspark.policy.normaliser:Normaliser",
    "rlspark.deeprm.env:DeepRMEnv",
    "rlspark.tasks.a1:Walk",
    "rlspark.tasks.kuka:Reach",
)


def public_paths():
    packages = (rlspark, rlspark.deeprm)
    return [f"{each.__name__}:{name}" for each in packages for name in each.__all__] + list(DOCUMENTED_PATHS)


def parameters(function):
    """Each parameter as "name KIND", with " required" after it if it has no default."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [
        f"{each.name} {each.kind.name}" + " required" * (each.default is each.empty and each.kind not in variadic)
        for each in found
        if each.name != "self"
    ]


def members(value):
    """The public methods with their parameters, and the attributes with None, that rlspark gives a class."""
    own = [base for base in value.__mro__ if base.__module__.startswith("rlspark")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names |= {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else set()
    found = {name: getattr(value, name, None) for name in sorted(names) if not name.startswith("_")}
    return {name: parameters(member) if inspect.isroutine(member) else None for name, member in found.items()}


def describe(path):
    value = pkgutil.resolve_name(path)
    return {"parameters": parameters(value), "members": members(value) if isinstance(value, type) else {}}


def flags():
    """For each command, its positional arguments in order, and each flag with how many values it takes."""
    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit) as parse:
        main(["--help"])
    parser = parse.call_args.args[0]
    return dict(_commands("rlspark", parser))


def _commands(name, parser):
    actions = [action for action in parser._actions if not isinstance(action.choices, dict)]
    options = {option: str(action.nargs) for action in actions for option in action.option_strings}
    yield name, {"positional": [str(action.nargs) for action in actions if not action.option_strings], "flags": options}
    for action in parser._actions:
        for word, command in action.choices.items() if isinstance(action.choices, dict) else ():
            yield from _commands(f"{name} {word}", command)
