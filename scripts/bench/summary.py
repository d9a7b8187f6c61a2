"""Sets two series of samples against each other, and words the result."""

import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple


class Unit(NamedTuple):
    name: str
    factor: float = 1
    is_rate: bool = False


SECONDS, MILLISECONDS, MICROSECONDS = Unit("s"), Unit("ms", 1e3), Unit("µs", 1e6)
PER_SECOND = Unit("/s", is_rate=True)
GMAC_PER_SECOND = Unit(" GMAC/s", is_rate=True)


class Ratio(NamedTuple):
    """How many times as fast: by the medians, and by the least and most favourable pair of samples."""

    typical: float
    low: float
    high: float


def speed_ratio(ours: Sequence[float], theirs: Sequence[float], unit: Unit) -> Ratio:
    above, below = (ours, theirs) if unit.is_rate else (theirs, ours)
    return Ratio(median(above) / median(below), min(above) / max(below), max(above) / min(below))


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    value = float(f"{value:.3g}")
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}" if value else "0"


def with_spread(samples: Sequence[float], unit: Unit) -> str:
    """The median, then the least and the greatest."""
    typical, low, high = (number(pick(samples) * unit.factor) for pick in (median, min, max))
    text = f"{typical}{'' if unit.is_rate else ' '}{unit.name}"
    return text if low == high else f"{text} ({low} to {high})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
