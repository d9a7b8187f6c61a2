"""What ES and ARS share: score mirrored candidates around a policy on the workers, then move the policy.

An episode's result is four numbers, whatever the model. Where pairs times parameters is over 100,000, the workers also
add up the weighted directions, in fixed point. The observation normaliser learns from the first eight candidates.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rlspark.envs.guard import error_metrics
from rlspark.envs.info import mean_figures
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.evolution.noise import Generation
from rlspark.learn.evolution.settings import SearchSettings
from rlspark.learn.evolution.strategy import Strategy
from rlspark.learn.networks import Architecture, keys_seen_by
from rlspark.learn.optimisers import Learner, Optimiser
from rlspark.learn.protocol import Metrics, Reported, check_first_policy, require_finite
from rlspark.policy.actions import is_squashed
from rlspark.policy.network import MLP
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array, flatten
from rlspark.policy.policy import Policy
from rlspark.rollout.collector import Collector
from rlspark.runtime.current import Tasks
from rlspark.storage.states import stored_as
from rlspark.tasks.batch import Played
from rlspark.tasks.scoring import RETURN

# Candidates are drawn alike, so the first few are a fair sample, and the rest need send no statistics.
OBSERVED_CANDIDATES = 8


@stored_as("search")
class SearchState(NamedTuple):
    """Everything that changes in a run."""

    env: Simulator
    seed: int
    iteration: int
    steps: int
    architecture: Architecture
    normaliser: Normaliser
    learner: Learner


@dataclass(frozen=True, kw_only=True)
class Search(SearchSettings):
    """The generation that ES and ARS have in common."""

    def init(self, env: Simulator, seed: int) -> SearchState:
        self = self.resolve(env)
        architecture = Architecture("mlp", self.activation, _allowed_keys(env))
        seen, rng = architecture.layouts(env).actor, np.random.default_rng(seed)
        parameters = MLP(self.hidden, self.activation).init(rng, seen.example(), env.actions.size, 0.01)
        return SearchState(
            env=env,
            seed=seed,
            iteration=0,
            steps=0,
            architecture=architecture,
            normaliser=Normaliser.empty(seen.size),
            learner=Learner.new(parameters),
        )

    def init_from(self, state: SearchState, policy: Policy) -> SearchState:
        """Starts from a policy's normaliser and network, whatever its layers."""
        check_first_policy(policy, state.env)
        if policy.kind != "mlp":
            raise InputError(f"{type(self).__name__} trains only an MLP, not {policy!r}.")
        keys, allowed = keys_seen_by(policy, state.env), _allowed_keys(state.env)
        if allowed and keys != allowed:
            raise InputError(
                f"The policy of init_from sees {keys or 'every key'}, and {state.env.name} lets a policy see only "
                f"{allowed}. Train a new one, or go on with PPO and actor_obs."
            )
        return state._replace(
            architecture=Architecture("mlp", policy.activation, keys, is_squashed(policy.actions)),
            normaliser=policy.normaliser,
            learner=Learner.new(policy.parameters),
        )

    def policy(self, state: SearchState) -> Policy:
        return state.architecture.policy(state.env, state.normaliser, state.learner.parameters)

    def step(self, rl: Tasks, state: SearchState) -> tuple[SearchState, Reported]:
        self = self.resolve(state.env)
        if state.steps >= (self.shaped_steps or math.inf):
            self = replace(self, fitness="return", step_bonus=0, horizon=RETURN.horizon)
        strategy = Strategy(self._pairs, self.sigma, self._weigh, self._optimiser())
        fitness = partial(self._play, rl, state)
        rate = self._learning_rate(state.steps)
        learner, played = strategy.step(rl, state.learner, fitness, state.seed, state.iteration, rate)
        require_finite({"weights": flatten(learner.parameters)}, state.iteration)
        after = state._replace(
            iteration=state.iteration + 1,
            steps=state.steps + int(played.lengths.sum()),
            normaliser=state.normaliser.merge(played.observed),
            learner=learner,
        )
        errors = error_metrics(state.env, len(played.errors), next(iter(played.errors), None))
        return after, self._metrics(played) | errors

    def _play(self, rl: Tasks, state: SearchState, generation: Generation) -> tuple[Array, Played]:
        """The candidates' scores, and their episodes."""
        players, count = partial(generation.players, self.episodes), 2 * generation.pairs
        played = Collector(state.env).play(rl, self.policy(state), players, count, self.horizon, OBSERVED_CANDIDATES)
        earned = state.env.scoring.fitnesses[self.fitness].score(played)
        earned = failures_last(earned + self.step_bonus * played.lengths, played.failed)
        return earned.reshape(generation.pairs, 2, self.episodes).mean(axis=2), played

    def _weigh(self, scores: Array) -> Array:
        """Each direction's weight in the gradient. `scores` is [pairs, 2]: along, then against."""
        raise NotImplementedError

    def _optimiser(self) -> Optimiser:
        raise NotImplementedError

    def _learning_rate(self, steps: int) -> float:
        raise NotImplementedError

    def _metrics(self, played: Played) -> Metrics:
        """As in the collector's, an episode that failed counts only for its steps."""
        whole, steps = ~played.failed, {"steps": int(played.lengths.sum())}
        if not whole.any():
            return steps | dict.fromkeys(["mean_return", "max_return", "mean_length"], math.nan)
        candidates = np.ma.masked_where(played.failed, played.returns).reshape(-1, self.episodes)
        return steps | {
            "mean_return": float(played.returns[whole].mean()),
            "max_return": float(candidates.mean(axis=1).max()),
            "mean_length": float(played.lengths[whole].mean()),
            **mean_figures([each for each, is_whole in zip(played.summaries, whole, strict=False) if is_whole]),
        }


def _allowed_keys(env: Simulator) -> tuple[str, ...]:
    """Those that the task lets a policy see, or () for all."""
    return env.task.actor_obs if env.task else ()


def failures_last(fitness: Array, failed: Array) -> Array:
    """Ranks an episode that failed below all others. Where steps cost, a search would otherwise learn to fail."""
    return np.where(failed, fitness.min() - fitness.std(), fitness)
