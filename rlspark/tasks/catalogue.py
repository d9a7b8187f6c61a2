"""Recognises the Gymnasium environments of other packages for which rlspark has a task of its own."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from gymnasium.envs.registration import EnvSpec

from rlspark.tasks.batch import Env, EnvBatch
from rlspark.tasks.scoring import Scoring
from rlspark.tasks.training import TrainingConfig
from rlspark.tasks.walkers import names, odometer, training
from rlspark.tasks.walkers.direct import DirectWalkers

WHAT_COMPILES = f"PyBullet's {', '.join(names.WALKERS)} with no argument other than a time limit"


class BuiltIn(NamedTuple):
    """A task that stands in for a registered environment in training.

    Attributes:
        simulator: That of the environment itself.
        stock, compiled: Each makes a batch on that engine, from a function that makes the environment.
    """

    simulator: str
    stock: Callable[[Callable[[], Env]], EnvBatch]
    compiled: Callable[[Callable[[], Env]], EnvBatch]


def built_in(spec: EnvSpec | None, kwargs: Mapping[str, object]) -> BuiltIn | None:
    if names.unmodified_walker(spec, kwargs):
        return BuiltIn("pybullet", DirectWalkers, _compiled_walkers)
    return None


def scoring_of(env: Env) -> Scoring:
    """For an environment that has been reset."""
    return odometer.WALKING if odometer.walks(env) else Scoring()


def scoring_of_spec(spec: EnvSpec | None) -> Scoring:
    """For one of pybullet-envs-gymnasium's environments, without building it."""
    return odometer.WALKING if names.is_walker(spec) else Scoring()


def training_of(spec: EnvSpec | None, kwargs: Mapping[str, object], scoring: Scoring) -> TrainingConfig:
    """The training config of a registered environment. It is empty unless that is an unmodified walker."""
    if walker := names.unmodified_walker(spec, kwargs):
        return training.training_of(walker)
    is_gymnasiums = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")
    if is_gymnasiums and names.is_unmodified(spec, kwargs) and "distance" in scoring.fitnesses:
        return training.BY_DISTANCE
    return {}


def _compiled_walkers(make: Callable[[], Env]) -> EnvBatch:
    # Imported here, because it needs llvmlite.
    from rlspark.tasks.walkers.compiled import CompiledWalkers

    return CompiledWalkers(make)
