"""A spark-submit job that calls a function on each of many items, and writes the results in order as JSON Lines.

spark-submit --master spark://master:7077 scripts/submit_map.py math:factorial 5 6 7 --pipeline kafka://broker:9092
"""

import argparse
import json
import pkgutil
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rlspark.cli import shared
from rlspark.errors import InputError, RLSparkError


def read_items(path: Path) -> list[Any]:
    items = []
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    items += [json.loads(line)] if line.strip() else []
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", error)
                    raise InputError(f"Line {number} of {path}: {cause}. Write one JSON value on each line.") from None
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}") from None
    if not items:
        raise InputError(f"{path} holds no items. Write one JSON value on each line.")
    return items


def find_function(name: str) -> Any:
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {name!r}: {error}. Write module:function, and give --py-files.") from None
    if not callable(function):
        raise InputError(f"{name!r} is not a function. Write module:function.")
    return function


def plain(value: Any) -> Any:
    """NumPy's arrays and numbers, for JSON."""
    if not hasattr(value, "tolist"):
        raise RLSparkError(
            f"A result holds a {type(value).__name__}, which JSON cannot. Return numbers, text or lists."
        )
    return value.tolist()


def run(arguments: argparse.Namespace) -> None:
    if bool(arguments.item) == bool(arguments.items):
        raise InputError("Give the items either as arguments or with --items FILE.")
    items = read_items(arguments.items) if arguments.items else list(map(shared.parse_value, arguments.item))
    shared.py_files(arguments)
    function = find_function(arguments.function)
    out: Path | None = arguments.out
    if out and (out.exists() or not out.parent.is_dir()):
        raise InputError(f"--out must name a new file in a folder that exists, unlike {out}.")
    with shared.open_context(arguments) as rl, out.open("x") if out else nullcontext(sys.stdout) as results:
        for result in rl.stream(function, items):
            print(json.dumps(result, default=plain), file=results, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("function", metavar="MODULE:FUNCTION")
    parser.add_argument("item", nargs="*", metavar="ITEM", help="a Python literal, or else text")
    parser.add_argument("--items", type=Path, metavar="FILE", help="reads the items from JSON Lines, one on each line")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: stdout, where spark-submit also puts logs")
    shared.add_context_flags(parser)
    try:
        run(parser.parse_intermixed_args())
    except RLSparkError as error:
        print(f"submit_map.py: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
