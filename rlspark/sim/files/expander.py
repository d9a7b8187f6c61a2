"""The program that runs the xacro library: it prints the expanded file, or ends with one line that says why it cannot.

It changes the library in three ways. Packages are found without ROS, files are read as any robot's file is, and
expressions reach only numbers, text and collections. The last matters because a run folder can name a robot's file,
and xacro's own `eval` would let that file run any code.
"""

import ast
import re
import string
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.dom import expatbuilder, minidom

import xacro
from xacro import substitution_args

from rlspark.errors import InputError
from rlspark.sim.files.documents import parse, read_bytes, tidy
from rlspark.sim.files.packages import Packages

_PLAIN_TYPES = (str, int, float, list, tuple, set, dict)


def main(path: Path, arguments: list[str]) -> None:
    packages = Packages(path)
    missing: dict[str, InputError] = {}

    def find(name: str) -> str:
        try:
            return str(packages.folder(name))
        except InputError as error:  # It may be needed only for a visual mesh, or for one of Gazebo's plugins.
            missing[name] = error
            return f"package://{name}"

    substitution_args._eval_find = substitution_args._eval_dict["find"] = find
    xacro.safe_eval = substitution_args.eval = _evaluate
    xacro.parse = _parse
    del xacro._global_symbols["python"]["vars"]  # It gives the attributes that `_attribute` withholds.
    try:
        mappings = dict(argument.split(":=", 1) for argument in arguments)
        sys.stdout.buffer.write(xacro.process_file(str(path.resolve()), mappings=mappings).toxml("utf-8"))
    except Exception as error:
        causes = (each for name, each in missing.items() if re.search(f"package:/+{re.escape(name)}/", str(error)))
        cause = " ".join(str(next(causes, error)).split())
        if undefined := re.match(r"Undefined substitution argument (\w+)", cause):
            cause = f'{undefined[0]}. Give it after the path, as in "{path.name} {undefined[1]}:=VALUE"'
        sys.exit(f"In {xacro.filestack[-1]}: {cause.rstrip('.')}.")


def _parse(_: None, filename: str) -> minidom.Document:
    content = read_bytes(Path(filename))
    parse(content, filename)  # For its limits and its messages.
    return expatbuilder.parseString(tidy(content), namespaces=False)


def _evaluate(expression: str, symbols: dict[str, object], local_symbols: Mapping[str, object] | None = None) -> object:
    tree = ast.fix_missing_locations(_Guard().visit(ast.parse(expression.strip(), mode="eval")))
    symbols.update(__builtins__={}, __attribute=_attribute)
    return eval(compile(tree, "<expression>", "eval"), symbols, local_symbols)


class _Guard(ast.NodeTransformer):
    """Refuses Python's special names, and sends each `a.b` through `_attribute`."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id.startswith("__"):
            raise InputError(f"An expression may not use {node.id}")
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Call(ast.Name("__attribute", ast.Load()), [self.visit(node.value), ast.Constant(node.attr)], [])


def _attribute(owner: Any, name: str) -> object:
    """A namespace's property, a key of YAML, or a public method of a plain value."""
    if not name.startswith("__") and isinstance(owner, xacro.NameSpace | xacro.YamlDictWrapper) and name in owner:
        return owner[name]
    if isinstance(owner, str) and name in ("format", "format_map"):
        _check_fields(owner)
    if not name.startswith("_") and any(isinstance(owner, kind) and hasattr(kind, name) for kind in _PLAIN_TYPES):
        return getattr(owner, name)
    raise InputError(f"There is no .{name} that an expression may use")


def _check_fields(template: str) -> None:
    """A field such as {0.a} reads any attribute, out of sight of `_Guard`."""
    for _, field, specification, _ in string.Formatter().parse(template):
        if "." in (field or ""):
            raise InputError(f"A text's format may not read an attribute, as {{{field}}} does")
        _check_fields(specification or "")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
