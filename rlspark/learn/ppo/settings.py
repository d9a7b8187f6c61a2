"""PPO's settings, and those that follow from others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn import sizing
from rlspark.learn.actor_settings import ActorSettings
from rlspark.learn.optimisers import annealed
from rlspark.learn.ppo import recipes
from rlspark.learn.presets import KINDS
from rlspark.rollout.collector import Collector
from rlspark.settings import Count, Layer, NonNegative, Positive, Share, Whole, derived, setting
from rlspark.tasks.training import COMPILED_PPO

MAX_BATCH = 2**24
LogStd = Annotated[float, Meta(ge=-10, le=10)]


@dataclass(frozen=True, kw_only=True)
class PPOSettings(ActorSettings):
    by_kind: ClassVar[Mapping[str, Layer]] = {
        # Where each step costs the same until a rare goal, as in Acrobot, a ReLU critic rates unusual states worst, and
        # the policy learns to avoid them.
        "discrete actions": {"gae_lambda": 0.95, "activation": "tanh", "hidden": (64, 64)},
        "cameras": {"network": "cnn", "epochs": 4, "activation": "relu", "hidden": (128,)},
        "compiled tasks": COMPILED_PPO,
    }

    num_envs: Count | Literal["auto"] = setting(
        8,
        'Worlds. "auto" fits them to the workers. Unless you give them, more worlds than usual shorten `horizon` in '
        "proportion, down to 64, and grow `minibatch` so that a pass has at most 32.",
    )
    horizon: Count = setting(256, "Steps of each world in an iteration.")
    stagger: bool = setting(
        False,
        "Cuts first episodes at lengths spread up to the time limit, so that the worlds are at different stages. "
        "Those episodes are left out of the metrics.",
    )
    drill_steps: Whole = setting(
        0,
        "A robot that stays up seldom practises setting off. So once episodes average four times this length, every "
        "second world's are cut at it, and left out of the metrics. 0 is off. The PyBullet walkers take 160, except "
        "with the fast preset.",
    )
    minibatch: Annotated[int, Meta(ge=2)] = setting(256, "Steps in each gradient step. A pass leaves out a remainder.")
    epochs: Annotated[int, Meta(ge=1, le=1000)] = setting(10, "Passes over an iteration's steps, up to 1,000.")
    gamma: Share = setting(0.99, "The discount. The PyBullet walkers take 0.98.")
    gae_lambda: Share = setting(
        0.9,
        "Trades the bias of advantages (0) against their variance (1). Discrete actions take 0.95, and with it "
        'layers of (64, 64) and "tanh".',
    )
    clip: Positive = setting(0.3, "How far an action's probability may change, as a share, before it stops counting.")
    learning_rate: Positive = setting(5e-4, "The step size at the start.")
    final_learning_share: Share = setting(0.05, "The share of the learning rate that is left after `anneal_steps`.")
    target_kl: NonNegative = setting(
        0.0,
        "After an iteration whose `kl` is over twice this, the actor's learning rate is divided by 1.5, and under half "
        "of it multiplied, within a factor of 30. The target falls with the schedule, unless `final_learning_share` "
        "is 1. 0 is off.",
    )
    log_std: LogStd = setting(-0.7, "The log of the noise on continuous actions at the start, with bounds of ±1.")
    final_log_std: LogStd = setting(-1.6, "The same after `anneal_steps`.")
    learn_std: bool = setting(False, "Learns the noise on each action, from `log_std` on, in place of its schedule.")
    anneal_steps: Count = setting(1_000_000, "The steps over which both fall. `train` takes the run's budget.")
    entropy: NonNegative = setting(0.01, "The weight of the entropy bonus, for discrete actions and learned noise.")
    symmetry: NonNegative = setting(
        0.0,
        "The weight of a loss that asks for the mirrored action in the mirrored situation, logged as `asymmetry`. It "
        "needs a task with sensors, and an actor with no memory that sees only those.",
    )
    bounds: NonNegative = setting(
        0.0,
        "The weight of a loss for continuous actions whose mean passes 0.9 of a bound. Far past one, noise no longer "
        "tries the other side, as a gripper's must.",
    )
    max_grad_norm: Positive = setting(0.5, "Each network's gradient is scaled down to this norm.")
    sequence: Count = setting(32, "For a network with memory, the steps through which a gradient goes back.")
    overlap: bool = derived(
        "Collects the next batch during the update, exactly one iteration stale, as in Cleanba (Huang et al., 2023). "
        "It is the default from 16 `num_envs` up, except on the compiled engine."
    )
    learner: Literal["driver", "workers"] = derived(
        "Who computes gradients. By default the workers, where a minibatch has 1,024 steps or more and its gradient "
        "takes a billion multiplications."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.num_envs, int) and self.horizon and not 2 <= self._batch <= MAX_BATCH:
            raise InputError(f"PPO's num_envs * horizon must be 2 to {MAX_BATCH:,}, not {self._batch:,}.")
        if self.overlap and self.learner == "workers":
            raise InputError('With learner="workers" they have no wait to overlap. Leave out one of the two.')

    def check(self, env: Simulator) -> None:
        self = self.resolve(env)
        super().check(env)
        Collector(env).check(self._worlds)
        sizing.require_small_batch(env, self._batch)

    def with_recipe(self, env: Simulator, workers: int, steps: int, is_fixed: bool) -> tuple[Self, int]:
        """Where `num_envs` is "auto" on the compiled engine. Settings that are given stay."""
        if self.num_envs != "auto" or self.minibatch or self.learner == "driver" or self.overlap:
            return self, steps
        resolved = self.resolve(env)
        usual = resolved._as_usual(env)
        if env.stepping.engine != "compiled" or resolved._kind != "mlp" or usual.worlds < usual.block:
            return self, steps
        recipe = recipes.quickest(usual, workers, steps, is_fixed)
        if not recipe.groups:
            return replace(self, num_envs=recipe.worlds), steps
        clip, rate = recipes.clip_and_rate(resolved.clip, resolved.learning_rate, recipe.minibatch / usual.minibatch)
        chosen = {"horizon": usual.horizon, "clip": clip, "learning_rate": rate, "learner": "workers"}
        still_open: dict[str, Any] = {name: value for name, value in chosen.items() if getattr(self, name) is None}
        fitted = replace(self, num_envs=recipe.worlds, minibatch=recipe.minibatch, **still_open)
        return fitted, steps if is_fixed else round(steps * recipes.steps_factor(usual, recipe))

    def for_workers(self, env: Simulator, workers: int) -> Self:
        worlds = sizing.worlds_for(workers, self.resolve(env)._worlds, Collector(env).block)
        return replace(self, num_envs=worlds) if self.num_envs == "auto" else self

    def budget(self, env: Simulator) -> int | None:
        is_compiled = env.stepping.engine == "compiled"
        return super().budget(env) or (env.task.training_steps if env.task and is_compiled else None)

    def for_budget(self, env: Simulator, steps: int) -> Self:
        """A short run of a task gets fewer worlds too, since it could not learn in the few iterations of the usual."""
        fitted = super().for_budget(env, steps)
        if not KINDS["compiled tasks"](env) or self.num_envs or self.horizon:
            return fitted
        usual = self.resolve(env)
        worlds = sizing.worlds_within(steps, usual._worlds, usual.horizon, Collector(env).block)
        if worlds == usual._worlds:
            return fitted
        minibatch = self.minibatch or max(usual.minibatch * worlds // usual._worlds, 2)
        return replace(fitted, num_envs=worlds, minibatch=minibatch)

    def steps_per_iteration(self, env: Simulator) -> int:
        return self.resolve(env)._batch

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        self = self.resolve(env)
        return self._worlds // (self._group(env) or math.gcd(self._worlds, Collector(env).block)), "num_envs"

    def _as_usual(self, env: Simulator) -> recipes.Usual:
        return recipes.Usual(
            worlds=self._worlds,
            horizon=self.horizon,
            minibatch=min(self.minibatch, self._batch),
            epochs=self.epochs,
            block=Collector(env).block,
            widths=(env.observations.size, *self.hidden),
            is_muon=self.optimiser == "muon",
            step=recipes.IN_NUMPY if env.task else recipes.IN_ONE_KERNEL,
        )

    def _annealed(self, iteration: int, start: float, end: float) -> float:
        return annealed(start, end, iteration * self._batch, self.anneal_steps)

    def _derived(self, env: Simulator, asked: Self) -> Self:
        self = super()._derived(env, asked)
        usual = self._layers(env)["num_envs"]
        has_more = isinstance(asked.num_envs, int) and asked.num_envs > usual
        if not isinstance(asked.num_envs, int):
            self = replace(self, num_envs=Collector(env).fitted(usual))
        if has_more and asked.horizon is None:
            self = replace(self, horizon=sizing.horizon_for(self._worlds, usual, self.horizon))
        if has_more and asked.minibatch is None:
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
        return sizing.sequence_for(self.sequence, self.horizon)

    @property
    def _worlds(self) -> int:
        return int(self.num_envs)

    @property
    def _batch(self) -> int:
        return self._worlds * self.horizon
