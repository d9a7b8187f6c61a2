"""One live environment, as training, evaluation and video all step it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlspark.envs.info import InfoLog
from rlspark.errors import InputError
from rlspark.robots.state import ObjectState
from rlspark.tasks.batch import Env, Options, Summary
from rlspark.tasks.catalogue import scoring_of
from rlspark.tasks.env import TaskEnv


@dataclass(frozen=True)
class Stepping:
    """How a run steps a simulator's worlds. `train` sets it from its keywords of the same names."""

    engine: str = "stock"
    isolate: bool | None = None
    log_info: tuple[str, ...] = ()
    on_env_error: str = "raise"
    max_env_errors: int = 100
    step_timeout: float | None = None

    @property
    def survives_errors(self) -> bool:
        return self.on_env_error == "reset"

    @property
    def wants_isolation(self) -> bool:
        """To survive a crash or a hang, worlds need a process of their own."""
        return self.survives_errors or self.step_timeout is not None

    @property
    def guards_a_process(self) -> bool:
        """Whether they get one."""
        return self.wants_isolation and self.isolate is not False


class Step(NamedTuple):
    """`info` holds only the numbers that are logged."""

    observation: object
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, float]


class World:
    """Takes whatever Gymnasium's contract lets an environment return, and gives plain values."""

    def __init__(self, env: Env, name: str, log_info: tuple[str, ...] = ()) -> None:
        self.env, self._name = env, name
        self._log = InfoLog(("*",) if isinstance(env.unwrapped, TaskEnv) else log_info)
        self._measure: Callable[[], Summary] = dict

    def reset(self, seed: int, options: Options = None) -> object:
        # A copy, because some environments take the entries out.
        keywords = {} if options is None else {"options": copy.deepcopy(options)}
        observation, _ = self.env.reset(seed=int(seed), **keywords)
        self._log.restart()
        self._measure = scoring_of(self.env).meter(self.env)
        return observation

    def step(self, action: object) -> Step:
        # A copy, because some environments change the action in place.
        observation, reward, terminated, truncated, info = self.env.step(copy.copy(action))
        if not isinstance(reward, float):
            reward = self._one_number(reward)
        return Step(observation, float(reward), bool(terminated), bool(truncated), self._log.add(info or {}))

    def summary(self) -> Summary:
        return self._measure() | self._log.summary

    def objects(self) -> Mapping[str, ObjectState]:
        """Those of a `RobotTask`'s scene as they are now, with one row."""
        inner = self.env.unwrapped
        return inner.episodes.state.objects if isinstance(inner, TaskEnv) else {}

    def close(self) -> None:
        self.env.close()

    def _one_number(self, reward: object) -> float:
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError):
            raise InputError(
                f"{self._name} gave the reward {reward!r}, and a reward is one number. Combine several objectives "
                "with a wrapper, such as gymnasium.wrappers.TransformReward(env, numpy.sum)."
            ) from None
