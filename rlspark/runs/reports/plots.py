"""Compares runs in one plot, with the seeds of each setting drawn as their mean and spread."""

import logging
import os
from collections.abc import Iterable, Iterator

from rlspark.errors import InputError, unknown_name
from rlspark.runs.reports.curves import KINDS, draw_curves
from rlspark.runs.reports.media import Media, kind_of
from rlspark.runs.run import Run, load_run
from rlspark.runs.store.folder import MANIFEST, METRICS, RunFolder
from rlspark.runs.store.manifest import identity
from rlspark.storage.files import Location, inside

log = logging.getLogger(__name__)

_DEPTHS = ("*", "*/*", "*/*/*")


def plot(runs: object, out: Location | None = None, *, x: str = "steps", y: str = "mean_return") -> Media:
    """Draws one curve for each setting: the mean over its seeds, and one standard deviation around it.

    Each label names the settings that differ. A curve of more than 400 iterations is averaged down to 400 points.

    Args:
        runs: A `Run`, a sweep, a run folder, a folder with runs up to three levels down, or a list of any of these.
        out: A .png, .svg or .pdf file to write.
        x: A column of metrics.csv, as is `y`.
    """
    kind = "png" if out is None else kind_of(out, KINDS)
    found = list({run.out or id(run): run for run in _runs_in(runs)}.values())
    if not found:
        raise InputError("There are no runs with results to plot.")
    columns = {column for run in found for record in run.metrics for column in record}
    for column in (x, y):
        if column not in columns:
            raise unknown_name("column", column, columns)
    groups = {label: [run.metrics for run in group] for label, group in group_by_setting(found).items()}
    environments = {identity(run.manifest)["environment"] for run in found}
    title = min(environments) if len(environments) == 1 else ""
    picture = Media(draw_curves(groups, x=x, y=y, title=title, kind=kind), kind)
    if out is not None:
        picture.save(out)
    return picture


def group_by_setting(runs: list[Run]) -> dict[str, list[Run]]:
    """The runs that differ only in their seed, under a label that names what sets them apart from the others."""
    identities = [identity(run.manifest) for run in runs]
    peers: dict[str, list[dict[str, str]]] = {}
    for own in identities:
        peers.setdefault(own["algorithm"], []).append(own)
    varied = {
        algorithm: [
            name
            for name in dict.fromkeys(name for own in family for name in own)
            if name not in ("seed", "environment") and len({own.get(name) for own in family}) > 1
        ]
        for algorithm, family in peers.items()
    }
    several_environments = len({own["environment"] for own in identities}) > 1
    groups: dict[str, list[Run]] = {}
    for run, own in zip(runs, identities, strict=True):
        words = [own["algorithm"], own["environment"]] if several_environments else [own["algorithm"]]
        words += [f"{name}={own[name]}" for name in varied[own["algorithm"]] if name in own]
        groups.setdefault(" ".join(words), []).append(run)
    return {f"{label} ({len(group)} runs)" if len(group) > 1 else label: group for label, group in groups.items()}


def _runs_in(source: object) -> Iterator[Run]:
    if isinstance(source, Run):
        yield source
    elif isinstance(source, str | os.PathLike):
        yield from _runs_under(source)
    elif isinstance(source, Iterable):
        for item in source:
            yield from _runs_in(item)
    else:
        raise InputError(f"Expected runs or their folders, not {source!r}.")


def _runs_under(location: Location) -> Iterator[Run]:
    folder = RunFolder(location)
    with folder.reachable():
        is_run = folder.read(MANIFEST) is not None
        nested = [] if is_run else [path for depth in _DEPTHS for path in folder.path.find(f"{depth}/{MANIFEST}")]
    if not nested:
        yield load_run(location)
    for child in map(os.path.dirname, nested):
        if folder.read(f"{child}/{METRICS}") is None:
            log.warning("Leaving out %s, which has no results yet.", inside(folder.name, child))
        else:
            yield load_run(inside(location, child))
