"""What a task declares of its episodes beside their return: its headline figures, and what a search may maximise."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.tasks.batch import Env, Played, Summary


class Fitness(NamedTuple):
    """`score` gives a number for each episode. By default a search cuts its episodes off after `horizon` steps."""

    score: Callable[[Played], Array]
    horizon: int


def _returns(played: Played) -> Array:
    return played.returns


def _no_meter(env: Env) -> Callable[[], Summary]:
    return dict


RETURN = Fitness(_returns, horizon=10_000)


class Scoring(NamedTuple):
    """By default an episode has only its return.

    Attributes:
        figures: Names in each episode's `Summary`. Each gives the columns `mean_NAME` and `eval_NAME`.
        meter: For a Gymnasium environment that has just been reset, a function that measures its episode so far.
    """

    figures: tuple[str, ...] = ()
    fitnesses: Mapping[str, Fitness] = {"return": RETURN}
    meter: Callable[[Env], Callable[[], Summary]] = _no_meter

    def fitness(self, name: str, env_name: str) -> Fitness:
        if name not in self.fitnesses:
            known = " or ".join(f'fitness="{each}"' for each in self.fitnesses)
            raise InputError(f'{env_name} does not measure fitness="{name}". Use {known}.')
        return self.fitnesses[name]
