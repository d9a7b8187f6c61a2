"""Fills in an algorithm's settings for an environment.

Each layer overrides those before it:

1. the default in the setting's declaration
2. the algorithm's `by_kind`, for each kind that the environment is of
3. the task's own `training` for this algorithm
4. the same for the preset
5. what the caller gave

The algorithm then derives the settings that follow from others.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, unknown_name
from rlspark.learn.registry import built_in
from rlspark.policy.actions import ContinuousActions
from rlspark.settings import Count, Layer, Overrides, checked, is_open, setting

log = logging.getLogger(__name__)

KINDS: dict[str, Callable[[Simulator], bool]] = {
    "discrete actions": lambda env: not isinstance(env.actions, ContinuousActions),
    "cameras": lambda env: any(part.is_image and part.dtype == "uint8" for part in env.observations.parts),
    "compiled tasks": lambda env: env.stepping.engine == "compiled" and env.task is not None,
}


@dataclass(frozen=True, kw_only=True)
class PresetSettings(Overrides):
    """The base of an algorithm. A setting that is not given is None, until `resolve` fills it in."""

    by_kind: ClassVar[Mapping[str, Layer]] = {}

    preset_name: Literal["default", "fast"] = setting("default", "Which of the task's training configs applies.")

    @classmethod
    def preset(cls, name: str, **settings: Any) -> Self:
        """The algorithm with a preset's settings for whichever environment it meets, and `settings` on top."""
        settings["preset_name"] = name
        return cls(**settings)

    def resolve(self, env: Simulator) -> Self:
        """The same with every setting filled in for this environment."""
        key = env.key, env.stepping.engine
        if key not in self._resolved:
            self._resolved[key] = self.filled(self._layers(env))._derived(env, self)
        return self._resolved[key]

    def check(self, env: Simulator) -> None:
        env.check()
        if self.preset_name == "fast" and self.budget(env) is None:
            log.warning("The fast preset has no settings of its own for this on %s, so the defaults apply.", env.name)
        for name in {key.partition(":")[0] for key in env.training} - {*self._names()}:
            if built_in(name) is None:
                log.warning("The training config of %s names %r, which is no algorithm known here.", env.name, name)

    def budget(self, env: Simulator) -> int | None:
        """The steps that the task's config was tuned for, if it says."""
        steps: int | None = checked(f"steps in {env.name}'s training", self._task_layer(env).get("steps"), Count | None)
        return steps

    def for_budget(self, env: Simulator, steps: int) -> Self:
        """The same with `anneal_steps`, if it has that setting and nobody gave it, as long as the run."""
        is_open = getattr(self, "anneal_steps", 0) is None and "anneal_steps" not in self._task_layer(env)
        changes: dict[str, Any] = {"anneal_steps": steps} if is_open else {}
        return replace(self, **changes)

    def _layers(self, env: Simulator) -> dict[str, Any]:
        """What the settings are where the caller gives none."""
        values = self.defaults()
        for kind, layer in self.by_kind.items():
            values.update(layer if KINDS[kind](env) else {})
        if "anneal_steps" in values:
            values["anneal_steps"] = self.budget(env) or values["anneal_steps"]
        return values | {name: value for name, value in self._task_layer(env).items() if name != "steps"}

    def _task_layer(self, env: Simulator) -> dict[str, object]:
        keys = self._names()
        if self.preset_name == "fast" and env.stepping.engine == "compiled":
            keys += [f"{name}:fast" for name in keys]
        layer = {name: value for key in keys for name, value in env.training.get(key, {}).items()}
        known = {"steps", *(field.name for field in fields(self))} - {"preset_name"}
        for name in layer.keys() - known:
            error = unknown_name(f"{type(self).__name__} setting", name, known)
            raise InputError(f"In the training config of {env.name}: {error}")
        for name in (name for name, value in layer.items() if is_open(value)):
            raise InputError(f"The training config of {env.name} has {name}={layer[name]!r}. Leave it out.")
        return layer

    @classmethod
    def _names(cls) -> list[str]:
        """Its keys in a task's `training`. A subclass takes what its bases do, and then its own."""
        return [each.__name__.lower() for each in reversed(cls.__mro__)]

    def _derived(self, env: Simulator, asked: Self) -> Self:
        """The same with the settings that follow from others. `asked` holds only what the caller gave."""
        return self

    @cached_property
    def _resolved(self) -> dict[tuple[str, str], Self]:
        """Kept, so that a program which steps the algorithm by itself wraps its own network only once."""
        return {}
