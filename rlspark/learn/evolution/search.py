"""What ES and ARS share: score mirrored candidates around a policy on the workers, then move the policy."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NamedTuple, Self, cast

import numpy as np
from msgspec import Meta

from rlspark.envs.guard import error_metrics
from rlspark.envs.info import mean_figures
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn import sizing
from rlspark.learn.evolution.noise import Generation
from rlspark.learn.evolution.strategy import Strategy
from rlspark.learn.optimisers import Learner, Optimiser
from rlspark.learn.presets import PresetSettings
from rlspark.learn.protocol import Metrics, Widths, check_first_policy, require_finite
from rlspark.policy.actions import is_squashed, with_squashing
from rlspark.policy.network import MLP, Activation
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array, flatten
from rlspark.policy.policy import Policy
from rlspark.rollout.collector import Collector
from rlspark.runtime.current import Tasks
from rlspark.settings import Count, Finite, Positive, replace, setting
from rlspark.storage.states import stored_as
from rlspark.tasks.batch import Played
from rlspark.tasks.scoring import RETURN

Pairs = Annotated[int, Meta(ge=1, le=100_000)] | Literal["auto"]
# Candidates are drawn alike, so the first few are a fair sample, and the rest need send no statistics.
OBSERVED_CANDIDATES = 8


@stored_as("search")
class SearchState(NamedTuple):
    """Everything that changes in a run. A policy to start from decides `activation` and `squashed`."""

    env: Simulator
    seed: int
    iteration: int
    steps: int
    activation: str
    squashed: bool
    normaliser: Normaliser
    learner: Learner


@dataclass(frozen=True, kw_only=True)
class Search(PresetSettings):
    """The settings and the generation that ES and ARS have in common."""

    pairs: Pairs = setting(20, "Directions in a generation. Each gives two candidates, one either way.")
    sigma: Positive | None = setting(None, "The standard deviation of the noise on each parameter.")
    episodes: Annotated[int, Meta(ge=1, le=1000)] = setting(1, "Episodes that each candidate plays.")
    fitness: Literal["auto", "return", "distance"] = setting("auto", "The sum of rewards, or the metres walked.")
    horizon: Count | None = setting(None, "Steps after which an episode is cut off: 500 for distance, else 10,000.")
    step_bonus: Finite = setting(0.0, "Added to the fitness for each step.")
    shaped_steps: Count | None = setting(None, "Steps after which the fitness is the plain return of whole episodes.")
    hidden: Widths = setting((32,), "The widths of the hidden layers. With none, the policy is linear.")
    activation: Activation = setting("tanh", "The function between layers.")

    def check(self, env: Simulator) -> None:
        super().check(env)
        if self.fitness != "auto":
            env.scoring.fitness(self.fitness, env.name)

    def init(self, env: Simulator, seed: int) -> SearchState:
        self = self.resolve(env)
        network, rng = MLP(self.hidden, self.activation), np.random.default_rng(seed)
        return SearchState(
            env=env,
            seed=seed,
            iteration=0,
            steps=0,
            activation=self.activation,
            squashed=False,
            normaliser=Normaliser.empty(env.observations.size),
            learner=Learner.new(network.init(rng, env.observations.example(), env.actions.size, 0.01)),
        )

    def init_from(self, state: SearchState, policy: Policy) -> SearchState:
        """Starts from a policy's normaliser and network, whatever its layers."""
        check_first_policy(policy, state.env)
        if policy.kind != "mlp" or policy.observations != state.env.observations:
            raise InputError(
                f"{type(self).__name__} trains only an MLP that sees the whole observation, not {policy!r}."
            )
        return state._replace(
            activation=policy.activation,
            squashed=is_squashed(policy.actions),
            normaliser=policy.normaliser,
            learner=Learner.new(policy.parameters),
        )

    def policy(self, state: SearchState) -> Policy:
        env, parameters = state.env, state.learner.parameters
        actions = with_squashing(env.actions, state.squashed)
        return Policy.of(MLP.of(parameters, state.activation), parameters, state.normaliser, env.observations, actions)

    def step(self, rl: Tasks, state: SearchState) -> tuple[SearchState, Metrics]:
        self = self.resolve(state.env)
        if state.steps >= (self.shaped_steps or math.inf):
            self = replace(self, fitness="return", step_bonus=0, horizon=RETURN.horizon)
        strategy = Strategy(self._pairs, cast(float, self.sigma), self._weigh, self._optimiser())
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
        played = Collector(state.env).play(
            rl, self.policy(state), players, count, cast(int, self.horizon), OBSERVED_CANDIDATES
        )
        earned = state.env.scoring.fitnesses[self.fitness].score(played)
        earned = failures_last(earned + self.step_bonus * played.lengths, played.failed)
        return earned.reshape(generation.pairs, 2, self.episodes).mean(axis=2), played

    def for_workers(self, env: Simulator, workers: int) -> Self:
        # Several episodes for each worker even out their lengths.
        pairs = sizing.worlds_for(
            workers, self.resolve(env)._pairs, 1 if (block := Collector(env).block) == 1 else block // 2
        )
        return replace(self, pairs=max(pairs, 2 * workers)) if self.pairs == "auto" else self

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        return math.ceil(2 * self._pairs / Collector(env).block), "pairs"

    def _weigh(self, scores: Array) -> Array:
        """Each direction's weight in the gradient. `scores` is [pairs, 2]: along, then against."""
        raise NotImplementedError

    def _optimiser(self) -> Optimiser:
        raise NotImplementedError

    def _learning_rate(self, steps: int) -> float:
        raise NotImplementedError

    @property
    def _pairs(self) -> int:
        return int(type(self).pairs if self.pairs == "auto" else self.pairs)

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

    def _derived(self, env: Simulator, chosen: set[str]) -> Self:
        return replace(
            self, pairs=self._pairs, horizon=self.horizon or env.scoring.fitness(self.fitness, env.name).horizon
        )


def failures_last(fitness: Array, failed: Array) -> Array:
    """Ranks an episode that failed below all others. Where steps cost, a search would otherwise learn to fail."""
    return np.where(failed, fitness.min() - fitness.std(), fitness)
