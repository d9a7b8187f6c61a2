"""The controls that only a `RobotTask` has: its command or goal, pushes, and the terrain."""

from collections.abc import Callable
from functools import partial

from rlspark.runs.viewer.pages.controls import Controls, set_input, show_value
from rlspark.runs.viewer.session import Session
from rlspark.runs.viewer.steering import Steering
from rlspark.sim.terrain.settings import FLAT, Terrain
from rlspark.tasks.sensors import Command

# Those that raise and lower each of the first sliders. viser moves its camera with W, A, S, D and the arrows.
_KEYS = ("I", "K"), ("J", "L"), ("U", "O")
_DIRECTIONS = {"Ahead": (1, 0), "Back": (-1, 0), "Left": (0, 1), "Right": (0, -1)}
_PUSHES, _USUAL_PUSH = (0.1, 3.0), 0.7
_ANY = "any"


class SteeringPanel:
    def __init__(self, controls: Controls, steering: Steering) -> None:
        self._steering, self._sliders = steering, []
        for number, (slider, value) in enumerate(zip(steering.sliders, steering.values, strict=True)):
            hint = ""
            if number < len(_KEYS):
                up, down = _KEYS[number]
                controls.key(up, f"Raise: {slider.label}", partial(steering.nudge, number, 1))
                controls.key(down, f"Lower: {slider.label}", partial(steering.nudge, number, -1))
                hint = f"Keys: {up} and {down}"
            bounds = slider.lowest, slider.highest
            self._sliders.append(controls.slider(slider.label, bounds, value, partial(self._set, number), hint))
        if any(slider.array == Command.name for slider in steering.sliders):
            controls.key("X", "Set the command to zero", steering.stop)
        self._shown = steering.values
        self._is_held = controls.checkbox(
            "Steer",
            False,
            self._set_held,
            hint="Holds these values, and lifts the time limit. Otherwise the task sets them.",
        )

    def draw(self) -> None:
        """Only what the task or a key has changed, or else a slider would jump back under the user's hand."""
        values = self._steering.values
        for slider, value, shown in zip(self._sliders, values, self._shown, strict=True):
            if value != shown:
                show_value(slider, value)
        self._shown = values
        set_input(self._is_held, self._steering.is_held)

    def _set(self, number: int, value: float) -> None:
        self._steering.set(number, value)
        self._shown[number] = self._steering.values[number]

    def _set_held(self, is_held: bool) -> None:
        if is_held:
            self._steering.hold()
        else:
            self._steering.release()


def add_pushes(controls: Controls, session: Session) -> None:
    def push(forward: int, left: int) -> None:
        session.push(forward * size.value, left * size.value)

    size = controls.slider("Push, m/s", _PUSHES, _USUAL_PUSH, lambda _: None)
    controls.buttons("Push", {name: partial(push, *way) for name, way in _DIRECTIONS.items()}, hint="Key: P")
    controls.key("P", "Push to the left", partial(push, *_DIRECTIONS["Left"]))


def add_terrain(controls: Controls, session: Session, terrain: Terrain, reset: Callable[[], None]) -> None:
    def choose(key: str, choice: str) -> None:
        session.tile.pop(key, None)
        if choice != _ANY:
            session.tile[key] = int(choice) if key == "level" else choice
        reset()

    levels = max(len(terrain.difficulties(kind)) for kind in terrain.columns)
    controls.dropdown("Terrain", [_ANY, *dict.fromkeys([*terrain.columns, FLAT])], partial(choose, "kind"))
    controls.dropdown("Level", [_ANY, *map(str, range(levels))], partial(choose, "level"))
