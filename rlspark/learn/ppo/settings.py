"""PPO's settings, and those that follow from others."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self, cast

from msgspec import Meta

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn import sizing
from rlspark.learn.actors import ActorSettings
from rlspark.learn.optimisers import annealed
from rlspark.rollout.collector import Collector
from rlspark.settings import Count, NonNegative, Positive, Share, Whole, replace, setting

MAX_BATCH = 2**24
MAX_BATCH_NUMBERS = 2**28
LogStd = Annotated[float, Meta(ge=-10, le=10)]


@dataclass(frozen=True, kw_only=True)
class PPOSettings(ActorSettings):
    num_envs: Count | Literal["auto"] | None = setting(None, 'Worlds. "auto" takes enough for the workers.')
    shards: Annotated[int, Meta(ge=1, le=4096)] = setting(4, "Times `envs_per_shard`, the default of `num_envs`.")
    envs_per_shard: Count = setting(2, "See `shards`.")
    horizon: Count = setting(256, "Steps of each world in an iteration.")
    drill_steps: Whole | None = setting(None, "Cuts every second world's episodes short, to practise the start.")
    stagger: bool = setting(False, "Cuts first episodes at lengths spread up to the time limit, so worlds run apart.")
    minibatch: Annotated[int, Meta(ge=2)] = setting(256, "Steps in each gradient step.")
    epochs: Annotated[int, Meta(ge=1, le=1000)] = setting(10, "Passes over an iteration's steps.")
    gamma: Share | None = setting(None, "The discount.")
    gae_lambda: Share | None = setting(None, "Trades the bias of advantages (0) against their variance (1).")
    clip: Positive = setting(0.3, "How far an action's probability may change, as a share, before it stops counting.")
    learning_rate: Positive = setting(5e-4, "Adam's step size at the start.")
    final_learning_share: Share = setting(0.05, "The share of the learning rate that is left after `anneal_steps`.")
    target_kl: NonNegative = setting(0.0, "Steers the actor's learning rate towards this KL divergence. 0 does not.")
    log_std: LogStd = setting(-0.7, "The log of the noise on continuous actions at the start, with bounds of ±1.")
    final_log_std: LogStd = setting(-1.6, "The same after `anneal_steps`.")
    learn_std: bool = setting(False, "Learns the noise on each action, from `log_std` on, in place of its schedule.")
    anneal_steps: Count = setting(1_000_000, "The steps over which both fall. `train` takes the run's budget.")
    entropy: NonNegative = setting(0.01, "The weight of the entropy bonus, for discrete actions and learned noise.")
    symmetry: NonNegative = setting(0.0, "The weight of a loss for mirrored actions, for a task with sensors.")
    max_grad_norm: Positive = setting(0.5, "Each network's gradient is scaled down to this norm.")
    sequence: Count = setting(32, "For a network with memory, the steps through which a gradient goes back.")
    overlap: bool | None = setting(None, "Collects the next batch during the update, one iteration stale.")
    learner: Literal["driver", "workers"] | None = setting(None, "Who computes gradients. By default by their cost.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self._batch <= MAX_BATCH:
            raise InputError(f"PPO's num_envs * horizon must be 2 to {MAX_BATCH:,}, not {self._batch:,}.")
        if self.overlap and self.learner == "workers":
            raise InputError('With learner="workers" they have no wait to overlap. Leave out one of the two.')

    def check(self, env: Simulator) -> None:
        super().check(env)
        Collector(env).check(self.resolve(env)._worlds)
        if (size := self.resolve(env)._batch * env.observations.size) > MAX_BATCH_NUMBERS:
            raise InputError(
                f"An iteration of {env.name} holds {size:,} observed numbers. The limit is {MAX_BATCH_NUMBERS:,}. "
                "Lower horizon, or make the observation smaller."
            )

    def for_workers(self, env: Simulator, workers: int) -> Self:
        worlds = sizing.worlds_for(workers, self.resolve(env)._worlds, Collector(env).block)
        return replace(self, num_envs=worlds) if self.num_envs == "auto" else self

    def for_budget(self, env: Simulator, steps: int) -> Self:
        """A short run of a task gets fewer worlds too, since it could not learn in the few iterations of the usual."""
        preset, sizes = self._preset_for(env), {"num_envs", "shards", "envs_per_shard", "horizon"}
        fitted = super().for_budget(env, steps)
        if env.task is None or "num_envs" not in preset or self._chosen & sizes:
            return fitted
        usual = preset["num_envs"]
        worlds = sizing.worlds_within(steps, usual, preset["horizon"], Collector(env).block)
        minibatch = self.minibatch if "minibatch" in self._chosen else preset["minibatch"] * worlds // usual
        return fitted if worlds == usual else replace(fitted, num_envs=worlds, minibatch=minibatch)

    def steps_per_iteration(self, env: Simulator) -> int:
        return self.resolve(env)._batch

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        return self._worlds // (self._group(env) or math.gcd(self._worlds, Collector(env).block)), "num_envs"

    def _annealed(self, iteration: int, start: float, end: float) -> float:
        return annealed(start, end, iteration * self._batch, self.anneal_steps)

    def _derived(self, env: Simulator, chosen: set[str]) -> Self:
        usual = self._preset_for(env).get("num_envs", PPOSettings.shards * PPOSettings.envs_per_shard)
        has_more = "num_envs" in chosen and self._worlds > usual
        if "num_envs" not in chosen:
            by_shards = chosen & {"shards", "envs_per_shard"}
            self = replace(
                self, num_envs=self.shards * self.envs_per_shard if by_shards else Collector(env).fitted(usual)
            )
        if has_more and "horizon" not in chosen:
            self = replace(self, horizon=sizing.horizon_for(self._worlds, usual, self.horizon))
        if has_more and "minibatch" not in chosen:
            self = replace(self, minibatch=sizing.minibatch_for(self._batch, self.minibatch))
        if self.learner is None:
            shared = sizing.is_worth_sharing(min(self.minibatch, self._batch), env.observations.size, self.hidden)
            # A single group would keep one core busy, where the driver has one for each network.
            shared = shared and self._group_size(env) < self._worlds
            self = replace(self, learner="workers" if shared and not self.overlap else "driver")
        if self.overlap is None:
            # Many worlds of a slow simulator mean many workers, whose wait for the update costs more than stale steps.
            many_slow = has_more and self._worlds >= 2 * usual and Collector(env).block == 1
            self = replace(self, overlap=many_slow and self.learner == "driver")
        return self

    def _group(self, env: Simulator) -> int:
        """The worlds whose experience gives one gradient on a worker, or 0 if the driver learns."""
        return self._group_size(env) if self.learner == "workers" else 0

    def _group_size(self, env: Simulator) -> int:
        block = math.gcd(self._worlds, Collector(env).block)
        return sizing.group_for(self._worlds, block, min(self.minibatch, self._batch))

    @property
    def _sequence(self) -> int:
        """`sequence`, raised until it divides the horizon."""
        return next(n for n in range(min(self.sequence, self.horizon), self.horizon + 1) if self.horizon % n == 0)

    @property
    def _gamma(self) -> float:
        return cast(float, self.gamma)

    @property
    def _worlds(self) -> int:
        return self.num_envs if isinstance(self.num_envs, int) else self.shards * self.envs_per_shard

    @property
    def _batch(self) -> int:
        return self._worlds * self.horizon
