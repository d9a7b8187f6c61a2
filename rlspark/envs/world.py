"""One live environment, as training, evaluation and video all step it."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from rlspark.envs.info import InfoLog, Summary
from rlspark.errors import InputError
from rlspark.tasks.env import TaskEnv

Options: TypeAlias = dict[str, Any] | None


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

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, float]


class World:
    """Takes whatever Gymnasium's contract lets an environment return, and gives plain values."""

    def __init__(self, env: gymnasium.Env[Any, Any], name: str, log_info: tuple[str, ...] = ()) -> None:
        self.env, self._name = env, name
        self._log = InfoLog(("*",) if isinstance(env.unwrapped, TaskEnv) else log_info)
        self._start = math.nan

    def reset(self, seed: int, options: Options = None) -> Any:
        # A copy, because some environments take the entries out.
        keywords = {} if options is None else {"options": copy.deepcopy(options)}
        observation, _ = self.env.reset(seed=int(seed), **keywords)
        self._log.restart()
        self._start = forward_position(self.env)
        return observation

    def step(self, action: Any) -> Step:
        # A copy, because some environments change the action in place.
        observation, reward, terminated, truncated, info = self.env.step(copy.copy(action))
        if not isinstance(reward, float):
            reward = self._one_number(reward)
        return Step(observation, float(reward), bool(terminated), bool(truncated), self._log.add(info or {}))

    def summary(self) -> Summary:
        return self._log.summary

    def distance(self) -> float:
        """The metres that the torso has moved since the reset, or NaN if this is no walking robot."""
        return forward_position(self.env) - self._start

    def trailing(self) -> float:
        """How far behind a walking robot's torso its hindmost foot is (in MuJoCo, its hindmost body), or else 0."""
        inner: Any = self.env.unwrapped
        torso = forward_position(self.env)
        if math.isnan(torso):
            return 0.0
        if hasattr(inner, "robot"):
            parts = [foot.get_position() for foot in getattr(inner.robot, "feet", ())]
        else:
            parts = inner.data.xpos[1:]
        return max([0.0, *(torso - float(position[0]) for position in parts)])

    def close(self) -> None:
        self.env.close()

    def _one_number(self, reward: Any) -> float:
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError):
            raise InputError(
                f"{self._name} gave the reward {reward!r}, and a reward is one number. Combine several objectives "
                "with a wrapper, such as gymnasium.wrappers.TransformReward(env, numpy.sum)."
            ) from None


def forward_position(env: gymnasium.Env[Any, Any]) -> float:
    """The torso's position along the track in metres, or NaN for an environment that is not a walking robot."""
    inner: Any = env.unwrapped
    torso = getattr(getattr(inner, "robot", None), "body_real_xyz", None)
    if torso is not None:
        return float(torso[0])
    # Gymnasium's MuJoCo robots that are rewarded for moving forward keep that position first.
    if hasattr(inner, "_forward_reward_weight") and hasattr(inner, "data"):
        return float(inner.data.qpos[0])
    return math.nan
