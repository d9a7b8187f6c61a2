"""The settings that ES and ARS share, and those that follow from others."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from msgspec import Meta

from rlspark.envs.simulator import Simulator
from rlspark.learn import sizing
from rlspark.learn.presets import PresetSettings
from rlspark.learn.protocol import Widths
from rlspark.policy.network import Activation
from rlspark.rollout.collector import Collector
from rlspark.settings import Count, Finite, Positive, Whole, derived, setting

Pairs = Annotated[int, Meta(ge=1, le=100_000)] | Literal["auto"]


@dataclass(frozen=True, kw_only=True)
class SearchSettings(PresetSettings):
    pairs: Pairs = setting(
        20,
        'Directions in a generation, up to 100,000, or "auto" to fill the workers. Each gives two candidates.',
    )
    sigma: Positive = setting(0.1, "The standard deviation of the noise on each parameter.")
    episodes: Annotated[int, Meta(ge=1, le=1000)] = setting(
        1, "Episodes that each candidate plays, up to 1,000. Raise it where luck decides the score."
    )
    fitness: str = setting("return", 'The sum of rewards, or a fitness that the task declares, such as "distance".')
    horizon: Count = derived('Steps after which an episode is cut off. By default 10,000, or 500 for "distance".')
    step_bonus: Finite = setting(0.0, "Added to the fitness for each step.")
    shaped_steps: Whole = setting(
        0,
        "Steps after which the fitness is the plain return of whole episodes. 0 is never. A preset's scales with "
        "the budget.",
    )
    hidden: Widths = setting((32,), "The widths of the hidden layers. With none, the policy is linear.")
    activation: Activation = setting("tanh", "The function between layers.")

    def check(self, env: Simulator) -> None:
        self = self.resolve(env)
        super().check(env)
        env.scoring.fitness(self.fitness, env.name)

    def for_workers(self, env: Simulator, workers: int) -> Self:
        if self.pairs != "auto":
            return self
        pairs_in_a_block = max(Collector(env).block // 2, 1)
        pairs = sizing.worlds_for(workers, self.resolve(env)._pairs, pairs_in_a_block)
        # Several episodes for each worker even out their lengths.
        return replace(self, pairs=max(pairs, 2 * workers))

    def for_budget(self, env: Simulator, steps: int) -> Self:
        """The shaped part keeps its share of the run."""
        fitted, shaped, usual = super().for_budget(env, steps), self._layers(env)["shaped_steps"], self.budget(env)
        if self.shaped_steps is None and shaped and usual:
            return replace(fitted, shaped_steps=max(shaped * steps // usual, 1))
        return fitted

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        self = self.resolve(env)
        return math.ceil(2 * self._pairs / Collector(env).block), "pairs"

    def _derived(self, env: Simulator, asked: Self) -> Self:
        pairs = self._layers(env)["pairs"] if self.pairs == "auto" else self.pairs
        horizon = self.horizon or env.scoring.fitness(self.fitness, env.name).horizon
        return replace(self, pairs=pairs, horizon=horizon)

    @property
    def _pairs(self) -> int:
        return int(self.pairs)
