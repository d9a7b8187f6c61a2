"""The flags of `train`'s options, made from their declarations."""

import argparse
import re
from collections.abc import Collection, Iterator
from dataclasses import fields
from typing import Any, get_args

from msgspec import inspect

from rlspark.cli import shared
from rlspark.runs.options import Options
from rlspark.settings import plain_annotations

FLAGS = {field.name: field for field in fields(Options) if field.metadata["flag"] is not None}


def add_option_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    """Each defaults to None, so that a config file can fill it."""
    for name, field in FLAGS.items():
        if name not in without:
            help = re.sub(
                r"`(\w+)`", lambda code: _flag(code[1]) if code[1] in FLAGS else code[1], field.metadata["help"]
            )
            parser.add_argument(_flag(name), default=None, help=help.replace("`", ""), **_reading(name))


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in FLAGS if (value := getattr(arguments, name, None)) is not None}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _reading(name: str) -> dict[str, Any]:
    """How argparse reads the flag, by the option's type."""
    field, annotation = FLAGS[name], plain_annotations(Options).get(name, str)
    if not (metavar := field.metadata["flag"]):
        return {"action": "store_true" if field.default is False else argparse.BooleanOptionalAction}
    if bool in get_args(field.type):  # a switch that may also name something
        return {"metavar": metavar, "nargs": "?", "const": True}
    match next(_members(inspect.type_info(annotation))):
        case inspect.IntType(ge=least):
            return {"metavar": metavar, "type": shared.count if least else shared.whole}
        case inspect.FloatType():
            return {"metavar": metavar, "type": float}
        case inspect.CollectionType():
            return {"metavar": metavar, "type": shared.names, "action": "extend"}
    return {"metavar": metavar}


def _members(declared: inspect.Type) -> Iterator[inspect.Type]:
    options = declared.types if isinstance(declared, inspect.UnionType) else (declared,)
    return (each for each in options if not isinstance(each, inspect.NoneType))
