"""The numbers that an environment reports in `info`, as figures for each episode."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain

import numpy as np

from rlspark.sim.terrain.settings import DIFFICULTIES, KINDS
from rlspark.tasks.batch import Summary
from rlspark.tasks.levels import KIND, LEVEL, SIZE

SUCCESS = "is_success"
_OF_TILE = {f"{when}_{key}" for when in ("final", "total") for key in (KIND, LEVEL, SIZE)}


class InfoLog:
    """Adds up one world's episode. `patterns` are keys with `*` and `?`; a nested dict's keys read "outer/inner"."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self.patterns = patterns
        self.summary: Summary = {}

    def restart(self) -> None:
        self.summary = {}

    def add(self, info: Mapping[str, object]) -> dict[str, float]:
        """Notes a step's `info`, and returns the logged numbers in it."""
        logged = dict(_numbers(info, self.patterns)) if self.patterns else {}
        for key, value in logged.items():
            self.summary[f"final_{key}"] = value
            self.summary[f"total_{key}"] = self.summary.get(f"total_{key}", 0.0) + value
        if SUCCESS in info:
            self.summary[SUCCESS] = logged[SUCCESS] = float(np.asarray(info[SUCCESS]).all())
        return logged


@lru_cache(maxsize=4096)
def is_logged(key: str, patterns: tuple[str, ...]) -> bool:
    return any(key == pattern or fnmatchcase(key, pattern) for pattern in patterns)


def shown(summary: Summary) -> Summary:
    """Without the figures that only a fitness reads."""
    return {name: value for name, value in summary.items() if not name.startswith("_")}


def mean_figures(summaries: Sequence[Summary]) -> dict[str, float]:
    """Means over episodes, under the names of their columns. A total or a success that is missing counts as 0."""
    means = {}
    if summaries and terrain_kind(summaries[0]):
        summaries = list(map(_with_level_by_kind, summaries))
    for name in sorted(shown(dict.fromkeys(chain.from_iterable(summaries), 0.0))):
        values = [summary[name] for summary in summaries if name in summary]
        if name == SUCCESS:
            means["success_rate"] = sum(values) / len(summaries)
        elif name.startswith("total_"):
            means[name] = sum(values) / len(summaries)
        else:
            means[name if name.startswith("final_") else f"mean_{name}"] = sum(values) / len(values)
    return means


def terrain_kind(summary: Mapping[str, float]) -> str | None:
    """That of an episode which was played on a `Terrain`."""
    return KINDS[int(summary[f"final_{KIND}"])] if summary.keys() >= _OF_TILE else None


def _with_level_by_kind(summary: Summary) -> Summary:
    """A mean over different kinds of terrain would say little."""
    others, kind = {name: value for name, value in summary.items() if name not in _OF_TILE}, terrain_kind(summary)
    return others | ({f"level/{kind}": summary[f"final_{LEVEL}"]} if kind in DIFFICULTIES else {})


def _numbers(info: Mapping[str, object], patterns: tuple[str, ...], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from _numbers(value, patterns, f"{name}/")
        elif is_logged(name, patterns) and (isinstance(value, int | float) or _is_one_number(value)):
            yield name, float(np.asarray(value).item())


def _is_one_number(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.size == 1 and value.dtype.kind in "biuf"
