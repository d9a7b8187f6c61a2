"""SAC's settings, and those that follow from others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import psutil
from msgspec import Meta

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn import sizing
from rlspark.learn.actor_settings import ActorSettings
from rlspark.learn.sac import hindsight
from rlspark.learn.sac.replay import row_type
from rlspark.policy.actions import ContinuousActions
from rlspark.rollout.collector import Collector
from rlspark.runtime.memory import machine_memory
from rlspark.settings import Count, Finite, Layer, Positive, Share, Whole, derived, setting

_STEPS_IN_A_ROUND = 100
# Such episodes are short, and few of their steps tell anything.
_FOR_GOALS = {"gamma": 0.95, "minibatch": 256}


@dataclass(frozen=True, kw_only=True)
class SACSettings(ActorSettings):
    by_kind: ClassVar[Mapping[str, Layer]] = {"cameras": {"network": "cnn", "buffer_size": 100_000}}

    num_envs: Annotated[int, Meta(ge=1, le=4096)] | Literal["auto"] = setting(4, 'Worlds. "auto" fits the workers.')
    horizon: Count = derived("Steps of each world in a round. By default a round has about 100 in all.")
    rounds: Annotated[int, Meta(ge=1, le=1000)] = setting(10, "Rounds of collecting and learning in an iteration.")
    updates_per_step: Annotated[float, Meta(gt=0, le=100)] = setting(1.0, "The critics' gradient steps for each step.")
    policy_delay: Annotated[int, Meta(ge=1, le=100)] = setting(
        2, "The critics' gradient steps for each of the actor's."
    )
    minibatch: Annotated[int, Meta(ge=2, le=65_536)] = setting(128, "Transitions in each gradient step.")
    buffer_size: Count = setting(
        1_000_000,
        "The most steps that are kept for replay, which must fit in the driver's memory. A camera takes 100,000.",
    )
    warm_up_steps: Whole = setting(
        1000,
        "Steps before the actor first learns. The critics start halfway. Raise it with `init_from`, to let them "
        "catch up.",
    )
    exploration_steps: Whole = setting(20_000, "Steps over which a floor under a new actor's noise falls from 1 to 0.")
    gamma: Share = setting(0.98, "The discount.")
    n_step: Annotated[int, Meta(ge=1, le=100)] = setting(3, "Rewards before a value is bootstrapped. HER takes one.")
    tau: Share = setting(0.01, "How far the target critics follow in each gradient step.")
    learning_rate: Positive = setting(1e-3, "Adam's step size at the start.")
    final_learning_share: Share = setting(0.2, "The share of the learning rate that is left after `anneal_steps`.")
    anneal_steps: Count = setting(300_000, "The steps over which the learning rate falls.")
    target_entropy: Finite = setting(-1.0, "What the temperature steers the entropy to, for each element of an action.")
    her: bool = setting(
        False,
        "Relabels goals in hindsight, for Gymnasium-Robotics' goal interface. It changes the defaults of `gamma` to "
        "0.95 and `minibatch` to 256.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._kind == "gru":
            raise InputError('SAC replays single steps, so it cannot train network="gru". Use PPO, or stack frames.')

    def check(self, env: Simulator) -> None:
        self = self.resolve(env)
        env.check()
        if not isinstance(env.actions, ContinuousActions):
            raise InputError(f"SAC needs continuous actions, and {env.name} takes {env.action_space}. Use PPO.")
        if not env.actions.is_bounded:
            raise InputError(
                f"SAC needs bounded actions, and {env.name} takes {env.action_space}. Give its action_space a finite "
                "low and high, or use PPO."
            )
        super().check(env)
        Collector(env).check(self._worlds)
        if self.her:
            hindsight.check_goals(env)
        if self._own_network is not None and self._own_network.initial_memory().size:
            raise InputError("SAC replays single steps, so it cannot train a network with memory. Use PPO.")
        each, free = row_type(env).itemsize, min(psutil.virtual_memory().available, machine_memory())
        if (size := each * (self.buffer_size + self._iteration_steps)) > free:
            raise InputError(
                f"A replay buffer of {self.buffer_size:,} steps of {env.name} takes {size / 1e9:,.1f} GB, and the "
                f"driver has {free / 1e9:,.1f} GB free. Lower buffer_size to {free // 2 // each:,}, say."
            )

    def for_workers(self, env: Simulator, workers: int) -> Self:
        worlds = Collector(env).fitted(sizing.worlds_for(workers, self._layers(env)["num_envs"], 1))
        return replace(self, num_envs=worlds) if self.num_envs == "auto" else self

    def steps_per_iteration(self, env: Simulator) -> int:
        return self.resolve(env)._iteration_steps

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        self = self.resolve(env)
        return self._worlds // math.gcd(self._worlds, Collector(env).block), "num_envs"

    def _layers(self, env: Simulator) -> dict[str, Any]:
        layers = super()._layers(env)
        if layers["her"] if self.her is None else self.her:
            layers |= {name: value for name, value in _FOR_GOALS.items() if name not in self._task_layer(env)}
        return layers

    def _derived(self, env: Simulator, asked: Self) -> Self:
        self = super()._derived(env, asked)
        if not isinstance(asked.num_envs, int):
            self = replace(self, num_envs=Collector(env).fitted(self._layers(env)["num_envs"]))
        return replace(self, horizon=self.horizon or math.ceil(_STEPS_IN_A_ROUND / self._worlds))

    @property
    def _worlds(self) -> int:
        return int(self.num_envs)

    @property
    def _iteration_steps(self) -> int:
        return self._worlds * self.horizon * self.rounds
