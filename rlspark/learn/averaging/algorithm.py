"""Local training with model averaging (McMahan et al., 2017), with the pruning of Fang et al. (2019).

Pruning removes the smallest weights, 1% at a time, while the return holds. The episodes that judge it run on the
driver, because sending the candidates to workers would cost more than pruning saves. A choice of weights lasts for nine
rounds, because its mask costs about what one round saves. Every tenth round sends the whole model, so that a pruned
weight can grow back.

With fewer `bits`, changes travel as whole numbers, with one scale for each 256 values. The driver sends the difference
between its float32 average and what the workers hold, which carries the rounding error into the next round. A replica
has nowhere to carry an error, so it rounds at random, without bias.
"""

import math
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta

from rlspark.envs.guard import error_metrics
from rlspark.envs.pool import world_pool
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.averaging.compression import (
    FULL_PRECISION,
    decode,
    encode,
    largest,
    pack_mask,
    prunable_percent,
)
from rlspark.learn.averaging.replica import Change, Report, Round, SharedModel, train_replica
from rlspark.learn.averaging.sharing import S, merged, model_of, shared_part, with_entries, with_model
from rlspark.learn.evolution.noise import pair_seeds
from rlspark.learn.ppo.algorithm import PPO
from rlspark.learn.protocol import (
    Algorithm,
    AnyAlgorithm,
    Checks,
    ChecksStart,
    FitsBudget,
    HasIterationSize,
    Metrics,
    Reported,
    StartsFromPolicy,
    resolved,
)
from rlspark.policy.parameters import Array, Parameters, flatten, shapes_of, unflatten
from rlspark.policy.policy import Policy
from rlspark.rollout.collector import Collector
from rlspark.rollout.placement import WarmTasks
from rlspark.runtime.current import Tasks
from rlspark.runtime.inline import InlineContext
from rlspark.runtime.options import remote
from rlspark.settings import Count, NonNegative, Overrides, derived, setting
from rlspark.storage.states import stored_as

_USUAL_ITERATIONS, _USUAL_EPISODE, _LONGEST_EPISODE = 4, 1000, 10_000
# A mask costs about as much as it saves in one round, so it lasts for several. The first of so many rounds sends
# everything, which lets a pruned weight grow back.
_ROUNDS_OF_A_MASK = 10
_USUAL_ALGORITHM = PPO()


@stored_as("sent model")
class Sent(NamedTuple):
    """What the replicas are to hold, and the change to it for those that hold the model before, if that is smaller."""

    vector: Array
    kept: Array
    change: Change | None = None


@stored_as("averaging")
class AveragingState(NamedTuple):
    """Everything that changes in a run.

    Attributes:
        inner: The algorithm's state, with the exact average as its model.
        percent: The share to prune that was last chosen.
    """

    env: Simulator
    seed: int
    round: int
    inner: Any
    percent: int = 0
    sent: Sent | None = None


@dataclass(frozen=True)
class LocalAveraging(Overrides):
    """Replicas of `algorithm` train apart, each inside one worker, and the driver averages their models.

    The algorithm keeps its trainable arrays in the dict `state["model"]`. A replica begins each round from
    `algorithm.init` with a seed of its own, the shared model and normaliser, and the state's top-level plain values.
    Optimiser moments and running episodes start afresh, as they never travel. A state that is a named tuple has fields
    of those names.
    """

    algorithm: AnyAlgorithm = setting(_USUAL_ALGORITHM, "What each replica runs. By default PPO.")
    _: KW_ONLY
    replicas: Annotated[int, Meta(ge=1, le=1024)] = setting(
        4, "Tasks in a round, up to 1,024, and so the most workers that it keeps busy."
    )
    iterations: Count = derived(
        "Of each replica in a round. By default 4 or, for PPO, enough to reach the time limit: up to 10,000 steps, or "
        "1,000 where no limit is known."
    )
    prune: Annotated[float, Meta(ge=0, le=0.99)] = setting(
        0.0, "The largest share of each weight matrix that is not sent. The column `pruned` has the share in use."
    )
    prune_tolerance: NonNegative = setting(0.05, "The share of its return that the pruned model may lose.")
    prune_episodes: Annotated[int, Meta(ge=1, le=1000)] = setting(
        3, "Episodes on which each share is judged. They count as steps."
    )
    bits: int = setting(FULL_PRECISION, "32 sends float32. From 2 to 8, updates travel with that many bits a value.")

    def __post_init__(self) -> None:
        if not isinstance(self.algorithm, Algorithm | None) or isinstance(self.algorithm, type | LocalAveraging):
            raise InputError(f"LocalAveraging wraps an algorithm such as rlspark.ES(), not {self.algorithm!r}.")
        super().__post_init__()
        if self.bits not in (None, *range(2, 9), FULL_PRECISION):
            raise InputError(f"LocalAveraging's bits must be 32, or a whole number from 2 to 8, not {self.bits!r}.")

    def resolve(self, env: Simulator) -> Self:
        self = self.filled()
        inner = self.algorithm
        if isinstance(inner, PPO) and inner.overlap is None:  # a replica is one process, with no wait to overlap
            inner = replace(inner, overlap=False)
        inner = resolved(inner, env)
        return replace(self, algorithm=inner, iterations=self.iterations or _iterations_for(inner, env))

    def for_budget(self, env: Simulator, steps: int) -> Self:
        """A schedule counts the steps of one replica."""
        self = self.filled()
        if not isinstance(self.algorithm, FitsBudget):
            return self
        return replace(self, algorithm=self.algorithm.for_budget(env, max(steps // self.replicas, 1)))

    def steps_per_iteration(self, env: Simulator) -> int:
        """Of all replicas in a round, or 0 if the algorithm does not say."""
        self = self.resolve(env)
        if not isinstance(self.algorithm, HasIterationSize):
            return 0
        return self.replicas * self.iterations * self.algorithm.steps_per_iteration(env)

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        self = self.resolve(env)
        return self.replicas, "replicas"

    def check(self, env: Simulator) -> None:
        self = self.resolve(env)
        if isinstance(self.algorithm, ChecksStart):
            name = type(self.algorithm).__name__
            raise InputError(f"{name} reads its input once, and replicas start anew in each round. Train it by itself.")
        if isinstance(self.algorithm, Checks):
            self.algorithm.check(env)
        self.init(env, 0)

    def init(self, env: Simulator, seed: int) -> AveragingState:
        self = self.resolve(env)
        return self._checked(AveragingState(env, seed, 0, self.algorithm.init(env, seed)))

    def init_from(self, state: AveragingState, policy: Policy) -> AveragingState:
        self = self.resolve(state.env)
        if not isinstance(self.algorithm, StartsFromPolicy):
            raise InputError(f"{type(self.algorithm).__name__} has no init_from(state, policy) method.")
        return self._checked(AveragingState(state.env, state.seed, 0, self.algorithm.init_from(state.inner, policy)))

    def policy(self, state: AveragingState) -> Policy:
        """Of the exact average. What the replicas hold, which may be pruned and rounded, is `state.sent`."""
        return self.filled().algorithm.policy(state.inner)

    def step(self, rl: Tasks, state: AveragingState) -> tuple[AveragingState, Reported]:
        self = self.resolve(state.env)
        exact = flatten(model_of(state.inner))
        sent = state.sent or Sent(exact, np.ones(exact.size, bool))
        held = SharedModel(sent.vector, sent.kept)
        reports = self._train_replicas(rl, state, held, sent.change)

        # What pruning and rounding keep from the replicas stays in `exact`, and so is carried into the next round.
        exact = exact + sum(decode(report.update, held.kept) for report in reports) / np.float32(self.replicas)
        shared = merged(shared_part(state.inner), [report.shared for report in reports])
        state = state._replace(inner=_with_vector(with_entries(state.inner, shared), exact))
        percent, kept, judging_steps = self._next_mask(state, held.kept)

        after = state._replace(sent=self._to_send(held, exact, kept), percent=percent, round=state.round + 1)
        steps = sum(int(report.metrics["steps"]) for report in reports) + judging_steps
        errors = sum(int(report.metrics["env_errors"]) for report in reports)
        example = next((report.env_error for report in reports if report.env_error), None)
        metrics = _mean_metrics(reports) | {"pruned": float(1 - kept.mean()), "steps": steps}
        del metrics["env_errors"]
        return after, metrics | error_metrics(state.env, errors, example)

    def _checked(self, state: AveragingState) -> AveragingState:
        name, model = type(self.algorithm).__name__, model_of(state.inner)
        if not (model and all(hasattr(array, "shape") for array in model.values())):
            raise InputError(f'To be averaged, {name} must keep its trainable arrays in a flat dict, state["model"].')
        if self.prune and not isinstance(self.policy(state), Policy):
            raise InputError(f"Pruning needs an rlspark.Policy to judge, and {name} gives another kind. Set prune=0.")
        return state

    def _train_replicas(
        self, rl: Tasks, state: AveragingState, model: SharedModel, change: Change | None
    ) -> list[Report]:
        whole = Round(
            algorithm=self.algorithm,
            env=state.env,
            seed=state.seed,
            number=state.round,
            iterations=self.iterations,
            bits=self.bits,
            shared=shared_part(state.inner),
            shapes=shapes_of(model_of(state.inner)),
            fingerprint=model.fingerprint,
            change=Change(encode(model.vector, FULL_PRECISION, model.kept), pack_mask(model.kept), base=None),
        )

        # The whole model goes only to workers that turn out to lack the one before it.
        rounds = cache(lambda cold: rl.put(whole if cold or change is None else replace(whole, change=change)))

        def submit(index: int, cold: bool) -> object:
            return rl.submit(remote(train_replica, affinity=(whole.env.key, whole.seed, index)), rounds(cold), index)

        return WarmTasks(rl, submit, [False] * self.replicas).results()

    def _to_send(self, held: SharedModel, exact: Array, kept: Array) -> Sent:
        if self.bits == FULL_PRECISION:
            return Sent(np.where(kept, exact, np.float32(0)), kept)
        encoded = encode(exact - held.vector, self.bits, kept)
        mask = None if np.array_equal(kept, held.kept) else pack_mask(kept)
        return Sent(decode(encoded, kept, held.vector), kept, Change(encoded, mask, held.fingerprint))

    def _next_mask(self, state: AveragingState, kept: Array) -> tuple[int, Array, int]:
        """The percentage last chosen, the weights that the next round keeps, and the steps spent on choosing them."""
        turn = state.round % _ROUNDS_OF_A_MASK
        if turn == _ROUNDS_OF_A_MASK - 1 or not self.prune:
            return state.percent, np.ones_like(kept), 0
        if turn:
            return state.percent, kept, 0
        percent, steps = self._choose_pruning(state)
        return percent, self._kept(model_of(state.inner), percent), steps

    def _choose_pruning(self, state: AveragingState) -> tuple[int, int]:
        """Plays on the driver, because sending the candidates to workers would cost more than pruning saves."""
        seeds = pair_seeds(state.seed, state.round, 0, self.prune_episodes)
        local, steps, model = InlineContext(), [], model_of(state.inner)

        @cache
        def quality(percent: int) -> float:
            policy = self.algorithm.policy(_with_vector(state.inner, flatten(model) * self._kept(model, percent)))
            player = flatten(policy.parameters)[None], seeds.reshape(1, -1)
            played = Collector(state.env).play(local, policy, lambda _: player, 1, _LONGEST_EPISODE)
            steps.append(int(played.lengths.sum()))
            return float(played.returns.mean())

        def holds(percent: int) -> bool:
            return quality(percent) >= quality(0) - self.prune_tolerance * abs(quality(0))

        with closing(world_pool(local.cache)):
            return prunable_percent(holds, state.percent, math.ceil(round(100 * self.prune, 6))), sum(steps)

    def _kept(self, model: Parameters, percent: int) -> Array:
        share = min(percent / 100, self.prune)
        return np.concatenate([largest(array, share).ravel() for array in model.values()])


def _with_vector(inner: S, vector: Array) -> S:
    return with_model(inner, unflatten(vector, shapes_of(model_of(inner))))


def _iterations_for(algorithm: AnyAlgorithm, env: Simulator) -> int:
    """Episodes start afresh in each round, so a round that is shorter would never train on their later steps."""
    if not isinstance(algorithm, PPO):
        return _USUAL_ITERATIONS
    limit = env.time_limit if math.isfinite(env.time_limit) else _USUAL_EPISODE
    return max(math.ceil(min(limit, _LONGEST_EPISODE) / algorithm.horizon), _USUAL_ITERATIONS)


def _mean_metrics(reports: list[Report]) -> Metrics:
    """The mean of each number over the replicas that have it."""
    found: dict[str, list[float]] = {}
    for report in reports:
        for name, value in report.metrics.items():
            found.setdefault(name, []).extend([] if math.isnan(value) else [value])
    return {name: sum(values) / len(values) if values else math.nan for name, values in found.items()}
