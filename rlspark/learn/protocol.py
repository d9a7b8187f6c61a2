"""What `train` needs of an algorithm, and the checks that the built-in ones share."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from msgspec import Meta

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, NotFiniteError
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.runtime.current import Tasks

State = TypeVar("State")
Metrics: TypeAlias = dict[str, float]
# Beside its numbers, an iteration may report the text of an error that it survived, as `env_error`.
Reported: TypeAlias = Mapping[str, float | str | None]
Widths = Annotated[tuple[Annotated[int, Meta(ge=1, le=4096)], ...], Meta(max_length=16)]


class LoggedSteps(NamedTuple):
    """Logged steps in order. Observations are records, and `episodes` rise by 1 wherever the next step is missing."""

    observations: Array
    following: Array
    actions: Array
    rewards: Array
    terminated: Array
    episodes: Array


@runtime_checkable
class Algorithm(Protocol[State]):
    """A frozen dataclass of settings. Everything that changes in a run is in the state.

    The state is a tree of dicts with string keys, lists, tuples, NumPy arrays and plain values. The run's `Simulator`
    may be a leaf too. docs/own-algorithm.md lists the optional methods.
    """

    def init(self, env: Simulator, seed: int) -> State: ...

    def step(self, rl: Tasks, state: State) -> tuple[State, Reported]:
        """One iteration, which leaves `state` as it is.

        The metrics hold `steps`, the environment steps of this iteration, and `mean_return`, which is NaN if no
        episode ended. Any other number becomes a column of metrics.csv.
        """
        ...

    def policy(self, state: State) -> Policy: ...


AnyAlgorithm: TypeAlias = Algorithm[Any]

# Each optional method has a protocol, which callers test with `isinstance`. They stand in the order of their calls.


@runtime_checkable
class HasRecipes(Protocol):
    def with_recipe(self, env: Simulator, workers: int, steps: int, is_fixed: bool, /) -> tuple[AnyAlgorithm, int]:
        """The algorithm that ends soonest on so many workers, and its budget, which is `steps` if that is fixed."""


@runtime_checkable
class FitsWorkers(Protocol):
    def for_workers(self, env: Simulator, workers: int, /) -> AnyAlgorithm:
        """The algorithm with what is "auto" fitted to so many workers."""


@runtime_checkable
class HasBudget(Protocol):
    def budget(self, env: Simulator, /) -> int | None:
        """The steps of a run that is given none."""


@runtime_checkable
class HasIterationSize(Protocol):
    def steps_per_iteration(self, env: Simulator, /) -> int:
        """Turns a budget in iterations into steps."""


@runtime_checkable
class FitsBudget(Protocol):
    def for_budget(self, env: Simulator, steps: int, /) -> AnyAlgorithm:
        """The algorithm with its open schedules so many steps long."""


@runtime_checkable
class Resolves(Protocol):
    def resolve(self, env: Simulator, /) -> AnyAlgorithm:
        """The algorithm with every open setting filled in. A run records it, and calls all other methods on it."""


@runtime_checkable
class Checks(Protocol):
    def check(self, env: Simulator, /) -> None:
        """Raises `InputError` before Spark starts."""


@runtime_checkable
class ChecksStart(Protocol):
    def check_start(self, env: Simulator, /) -> None:
        """The same for what only `init` reads. A resume does not call it."""


@runtime_checkable
class StartsFromPolicy(Protocol):
    def init_from(self, state: State, policy: Policy, /) -> State:
        """The state that starts from a trained policy."""


@runtime_checkable
class StartsFromCritic(Protocol):
    def init_critic(self, state: State, earlier: object, /) -> State:
        """Takes the critic and the optimiser from the state of that policy's run."""


@runtime_checkable
class StartsFromSteps(Protocol):
    @property
    def buffer_size(self) -> int: ...

    def init_buffer(self, state: State, steps: LoggedSteps, /) -> State:
        """Puts at most `buffer_size` logged steps in a replay buffer."""


@runtime_checkable
class WarmsUp(Protocol):
    def warm_up(self, state: object, /) -> None:
        """Does slow preparation, such as compiling, while Spark starts."""


@runtime_checkable
class HasParallelism(Protocol):
    def parallelism(self, env: Simulator, /) -> tuple[int, str]:
        """The most workers that it keeps busy, and the setting that raises that."""


@runtime_checkable
class Releases(Protocol):
    def release(self, rl: Tasks, state: object, /) -> None:
        """Frees what the workers hold, as the run ends."""


def resolved(algorithm: AnyAlgorithm, env: Simulator) -> AnyAlgorithm:
    return algorithm.resolve(env) if isinstance(algorithm, Resolves) else algorithm


def check_first_policy(policy: object, env: Simulator) -> None:
    """Raises `InputError` unless `policy` is a network that fits `env`."""
    if not isinstance(policy, Policy):
        raise InputError(f"Cannot start from {policy!r}. Give init_from a policy that a robot's algorithm trained.")
    policy.check(env.observations, env.actions, env.name)


def require_finite(results: Mapping[str, float | Array], iteration: int) -> None:
    """Raises `NotFiniteError` for the first loss or weight that is NaN or infinite."""
    for name, values in results.items():
        if not np.isfinite(values).all():
            raise NotFiniteError(
                f"The {name} became NaN or infinite in iteration {iteration + 1}. "
                "Lower learning_rate, or look for extreme observations or rewards."
            )
