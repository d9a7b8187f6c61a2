"""What `train` needs of an algorithm, and the checks that the built-in ones share."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias, TypeGuard, runtime_checkable

import numpy as np
from msgspec import Meta

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, NotFiniteError
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.runtime.current import Tasks

State: TypeAlias = dict[str, Any]
Metrics: TypeAlias = dict[str, float]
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
class Algorithm(Protocol):
    """A frozen dataclass of settings. Everything that changes in a run is in the state.

    The state is a tree of dicts with string keys, lists, tuples, NumPy arrays and plain values. The run's `Simulator`
    may be a leaf too. These methods are optional:

    - `resolve(env)` returns the algorithm with every open setting filled in. A run records the result.
    - `for_workers(env, workers)` comes before that, and returns it with what is "auto" fitted to so many workers.
    - `parallelism(env)` returns the most workers that it keeps busy, and the setting that raises that.
    - `budget(env)` returns the steps of a run that is given none, or None.
    - `for_budget(env, steps)` comes before `resolve` too, and returns it with its open schedules so many steps long.
    - `steps_per_iteration(env)` gives those steps to a run whose budget is in iterations.
    - `check(env)` raises `InputError` before Spark starts.
    - `init_from(state, policy)` returns the state that starts from a trained policy.
    - `init_critic(state, earlier)` follows that, and takes the critic and the optimiser from that run's state.
    - `init_buffer(state, steps)` follows those, and puts at most `buffer_size` logged steps in a replay buffer.
    - `warm_up(state)` does slow preparation, such as compiling, while Spark starts.
    - `release(rl, state)` frees what the workers hold, as the run ends.
    """

    def init(self, env: Simulator, seed: int) -> State: ...

    def step(self, rl: Tasks, state: State) -> tuple[State, Metrics]:
        """One iteration, which leaves `state` as it is.

        The metrics hold `steps`, the environment steps of this iteration, and `mean_return`, which is NaN if no
        episode ended. Any other number becomes a column of metrics.csv.
        """
        ...

    def policy(self, state: State) -> Policy: ...


def check_first_policy(policy: object, env: Simulator) -> None:
    """Raises `InputError` unless `policy` is a network that fits `env`."""
    if not isinstance(policy, Policy):
        raise InputError(f"Cannot start from {policy!r}. Give init_from a policy that a robot's algorithm trained.")
    policy.check(env.observations, env.actions, env.name)


def require_finite(results: Mapping[str, Any], iteration: int) -> None:
    """Raises `NotFiniteError` for the first loss or weight that is NaN or infinite."""
    for name, values in results.items():
        if not np.isfinite(values).all():
            raise NotFiniteError(
                f"The {name} became NaN or infinite in iteration {iteration + 1}. "
                "Lower learning_rate, or look for extreme observations or rewards."
            )


def has_method(algorithm: object, name: str) -> TypeGuard[Any]:
    """Whether it has one of the optional methods. An algorithm may have a setting of the same name."""
    return callable(getattr(algorithm, name, None))
