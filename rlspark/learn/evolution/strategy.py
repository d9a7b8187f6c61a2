"""One generation of a search: score mirrored candidates around the parameters, and move towards the better ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from rlspark.learn.evolution.noise import Generation
from rlspark.learn.optimisers import Learner, Optimiser
from rlspark.policy.parameters import Array, flatten, shapes_of, unflatten
from rlspark.runtime.current import Tasks

Report = TypeVar("Report")


@dataclass(frozen=True)
class Strategy:
    """Tries `pairs` directions, each `sigma` times unit normal noise, both ways.

    Attributes:
        weigh: From the scores, each direction's weight in the estimate of the fitness's gradient.
    """

    pairs: int
    sigma: float
    weigh: Callable[[Array], Array]
    optimiser: Optimiser

    def step(
        self,
        rl: Tasks,
        learner: Learner,
        fitness: Callable[[Generation], tuple[Array, Report]],
        seed: int,
        number: int,
        learning_rate: float,
    ) -> tuple[Learner, Report]:
        """The learner after generation `number`, and what `fitness` reported.

        Args:
            fitness: Gives the scores, [pairs, 2] for along and against, where higher is better. A candidate's vector
                holds the parameters in the order of their dict.
        """
        shapes = shapes_of(learner.parameters)
        generation = Generation(flatten(learner.parameters), self.pairs, self.sigma, seed, number)
        scores, report = fitness(generation)
        ascent = generation.weighted_directions(rl, self.weigh(scores))
        return self.optimiser(learner, unflatten(-ascent, shapes), learning_rate), report
