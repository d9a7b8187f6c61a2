"""How long a run is, and the schedules that follow from that."""

from rlspark.envs.simulator import Simulator
from rlspark.learn.protocol import AnyAlgorithm, FitsBudget, HasBudget, HasIterationSize, resolved
from rlspark.runs.options import Options

DEFAULT_STEPS = 1_000_000


def usual_steps(algorithm: AnyAlgorithm, env: Simulator) -> int:
    """The budget of a run that is given none."""
    algorithm = resolved(algorithm, env)
    own = algorithm.budget(env) if isinstance(algorithm, HasBudget) else None
    return own or DEFAULT_STEPS


def scheduled(algorithm: AnyAlgorithm, env: Simulator, options: Options) -> AnyAlgorithm:
    """The algorithm with every setting filled in, and the schedules that are open as long as the run."""
    if isinstance(algorithm, FitsBudget):
        algorithm = algorithm.for_budget(env, options.steps or _steps_in(options.iterations or 0, algorithm, env))
    return resolved(algorithm, env)


def _steps_in(iterations: int, algorithm: AnyAlgorithm, env: Simulator) -> int:
    """A few iterations are a trial or a slice of a run, so they never shorten its schedules."""
    each = algorithm.steps_per_iteration(env) if isinstance(algorithm, HasIterationSize) else 0
    return max(iterations * each, usual_steps(algorithm, env))
