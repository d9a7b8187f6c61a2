"""viser's inputs, with their effects moved to the viewer's own thread."""

import html
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import viser

from rlspark.runs.viewer.handle import Inbox

_SLIDER_STEPS = 100


class Controls:
    def __init__(self, gui: viser.GuiApi, inbox: Inbox) -> None:
        self.gui, self._inbox = gui, inbox

    def slider(
        self, label: str, bounds: tuple[float, float], value: float, effect: Callable[[float], object], hint: str = ""
    ) -> viser.GuiSliderHandle[float]:
        """Its steps are a power of ten, so that it can be set to 0 and to other round values."""
        lowest, highest = bounds
        digits = -math.floor(math.log10((highest - lowest or 1) / _SLIDER_STEPS * 2))
        lowest, highest, value = (round(float(each), digits) + 0.0 for each in (lowest, highest, value))
        lowest, highest = min(lowest, value), max(highest, value)
        slider = self.gui.add_slider(label, lowest, highest, 10.0**-digits, value, hint=hint or None, marks=())
        slider.disabled = lowest == highest
        slider.on_update(self._on_input(lambda value: math.isfinite(value) and effect(value)))
        return slider

    def checkbox(
        self, label: str, value: bool, effect: Callable[[bool], object], hint: str = ""
    ) -> viser.GuiCheckboxHandle:
        checkbox = self.gui.add_checkbox(label, value, hint=hint or None)
        checkbox.on_update(self._on_input(effect))
        return checkbox

    def dropdown(
        self, label: str, options: Sequence[str], effect: Callable[[str], object]
    ) -> viser.GuiDropdownHandle[str]:
        dropdown = self.gui.add_dropdown(label, options)
        dropdown.on_update(self._on_input(effect))
        return dropdown

    def buttons(self, label: str, effects: dict[str, Callable[[], object]], hint: str = "") -> None:
        group = self.gui.add_button_group(label, list(effects), hint=hint or None)
        group.on_click(self._on_input(lambda name: effects[name]()))

    def key(self, key: Any, label: str, effect: Callable[[], object]) -> None:
        """Ctrl-K lists the keys with their labels."""

        async def on_trigger(_: object) -> None:
            self._inbox.put(effect)

        self.gui.add_command(label, hotkey=key).on_trigger(on_trigger)

    def _on_input(self, effect: Callable[[Any], object]) -> Any:
        # viser runs coroutines in the order of their events, and plain functions in a pool of threads.
        async def on_input(event: viser.GuiEvent[Any]) -> None:
            if event.client_id is not None:  # It also reports the values that we have set.
                self._inbox.put(partial(effect, event.target.value))

        return on_input


def show_value(slider: viser.GuiSliderHandle[float], value: float) -> None:
    set_input(slider, round(value, round(-math.log10(slider.step or 1))) + 0.0)


def set_input(handle: Any, value: object) -> None:
    """viser would send even a value that has not changed."""
    if handle.value != value:
        handle.value = value


def as_html(lines: Iterable[str]) -> str:
    """A name from a user's file or folder stays text, whatever it holds."""
    rows = "".join(f"<div>{html.escape(line)}</div>" for line in lines if line)
    style = "padding: 0 0.75em 0.5em; font-size: 0.8em; font-variant-numeric: tabular-nums; overflow-wrap: anywhere"
    return f'<div role="status" aria-live="off" style="{style}">{rows}</div>'
