"""What a new run starts from: `init_from`, `init_critic` and `buffer_from`."""

from typing import NamedTuple

from rlspark.data.demonstrations import read_steps
from rlspark.errors import InputError
from rlspark.learn.protocol import ChecksStart, StartsFromCritic, StartsFromPolicy, StartsFromSteps
from rlspark.policy.policy import Policy
from rlspark.runs.run import as_policy, learned_state
from rlspark.runs.spec import RunSpec
from rlspark.runtime.current import Tasks


class Start(NamedTuple):
    """`earlier` is the state of the run whose critic is kept."""

    policy: Policy | None = None
    earlier: object = None


def read_start(spec: RunSpec) -> Start:
    """Raises `InputError` for one that the algorithm cannot take."""
    source, name = spec.options.init_from, type(spec.algorithm).__name__
    if isinstance(spec.algorithm, ChecksStart):
        spec.algorithm.check_start(spec.env)
    if source is None:
        return Start()
    if not isinstance(spec.algorithm, StartsFromPolicy):
        raise InputError(f"{name} has no init_from(state, policy) method.")
    if spec.options.init_critic and not isinstance(spec.algorithm, StartsFromCritic):
        raise InputError(f"{name} has no critic to keep. Leave out init_critic.")
    policy = as_policy(source, spec.env)
    if not hasattr(policy, "to_bytes"):
        raise InputError(f"init_from needs a policy with weights, a run or a run folder, not {policy!r}.")
    return Start(policy, learned_state(source, spec.env) if spec.options.init_critic else None)


def first_state(spec: RunSpec, start: Start) -> object:
    algorithm = spec.algorithm
    state = algorithm.init(spec.env, spec.manifest["seed"])
    if start.policy is not None and isinstance(algorithm, StartsFromPolicy):
        state = algorithm.init_from(state, start.policy)
    if start.earlier is not None and isinstance(algorithm, StartsFromCritic):
        state = algorithm.init_critic(state, start.earlier)
    return state


def with_logged_steps(rl: Tasks, spec: RunSpec, state: object) -> object:
    """Apart from `first_state`, because reading a table needs Spark."""
    if spec.options.buffer_from is None or not isinstance(spec.algorithm, StartsFromSteps):
        return state
    steps = read_steps(rl, spec.options.buffer_from, spec.env, spec.algorithm.buffer_size)
    return spec.algorithm.init_buffer(state, steps)
