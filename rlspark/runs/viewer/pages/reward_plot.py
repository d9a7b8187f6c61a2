"""The terms of the reward over the latest seconds."""

from collections.abc import Collection, Mapping

import numpy as np
import viser
from viser import uplot

_HEIGHT = 150
# Hues this far apart stay distinct for any number of lines.
_GOLDEN_ANGLE = 137.5


class RewardPlot:
    """It appears with the first step, which tells what terms there are."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self._gui, self._folder = gui, gui.add_folder("Reward terms over seconds", visible=False)
        self._names: list[str] = []
        self._plot: viser.GuiUplotHandle | None = None

    def draw(self, rewards: Collection[tuple[float, Mapping[str, float]]]) -> None:
        if not rewards:
            return
        names = list(dict.fromkeys([*self._names, *(name for _, terms in rewards for name in terms)]))
        seconds = np.array([seconds for seconds, _ in rewards])
        lines = (np.array([terms.get(name, 0.0) for _, terms in rewards]) for name in names)
        if self._plot is not None and names == self._names:
            self._plot.data = (seconds, *lines)
            return
        if self._plot is not None:
            self._plot.remove()
        series = (uplot.Series(label=name, stroke=_colour(number)) for number, name in enumerate(names))
        with self._folder:
            self._plot = self._gui.add_uplot(
                (seconds, *lines),
                (uplot.Series(label="seconds"), *series),
                scales={"x": uplot.Scale(time=False)},
                axes=(uplot.Axis(size=34), uplot.Axis(size=44)),
                padding=(10, 10, 0, 0),
                legend=uplot.Legend(live=False),
                height=_HEIGHT,
            )
        self._names, self._folder.visible = names, True


def _colour(number: int) -> str:
    return f"hsl({(210 + number * _GOLDEN_ANGLE) % 360:.0f}, 70%, {35 + 15 * (number % 2)}%)"
