"""Lets a user set a task's command or goal in place of the task."""

from typing import NamedTuple

import numpy as np

from rlspark.errors import InputError, unknown_name
from rlspark.settings import Finite, checked
from rlspark.tasks.definition import Sliders
from rlspark.tasks.env import TaskEnv
from rlspark.tasks.sensors import Command, Goal

_SAMPLED_EPISODES = 64
_NUDGE_SHARE = 0.1


class Slider(NamedTuple):
    array: str
    column: int
    label: str
    lowest: float
    highest: float


class Steering:
    """The task draws its own values until one is set. All then stay as they are, in later episodes too."""

    def __init__(self, env: TaskEnv) -> None:
        self._episodes = env.episodes
        declared = _declared(env) or _usual_ranges(env)
        self.sliders = [
            Slider(name, column, *each) for name, columns in declared.items() for column, each in enumerate(columns)
        ]

    @property
    def is_held(self) -> bool:
        return bool(self._episodes.held)

    @property
    def values(self) -> list[float]:
        """One for each slider."""
        rows = self._episodes.held or {name: array[0] for name, array in self._episodes.own.items()}
        return [float(rows[each.array].flat[each.column]) for each in self.sliders]

    def hold(self) -> None:
        own = self._episodes.own
        self._episodes.held = self._episodes.held or {each.array: np.array(own[each.array][0]) for each in self.sliders}

    def release(self) -> None:
        self._episodes.held = {}

    def set(self, number: int, value: float) -> None:
        slider = self.sliders[number]
        self.hold()
        self._episodes.held[slider.array].flat[slider.column] = np.clip(value, slider.lowest, slider.highest)

    def nudge(self, number: int, direction: int) -> None:
        slider = self.sliders[number]
        self.set(number, self.values[number] + direction * _NUDGE_SHARE * (slider.highest - slider.lowest))

    def stop(self) -> None:
        """Sets the command to zero, or as near as its ranges allow."""
        for number, slider in enumerate(self.sliders):
            if slider.array == Command.name:
                self.set(number, 0)


def _declared(env: TaskEnv) -> Sliders:
    method, own = f"{type(env.task).__name__}.play_sliders", env.episodes.own
    sliders = {}
    for name, columns in env.task.play_sliders().items():
        if name not in own:
            raise unknown_name(f"array in {method}", name, own)
        if len(columns) != own[name][0].size:
            raise InputError(f"{method} must give {own[name][0].size} sliders for self.{name}, not {len(columns)}.")
        sliders[name] = [checked(f"A slider of {method}", each, tuple[str, Finite, Finite]) for each in columns]
        for label, lowest, highest in sliders[name]:
            if lowest > highest:
                raise InputError(f"{method} gives {label!r} the range {lowest} to {highest}. Give the lowest first.")
    return sliders


def _usual_ranges(env: TaskEnv) -> Sliders:
    """Of the arrays that the sensors `Command` and `Goal` read, as some episodes start with them."""
    own = env.episodes.own
    drawn: dict[str, list[list[float]]] = {
        name: [] for name in (Command.name, Goal.name) if name in own and own[name].dtype.kind == "f"
    }
    for seed in range(_SAMPLED_EPISODES if drawn else 0):
        env.reset(seed=seed)
        for name, rows in drawn.items():
            rows.append(env.episodes.own[name].ravel().tolist())
    return {
        name: [(f"{name} {column}", min(values), max(values)) for column, values in enumerate(zip(*rows, strict=True))]
        for name, rows in drawn.items()
    }
