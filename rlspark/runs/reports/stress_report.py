"""What a stress test found: as a table, a sentence, JSON data and a chart."""

import html
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlspark.runs.reports.curves import DRAWING, KINDS
from rlspark.runs.reports.media import Media, kind_of
from rlspark.storage.files import Location

# A level fails with so many more falls or fewer successes than at rest, as a share of the episodes.
MORE_FAILURES = 0.1
# It also fails if it loses this share of the return, and more than twice the loss's standard error.
LOST_RETURN = 0.25


class Axis(NamedTuple):
    """`nominal` is its value at rest. An episode on a terrain ends as it succeeds, so its return says little."""

    name: str
    unit: str
    nominal: float
    levels: Sequence[float]
    is_terrain: bool = False


class Trial(NamedTuple):
    """One episode.

    Attributes:
        score: Its return.
        fell: Whether the task ended it, other than by a success.
        succeeded: None in a task that reports no `is_success`.
        ending: A checksum of its last observation.
    """

    score: float
    fell: bool
    succeeded: bool | None
    ending: int


class Score(NamedTuple):
    """The episodes at one level of an axis or, with no axis, at rest."""

    axis: Axis | None
    level: float
    trials: Sequence[Trial]

    @property
    def label(self) -> str:
        return f"{self.axis.name} {self.level:g} {self.axis.unit}" if self.axis else "at rest"

    @property
    def mean_return(self) -> float:
        return float(np.mean([trial.score for trial in self.trials]))

    @property
    def falls(self) -> int:
        return sum(trial.fell for trial in self.trials)

    @property
    def successes(self) -> int:
        return sum(bool(trial.succeeded) for trial in self.trials)


@dataclass(frozen=True, repr=False)
class StressReport:
    """It prints as a table and a sentence, and a notebook shows its chart too.

    Attributes:
        left_out: For each axis that has no scores, the reason.
        can_fall: Whether the base is free, so that an episode which ends early is called a fall.
    """

    nominal: Score
    scores: Sequence[Score]
    left_out: Mapping[str, str]
    seconds: float
    can_fall: bool

    def failure(self, score: Score) -> str | None:
        """In words, how this is worse than at rest. None if it is not."""
        nominal, count = self.nominal, len(score.trials)
        if (score.falls - nominal.falls) / count >= MORE_FAILURES:
            return self._falls(score)
        if (nominal.successes - score.successes) / count >= MORE_FAILURES:
            return f"succeeds in {score.successes} of {count}"
        if score.axis and score.axis.is_terrain:
            return None
        losses = [before.score - after.score for before, after in zip(nominal.trials, score.trials, strict=True)]
        least = max(LOST_RETURN * abs(nominal.mean_return), 2 * float(np.std(losses)) / math.sqrt(count))
        return f"return {score.mean_return:,.1f}" if np.mean(losses) > least else None

    @property
    def summary(self) -> str:
        """A sentence that says where the policy fails."""
        found = [f"{score.label} ({self.failure(score)})" for score in self._first_failures()]
        listed = " and ".join(filter(None, [", ".join(found[:-1]), *found[-1:]]))
        nominal = self.nominal
        if nominal.falls or (self._has_successes and not nominal.successes):
            how = self._falls(nominal) if nominal.falls else f"succeeds in 0 of {len(nominal.trials)}"
            return f"The policy fails even at rest ({how})" + (f", and is worse at {listed}." if found else ".")
        if not self.scores:
            return "No axis changes anything in this task, so the policy was tried only at rest."
        return f"The policy first fails at {listed}." if found else "The policy fails at none of these levels."

    def to_dict(self) -> dict[str, object]:
        """What `rlspark stress-test --json` prints."""
        return {
            "episodes": len(self.nominal.trials),
            "seconds": self.seconds,
            "nominal": self._figures(self.nominal),
            "axes": {
                axis.name: [
                    {"level": each.level, "unit": axis.unit, **self._figures(each), "fails": bool(self.failure(each))}
                    for each in scores
                ]
                for axis, scores in self._by_axis()
            },
            "left_out": dict(self.left_out),
            "summary": self.summary,
        }

    def chart(self, out: Location | None = None) -> Media:
        """Draws the return and the failures along each axis, and writes a .png, .svg or .pdf file if one is named."""
        from matplotlib.figure import Figure

        kind, image = "png" if out is None else kind_of(out, KINDS), io.BytesIO()
        columns = list(self._by_axis()) or [(Axis("at rest", "", 0, ()), [])]
        with DRAWING:
            figure = Figure(figsize=(max(2.6 * len(columns) + 0.6, 6), 4.8), dpi=100, layout="constrained")
            panels = figure.subplots(2, len(columns), sharex="col", sharey="row", squeeze=False)
            for (axis, scores), column in zip(columns, panels.T, strict=True):
                scores = sorted([self.nominal._replace(level=axis.nominal), *scores], key=lambda each: each.level)
                levels, fails = np.array([each.level for each in scores]), [bool(self.failure(each)) for each in scores]
                counts = [each.successes if self._has_successes else each.falls for each in scores]
                curves = [each.mean_return for each in scores], 100 * np.array(counts) / len(self.nominal.trials)
                for panel, values in zip(column, map(np.array, curves), strict=True):
                    panel.plot(levels, values, marker="o")
                    panel.plot(levels[fails], values[fails], "o", color="tab:red")
                    panel.axvline(axis.nominal, color="grey", linestyle=":")
                    panel.grid(alpha=0.3)
                column[1].set_xlabel(f"{axis.name} ({axis.unit})" if axis.unit else axis.name)
            panels[0, 0].set_ylabel("mean return")
            panels[1, 0].set(ylabel=f"{'succeeds' if self._has_successes else self._verb} (%)", ylim=(-5, 105))
            figure.suptitle(self.summary, fontsize="medium", wrap=True)
            figure.savefig(image, format=kind)
        picture = Media(image.getvalue(), kind)
        if out is not None:
            picture.save(out)
        return picture

    def __repr__(self) -> str:
        lines = [f"{len(self.nominal.trials):,} episodes of up to {self.seconds:g} s at each level", ""]
        lines.append(f"{'':24}{'return':>12}{self._verb:>12}" + f"{'succeeds':>12}" * self._has_successes)
        for score in (self.nominal, *self.scores):
            row = f"{score.label:24}{score.mean_return:12,.1f}{score.falls / len(score.trials):12.0%}"
            row += f"{score.successes / len(score.trials):12.0%}" * self._has_successes
            lines.append(row + "  fails" * bool(self.failure(score)))
        notes = [f"Left out: {name}. {reason}" for name, reason in self.left_out.items()]
        return "\n".join([*lines, "", *notes, self.summary])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>{self.chart()._repr_html_()}"

    @property
    def _verb(self) -> str:
        return "falls" if self.can_fall else "ends early"

    @property
    def _has_successes(self) -> bool:
        return any(trial.succeeded is not None for score in (self.nominal, *self.scores) for trial in score.trials)

    def _falls(self, score: Score) -> str:
        return f"{self._verb} in {score.falls} of {len(score.trials)}"

    def _figures(self, score: Score) -> dict[str, float]:
        figures = {"mean_return": score.mean_return, "fall_rate": score.falls / len(score.trials)}
        return figures | ({"success_rate": score.successes / len(score.trials)} if self._has_successes else {})

    def _by_axis(self) -> Iterator[tuple[Axis, list[Score]]]:
        for axis in {score.axis.name: score.axis for score in self.scores if score.axis}.values():
            yield axis, [score for score in self.scores if score.axis == axis]

    def _first_failures(self) -> Iterator[Score]:
        """On each side of each axis, the failing level that is nearest to rest."""
        for axis, scores in self._by_axis():
            failing = sorted(filter(self.failure, scores), key=lambda score: score.level)
            yield from [score for score in failing if score.level < axis.nominal][-1:]
            yield from [score for score in failing if score.level > axis.nominal][:1]
