"""From raw readings and memory to the actor's observation.

Training and the exported controller both run this code. It is pure, and takes its functions from the namespace of its
arrays, so that it can be traced. Every array is float32 with the batch first.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import ActionMode, picked
from rlspark.tasks.mirror import Mirror
from rlspark.tasks.sensors import Clock, Command, Feature, HeightScan, LastAction, Sensor, Sensors, Signal, Targets

# A command's flag rises over this share of its least length's square. Only sums, products and bounds are traced.
_FADE = 0.01


class Observed(NamedTuple):
    observation: Array
    kept: Array
    """The next memory, but for the action that is still to be chosen."""


class Observer:
    """The memory is zeros at first. It holds the last action, the steps into the clock's cycle, and each history.

    Attributes:
        inputs: The size of each reading, by name.
        size: That of the observation, in which each signal has its values from the newest to the oldest.
    """

    def __init__(self, sensors: Sensors, robot: Robot, action_size: int, mode: ActionMode | None = None) -> None:
        self._signals = [each for each in sensors.signals if not isinstance(each, Sensor) or each.is_seen]
        self._action_size = action_size
        self._at_rest = {each.name: np.asarray(each.at_rest(robot), np.float32) for each in sensors.measured}
        if mode and Targets.name in self._at_rest:
            self._at_rest[Targets.name] = mode.first_targets(robot)
        self._cycle = sensors.clock.steps(robot) if sensors.clock else 1
        self.inputs = {name: len(values) for name, values in self._at_rest.items()}
        self._widths = self.inputs | {LastAction.name: action_size, Clock.name: 2}
        self._widths |= {each.name: each.size for each in self._signals if isinstance(each, Feature)}
        if any(isinstance(signal, Command) and signal.least for signal in self._signals):
            self._widths[Command.name] += 1
        for each in (each for each in sensors.measured if each.only):
            if max(places := each.only or ()) >= (width := self._widths[each.name]):
                raise InputError(f"{each.name} has {width} numbers, counted from 0, so only={places} is past them.")
            self._widths[each.name] = len(places)
        self.size = sum(self._widths[signal.name] * signal.history for signal in self._signals)
        self.memory_size = action_size + 1 + self.size - sum(self._widths[signal.name] for signal in self._signals)

    def observe(self, readings: Mapping[str, Array], memory: Array) -> Observed:
        xp, start = memory.__array_namespace__(), self._action_size + 1
        count = memory[:, start - 1 : start]
        # A whole count is exact in float32, where a phase would drift. The second factor is 0 at the end of a cycle.
        seen, kept = [], [(count + 1) * xp.minimum(count * -1 + (self._cycle - 1), 1)]
        for signal in self._signals:
            frames = self._newest(signal, readings, memory)
            if isinstance(signal, Sensor) and signal.only:
                frames = picked(frames, signal.only)
            if older := self._widths[signal.name] * (signal.history - 1):
                frames = xp.concatenate([frames, memory[:, start : start + older]], axis=1)
                kept.append(frames[:, :older])
                start += older
            seen.append(frames)
        return Observed(xp.concatenate(seen, axis=1), xp.concatenate(kept, axis=1))

    def next_memory(self, kept: Array, actions: Array) -> Array:
        """`actions` are within their bounds."""
        memory: Array = kept.__array_namespace__().concatenate([actions, kept], axis=1)
        return memory

    def mirror(self, joints: Mirror, actions: Mirror) -> Mirror:
        """That of the observation."""
        inner = {LastAction.name: actions, Clock.name: Mirror.of_signs(-1, -1)}
        frames: list[Mirror] = []
        for signal in self._signals:
            if isinstance(signal, Feature):
                raise InputError(f"{type(signal).__name__} has no mirror image.")
            image = signal.mirror(joints) if isinstance(signal, Sensor) else inner[signal.name]
            frames += [
                image.of_some(signal.only) if isinstance(signal, Sensor) and signal.only else image
            ] * signal.history
        return Mirror.joined(frames)

    def _newest(self, signal: Signal, readings: Mapping[str, Array], memory: Array) -> Array:
        if isinstance(signal, Clock):
            return self._clock(memory[:, self._action_size : self._action_size + 1])
        if isinstance(signal, Feature):
            return signal.compute(readings)
        if isinstance(signal, LastAction):
            return memory[:, : self._action_size]
        if isinstance(signal, Command) and signal.least:
            return _with_flag(readings[signal.name], signal.least)
        at_rest = self._at_rest[signal.name]
        if isinstance(signal, HeightScan):
            xp = memory.__array_namespace__()
            heights: Array = xp.minimum(xp.maximum(readings[signal.name] - at_rest, -signal.limit), signal.limit)
            return heights
        return readings[signal.name] - at_rest if at_rest.any() else readings[signal.name]

    def _clock(self, count: Array) -> Array:
        xp, phase = count.__array_namespace__(), count * (math.tau / self._cycle)
        hands: Array = xp.concatenate([xp.sin(phase), xp.cos(phase)], axis=1)
        return hands


def _with_flag(command: Array, least: float) -> Array:
    """The command, and then 1 if its length is over `least` and 0 if it is under."""
    xp, squares = command.__array_namespace__(), command * command
    # A matrix product would round by the size of the batch.
    length = sum((squares[:, at : at + 1] for at in range(1, command.shape[1])), squares[:, :1])
    excess = (length * least**-2 - 1) * (1 / _FADE)
    flagged: Array = xp.concatenate([command, xp.minimum(xp.maximum(excess, 0), 1)], axis=1)
    return flagged
