"""`rlspark.train`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlspark.runs.experiments.evaluation import as_simulator
from rlspark.runs.options import Options
from rlspark.runs.run import Run
from rlspark.runs.spec import RunRequest
from rlspark.runs.store.metrics import Record
from rlspark.runs.training import Training
from rlspark.runtime.current import Tasks, require_context
from rlspark.storage.files import Location


def train(
    rl: Tasks,
    env: Any,
    algorithm: Any = None,
    *,
    steps: int | None = None,
    iterations: int | None = None,
    seed: int | None = None,
    out: Location | None = None,
    resume: bool = False,
    init_from: Any = None,
    target_return: float | None = None,
    max_seconds: float | None = None,
    callback: Callable[[Record], object] | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    checkpoint_seconds: float | None = None,
    tensorboard: bool | Location | None = None,
    mlflow: bool | str | None = None,
    buffer_from: Any = None,
    progress: bool = True,
    engine: str = "auto",
    simulator: str | None = None,
    isolate: bool | None = None,
    log_info: Sequence[str] | None = None,
    eval_env: Any = None,
    best_by: str | None = None,
    keep_every: int | None = None,
    curriculum: Callable[[Record], Mapping[str, Any] | None] | None = None,
    init_critic: bool = False,
    on_env_error: str | None = None,
    max_env_errors: int | None = None,
    step_timeout: float | None = None,
) -> Run:
    """Trains a policy. An error, Ctrl-C or SIGTERM checkpoints the last whole iteration and then propagates.

    Args:
        env: A `Simulator`, or anything that `Simulator` takes.
        algorithm: Such as `rlspark.PPO()`, its name, or any object with `init`, `step` and `policy`.
            The default is PPO.
        steps: Environment steps in total, counting those before a resume. The last iteration is not cut short.
            The default is the preset's budget or else 1,000,000, unless `iterations` is given. Schedules, such
            as the learning rate's, last for the budget that the run starts with.
        iterations: Iterations in total. With `steps` too, the first to be reached stops the run.
        seed: One seed gives one result. The default is 0.
        out: The run folder, as a path or an fsspec URL. Without it nothing is written.
        resume: Continue the run in `out`, if there is one. It supplies the budget, options, algorithm, seed,
            settings and environment arguments that this call leaves out. Without `resume`, a used folder is refused.
        init_from: A policy, a `Run` or a run folder whose weights a new run starts from.
        target_return: Stop once `mean_return` reaches this, or `eval_return` where `eval_every` is set.
        max_seconds: Stop after the iteration in which this call has trained for so long.
        callback: Gets each iteration's record, and stops the run by returning False.
        eval_every: Steps between evaluations of `eval_episodes` episodes, by default 10. The best policy is kept.
        checkpoint_seconds: Time between checkpoints. By default 100 times what one takes, within 2 to 60 s.
        tensorboard: True to log to `out`/tensorboard, or another local folder.
        mlflow: True, or an experiment's name, to log the settings, the metrics, the curve and the policy to MLflow.
        buffer_from: For SAC, a DataFrame or a Parquet folder of steps, with which a new run's replay buffer starts.
        engine: "compiled" or "stock". "auto" compiles tasks and the stock PyBullet walkers. Evaluation is always stock.
        simulator: "mujoco" or "pybullet", for a task's robot. The default is the robot's own.
        isolate: Gives each world a process of its own. By default that is done where two copies of the environment
            are found to disturb each other, and where `on_env_error` or `step_timeout` needs it.
        log_info: Keys of `info`, with `*` for any text. Each gives the columns `final_KEY` and `total_KEY`.
        eval_env: The environment of the periodic evaluations, if it is not `env`.
        best_by: The column whose highest value chooses the best policy. The default is "eval_return".
        keep_every: Steps between policies that are kept in `out`, each named by its steps.
        curriculum: Gets the latest record, at first one of zero steps, and returns the `options` of the next
            iteration's resets.
        init_critic: Also takes the critic and the optimiser from `init_from`, which has to be a run.
        on_env_error: What follows a NaN, an exception, a crash or a timeout in the environment: "raise", the default,
            or "reset", which drops the step, starts a new episode and counts it in `env_errors`.
        max_env_errors: The most errors that "reset" survives in the whole run. The default is 100.
        step_timeout: Seconds after which a step or a reset counts as failed.
    """
    keywords = {name: value for name, value in locals().items() if name not in ("rl", "env", "algorithm")}
    require_context(rl)
    with Training(RunRequest(as_simulator(env), algorithm), Options(**keywords)) as training:
        return training.run(rl)
