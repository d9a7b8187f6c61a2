"""What differs between two values of `encode`."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rlspark.storage.json_values import as_text
from rlspark.storage.secrets import without_credentials

NOT_SET = object()
_CALLABLES = ("function", "partial")
# A program often hands its whole configuration to a factory. These entries of one are about the run, not its worlds.
_ABOUT_THE_RUN = re.compile(
    r"(total_|train_|training_|num_|n_)?(steps|timesteps|iterations)|(max_|num_|n_)?workers|master|resume|init_from"
    r"|target_return|max_seconds|(eval|keep|checkpoint|run|log|out|output)(_?(dir|every|episodes|seconds|name|id))?"
    r"|tensorboard|mlflow|progress|verbose|debug|port",
    re.IGNORECASE,
)


class Change(NamedTuple):
    """One that `is_harmless` is known to happen without any change to what is trained."""

    name: str
    before: object
    now: object
    is_harmless: bool = False

    def __str__(self) -> str:
        before, now = ("not set" if data is NOT_SET else as_text(data) for data in (self.before, self.now))
        return f"{self.name} was {without_credentials(before)} and is now {now}"  # an earlier format masked less

    def is_part_of(self, other: "Change") -> bool:
        return f"{self.name}.".startswith((f"{other.name}.", f"{other.name}["))


def changes_by_name(before: Mapping[str, object], now: Mapping[str, object]) -> list[Change]:
    names = {**before, **now}
    return [each for name in names for each in changes(name, before.get(name, NOT_SET), now.get(name, NOT_SET))]


def changes(name: str, before: object, now: object, captured: bool = False) -> Iterator[Change]:
    """A secret is never seen to change. `captured` is true within a factory."""
    match before, now:
        case ({"$withheld": "a secret"}, other) | (other, {"$withheld": "a secret"}) if other not in (None, NOT_SET):
            pass
        case (
            {"$withheld": str(old_title), "kind": old_kind, "parts": dict(old)},
            {"$withheld": str(new_title), "kind": str(kind), "parts": dict(new)},
        ) if old_kind == kind:
            if kind in ("function", "method") and old_title.split(".")[-1] != new_title.split(".")[-1]:
                yield Change(name, before, now)
            if kind == "function":  # an edit may add and remove variables
                old, new = ({key: each[key] for key in old if key in new} for each in (old, new))
            yield from _changed_parts(name, kind, old, new, captured or kind in (*_CALLABLES, "method"))
        case (({"$tuple": [*old_items]} | [*old_items]), ({"$tuple": [*items]} | [*items])) if len(old_items) == len(
            items
        ) and any(isinstance(item, dict) for item in [*old_items, *items]):
            for index, (old_item, item) in enumerate(zip(old_items, items, strict=True)):
                yield from changes(f"{name}[{index}]", old_item, item, captured)
        case dict(old), dict(new) if old.keys() == new.keys() and "$withheld" not in old:
            yield from _changed_parts(name, "dict", old, new, captured)
        case _ if before is NOT_SET or now is NOT_SET or as_text(before) != as_text(now):
            yield Change(name, before, now)


def _changed_parts(
    name: str, kind: str, before: Mapping[str, object], now: Mapping[str, object], captured: bool
) -> Iterator[Change]:
    for key in {**before, **now}:
        old, new = before.get(key, NOT_SET), now.get(key, NOT_SET)
        is_harmless = captured and _may_differ(kind, key, old, new)
        for change in changes(name if key.startswith("$") else f"{name}.{key}", old, new, captured):
            yield change._replace(is_harmless=change.is_harmless or is_harmless)


def _may_differ(kind: str, key: str, before: object, now: object) -> bool:
    if kind == "path":  # another machine may keep the file elsewhere
        return key == "folder"
    if key == "<numbers>" and isinstance(before, list) and isinstance(now, list):
        return len(before) != len(now)  # the code was edited, or another Python compiled it
    is_argument = kind in _CALLABLES and "." not in key
    return not is_argument and bool(_ABOUT_THE_RUN.fullmatch(key.rpartition(".")[2]))
