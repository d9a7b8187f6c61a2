"""Settings that suit one family of environments, as data.

A preset lists, for each algorithm, families of environments with their settings. Later families override earlier
ones, and a setting that the caller gave overrides all. A value may be a function of the environment.
"""

import logging
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

from rlspark.envs.simulator import Simulator
from rlspark.errors import unknown_name
from rlspark.policy.actions import ContinuousActions
from rlspark.settings import Settings, given, replace, setting
from rlspark.tasks.walkers.names import WALKERS, unmodified_walker

log = logging.getLogger(__name__)


def _is_stock_walker(env: Simulator) -> bool:
    return unmodified_walker(env.spec, env.kwargs) is not None


def _is_mujoco_walker(env: Simulator) -> bool:
    stock = env.spec and env.spec.additional_wrappers == () and str(env.spec.entry_point).startswith("gymnasium.envs.")
    return bool(
        stock
        and {*env.kwargs, *((env.spec and env.spec.kwargs) or ())} <= {"max_episode_steps"}
        and "distance" in env.scoring.fitnesses
    )


def _is_compiled(robot: str, env: Simulator) -> bool:
    return env.stepping.engine == "compiled" and unmodified_walker(env.spec, env.kwargs) == robot


Preset: TypeAlias = dict[str, dict[str, dict[str, Any]]]

FAMILIES: dict[str, Callable[[Simulator], bool]] = {
    "any": lambda env: True,
    "continuous actions": lambda env: isinstance(env.actions, ContinuousActions),
    "discrete actions": lambda env: not isinstance(env.actions, ContinuousActions),
    "cameras": lambda env: any(part.is_image and part.dtype == "uint8" for part in env.observations.parts),
    "anything that walks": lambda env: "distance" in env.scoring.fitnesses,
    "PyBullet walkers": _is_stock_walker,
    "unmodified walkers": lambda env: _is_stock_walker(env) or _is_mujoco_walker(env),
    "compiled walkers": lambda env: env.stepping.engine == "compiled" and env.task is None,
    "compiled tasks": lambda env: env.stepping.engine == "compiled" and env.task is not None,
    **{f"compiled {robot}": partial(_is_compiled, robot) for robot in WALKERS},
}

# A gait is learned fastest over short horizons, where other tasks lose sight of a distant fall.
_GAIT = {"gamma": 0.98, "drill_steps": 160}
_TASKS = {
    "steps": lambda env: env.task.training_steps,
    "anneal_steps": lambda env: env.task.training_steps,
    "num_envs": 512,
    "horizon": 24,
    "minibatch": 1024,
    "epochs": 3,
    "hidden": (128, 64),
    "clip": 0.2,
    "learning_rate": 1e-3,
    "log_std": -0.9,
    "final_log_std": -2.2,
    "gamma": 0.98,
}
_BY_DISTANCE = {"fitness": "distance", "sigma": 0.05, "learning_rate": 0.02}
_BY_RETURN = {"fitness": "return", "sigma": 0.1, "learning_rate": 0.05}

_DEFAULT: Preset = {
    "PPO": {
        "any": {"gamma": 0.99, "gae_lambda": 0.9, "drill_steps": 0, "network": "mlp"},
        # Where each step costs the same until a rare goal, as in Acrobot, a ReLU critic rates unusual states worst, and
        # the policy learns to avoid them.
        "discrete actions": {"gae_lambda": 0.95, "activation": "tanh", "hidden": (64, 64)},
        "cameras": {"network": "cnn", "epochs": 4, "activation": "relu", "hidden": (128,)},
        "PyBullet walkers": _GAIT,
        "compiled tasks": _TASKS,
    },
    "Cloning": {"any": {"network": "mlp"}, "cameras": {"network": "cnn"}},
    "SAC": {"any": {"network": "mlp"}, "cameras": {"network": "cnn", "buffer_size": 100_000}},
    "ES": {"any": _BY_RETURN, "unmodified walkers": _BY_DISTANCE},
    "ARS": {"any": {"fitness": "return", "sigma": 0.03}, "unmodified walkers": {"fitness": "distance"}},
}


def _annealed_over(steps: int) -> dict[str, Any]:
    """The key "steps" is the budget of a run that is given none."""
    return {"steps": steps, "anneal_steps": steps}


_FAST: Preset = {
    "PPO": {
        "compiled walkers": {
            "num_envs": 256,
            "horizon": 32,
            "minibatch": 1024,
            "epochs": 3,
            "hidden": (64, 64),
            "drill_steps": 0,
            "clip": 0.2,
            "learning_rate": 1e-3,
            "final_log_std": -1.8,
        },
        # With less noise at the end, some seeds learn a gait that trips.
        "compiled Walker2D": _annealed_over(6_000_000)
        | {"minibatch": 512, "clip": 0.3, "gamma": 0.985, "drill_steps": 60, "log_std": -0.5, "final_log_std": -1.3},
        "compiled Hopper": _annealed_over(15_000_000) | {"gamma": 0.99, "drill_steps": 100, "final_log_std": -2.2},
        # It keeps the first gait that it finds, and finds a fast one more often with much noise.
        "compiled HalfCheetah": _annealed_over(12_000_000)
        | {"minibatch": 512, "clip": 0.3, "gae_lambda": 0.95, "log_std": -0.2, "final_log_std": -2.0},
        "compiled Ant": _annealed_over(7_500_000) | {"num_envs": 128, "minibatch": 512, "epochs": 4, "clip": 0.3},
        "compiled Humanoid": _annealed_over(16_000_000)
        | {"num_envs": 512, "minibatch": 2048, "hidden": (128, 128), "log_std": -1.0, "final_log_std": -2.2},
    },
    "ES": {
        # Without its bonus for staying up, a robot gains nothing by standing still. Short episodes make generations
        # cheap while it finds a gait, and whole ones then teach it not to fall.
        "compiled walkers": {
            "pairs": 128,
            "fitness": "return",
            "step_bonus": -1,
            "horizon": 300,
            "final_learning_share": 0.3,
        },
        "compiled Walker2D": _annealed_over(150_000_000) | {"shaped_steps": 110_000_000},
        "compiled Hopper": _annealed_over(90_000_000) | {"shaped_steps": 50_000_000},
        # Its bonus is all that keeps it off its knees.
        "compiled HalfCheetah": _annealed_over(100_000_000) | {"shaped_steps": 70_000_000, "step_bonus": 0},
        # Its motors cost more than its first steps earn, so with no bonus at all it learns to fall at once.
        "compiled Ant": _annealed_over(60_000_000) | {"shaped_steps": 40_000_000, "step_bonus": -0.4},
        "compiled Humanoid": _annealed_over(100_000_000) | {"shaped_steps": 70_000_000, "sigma": 0.03},
    },
}

PRESETS: dict[str, Preset] = {
    "default": _DEFAULT,
    "fast": {name: families | _FAST.get(name, {}) for name, families in _DEFAULT.items()},
    # What version 0.1 chose for the settings that its runs left open. Those runs resume with it.
    "0.1": {
        "PPO": {
            "any": {"gamma": 0.99, "gae_lambda": 0.95, "learner": "driver", "drill_steps": 0, "network": "mlp"},
            "continuous actions": {"gamma": 0.98, "gae_lambda": 0.9},
        },
        "ES": {"any": _BY_RETURN, "anything that walks": _BY_DISTANCE},
        "ARS": {
            "any": {"fitness": "return", "sigma": 0.1},
            "anything that walks": {"fitness": "distance", "sigma": 0.05},
        },
    },
}


@dataclass(frozen=True, kw_only=True)
class PresetSettings(Settings):
    """Settings that a preset fills in where the caller gave none, or None or "auto"."""

    preset_name: str = setting("default", "The preset that fills in the settings that are not given.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preset_name not in PRESETS:
            raise unknown_name("preset", self.preset_name, PRESETS)

    @classmethod
    def preset(cls, name: str, **settings: Any) -> Self:
        """The algorithm with a preset's settings for whichever environment it meets, and `settings` on top."""
        return cls(preset_name=name, **settings)

    def resolve(self, env: Simulator) -> Self:
        """The same with every setting filled in for this environment."""
        if (key := (env.key, env.stepping.engine)) not in self._resolved:
            chosen = self._chosen
            # What any family sets counts as settled, so that the result stays the same in another environment.
            families = PRESETS[self.preset_name][self._built_in().__name__].values()
            values = {name: getattr(self, name) for family in families for name in family if name != "steps"}
            values |= {name: value for name, value in self._preset_for(env).items() if name not in {*chosen, "steps"}}
            self._resolved[key] = replace(self, **values)._derived(env, chosen)
        resolved: Self = self._resolved[key]
        return resolved

    def check(self, env: Simulator) -> None:
        env.check()
        if self.preset_name == "fast" and self.budget(env) is None:
            log.warning("The fast preset has no settings of its own for this on %s, so the defaults apply.", env.name)

    def budget(self, env: Simulator) -> int | None:
        """The steps that the preset was tuned for, if it has a budget of its own."""
        return self._preset_for(env).get("steps")

    def for_budget(self, env: Simulator, steps: int) -> Self:
        """The same with the schedules that the caller left open stretched or shrunk to a run of so many steps."""
        preset = self._preset_for(env)
        lengths = {"anneal_steps": steps} if hasattr(self, "anneal_steps") else {}
        if "shaped_steps" in preset:
            lengths["shaped_steps"] = max(preset["shaped_steps"] * steps // preset["steps"], 1)
        lengths = {name: length for name, length in lengths.items() if name not in self._chosen}
        return replace(self, **lengths) if lengths else self

    @property
    def _chosen(self) -> set[str]:
        """The settings that the caller gave. A default that a subclass has changed is a choice too."""
        built_in = self._built_in()
        changed = {k: v for k, v in vars(self).items() if getattr(built_in, k, v) != getattr(type(self), k, v)}
        return {name for name, value in (given(self) | changed).items() if value not in (None, "auto")}

    def _preset_for(self, env: Simulator) -> dict[str, Any]:
        families = PRESETS[self.preset_name][self._built_in().__name__]
        chosen = ChainMap(*(values for family, values in reversed(families.items()) if FAMILIES[family](env)))
        return {name: value(env) if callable(value) else value for name, value in chosen.items()}

    @classmethod
    def _built_in(cls) -> type:
        return next(base for base in reversed(cls.__mro__) if base.__name__ in _DEFAULT)

    def _derived(self, env: Simulator, chosen: set[str]) -> Self:
        """The same with the settings that follow from others. `chosen` are those that the caller gave."""
        return self

    @cached_property
    def _resolved(self) -> dict[Any, Any]:
        return {}
