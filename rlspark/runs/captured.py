"""Decides which of the values that a function captures must be the same at a resume.

`encode` marks lists, dicts, attributes, globals and the numbers in code as loose, and `changes` only warns of those.
They decide what is trained like any other value, so the mark stays only where a difference is known to be harmless.
"""

import re
from collections.abc import Iterator
from typing import Any

from rlspark.storage.json_values import NOT_SET, changes

_LOOSE = "$loose"
# A program often hands its whole configuration to a factory. These entries of one are about the run, not its worlds.
_ABOUT_THE_RUN = re.compile(
    r"(total_|train_|training_|num_|n_)?(steps|timesteps|iterations)|(max_|num_|n_)?workers|master|resume|init_from"
    r"|target_return|max_seconds|(eval|keep|checkpoint|run|log|out|output)(_?(dir|every|episodes|seconds|name|id))?"
    r"|tensorboard|mlflow|progress|verbose|debug|port",
    re.IGNORECASE,
)


def captured_changes(name: str, before: Any, now: Any, after_use: Any) -> Iterator[str]:
    """As `changes`. `after_use` is `now` once its code has run, which shows what it changes by itself, like a tally."""
    return changes(name, _unmarked(before), _marked(before, now, after_use))


def _marked(before: Any, now: Any, after_use: Any, key: str = "", is_loose: bool = False) -> Any:
    """`now`, marked only where it may differ from `before`."""
    is_loose |= isinstance(now, dict) and _LOOSE in now
    before, now, after_use = map(_inside, (before, now, after_use))
    # With more or fewer numbers, the code was edited or another Python compiled it. Code is not compared.
    is_other_code = key == "constants" and isinstance(before, list) and len(before) != len(now)
    if is_loose and (is_other_code or _ABOUT_THE_RUN.fullmatch(key.rpartition(".")[2])):
        return {_LOOSE: now}
    match now:
        case {"kind": "path"}:  # its folder keeps the mark
            return {_LOOSE: now} if is_loose and now != after_use else now
        case {"$withheld": _, "parts": parts}:
            return now | {"parts": _marked(_at(before, "parts"), parts, _at(after_use, "parts"), "", is_loose)}
        case dict() if "$withheld" not in now and isinstance(after_use, dict) and now.keys() == after_use.keys():
            return {name: _marked(_at(before, name), now[name], after_use[name], name, is_loose) for name in now}
        case list() if isinstance(after_use, list) and len(now) == len(after_use):
            return [_marked(_at(before, at), now[at], after_use[at], "", is_loose) for at in range(len(now))]
    return {_LOOSE: now} if is_loose and now != after_use else _unmarked(now)


def _unmarked(data: Any) -> Any:
    if isinstance(data := _inside(data), dict) and data.get("kind") != "path":
        return {key: _unmarked(item) for key, item in data.items()}
    return list(map(_unmarked, data)) if isinstance(data, list) else data


def _inside(data: Any) -> Any:
    return data[_LOOSE] if isinstance(data, dict) and _LOOSE in data else data


def _at(data: Any, key: str | int) -> Any:
    try:
        return data[key]
    except (LookupError, TypeError):
        return NOT_SET
