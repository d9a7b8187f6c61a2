"""`rlspark train`."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from rlspark.cli import shared
from rlspark.cli.config import apply_config
from rlspark.errors import InputError

if TYPE_CHECKING:
    from rlspark.runs.spec import RunRequest

_OPTIONS = (
    *("steps", "seed", "out", "resume", "init_from", "target_return", "max_seconds"),
    *("eval_every", "eval_episodes", "checkpoint_seconds", "tensorboard", "mlflow", "buffer_from", "engine", "isolate"),
    "simulator",
    *("log_info", "best_by", "keep_every", "init_critic", "on_env_error", "max_env_errors", "step_timeout"),
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("train", help="train a policy", description="Trains a policy into a run folder.")
    add_training_flags(parser)
    parser.add_argument("--seed", type=shared.whole, metavar="S", help="one seed gives one result (default: 0)")
    parser.set_defaults(run=run, flags=parser._actions)


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that `train` and `sweep` share. Each defaults to None, so that a config file can fill it."""
    add = parser.add_argument
    add(
        "env",
        nargs="?",
        metavar="ENV",
        help="a Gymnasium id such as Walker2DBulletEnv-v0, module:Id or file.py:factory",
    )
    add("--algo", metavar="NAME", help="ppo (default), sac, es, ars or averaging")
    add("--preset", metavar="NAME", help="default, or fast: the least wall time on a compiled robot")
    add(
        "--steps",
        type=shared.count,
        metavar="N",
        help="environment steps in total (default: the resumed run's, the preset's, or 1,000,000)",
    )
    add("--out", metavar="DIR", help="a folder, or a URL such as s3://bucket/run (default: under runs/)")
    add("--resume", action="store_true", default=None, help="continue what is in --out, or start if there is nothing")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the algorithm; repeatable")
    shared.add_env_arg_flag(parser)
    add("--config", metavar="FILE.toml", help="reads these flags from a file")
    add("--init-from", metavar="RUN", help="start from the weights of a run folder or policy file")
    add("--init-critic", action="store_true", default=None, help="keep that run's critic and optimiser too")
    add("--target-return", type=float, metavar="R", help="stop at this mean return")
    add("--max-seconds", type=float, metavar="T", help="stop after training for this long")
    add("--eval-every", type=shared.count, metavar="N", help="evaluate every N steps and keep the best policy")
    add("--eval-episodes", type=shared.count, metavar="N", help="episodes in each evaluation (default: 10)")
    add("--eval-env", metavar="ENV", help="evaluate in another environment")
    add("--eval-env-arg", action="append", default=[], metavar="KEY=VALUE", help="or with another argument; repeatable")
    add("--best-by", metavar="COLUMN", help="what makes a policy the best (default: eval_return)")
    add("--keep-every", type=shared.count, metavar="N", help="keep a copy of the policy every N steps")
    shared.add_log_info_flag(parser)
    add("--checkpoint-seconds", type=float, metavar="T", help="time between checkpoints (default: 2 to 60 s, by cost)")
    add("--tensorboard", nargs="?", const=True, metavar="DIR", help="write TensorBoard logs, by default inside --out")
    add("--mlflow", nargs="?", const=True, metavar="EXPERIMENT", help="log to the server of MLFLOW_TRACKING_URI")
    add("--buffer-from", metavar="DIR", help="with sac: Parquet files of steps that the replay buffer starts with")
    add("--engine", metavar="NAME", help="auto (default), compiled or stock")
    shared.add_simulator_flag(parser)
    add("--isolate", action=argparse.BooleanOptionalAction, help="a process for each world (default: where needed)")
    add("--on-env-error", metavar="WHAT", help="raise (default), or reset: drop a step that fails, and go on")
    add("--max-env-errors", type=shared.whole, metavar="N", help="the most errors that reset survives (default: 100)")
    add("--step-timeout", type=float, metavar="T", help="seconds after which a step counts as failed")
    shared.add_context_flags(parser)


def read_request(arguments: argparse.Namespace) -> tuple["RunRequest", dict[str, Any], dict[str, dict[str, Any]]]:
    """What to train, the options for `train` and the config file's tables."""
    tables = apply_config(arguments, arguments.flags)
    if arguments.env is None and not (arguments.resume and arguments.out):
        raise InputError("Name an environment, as in: rlspark train Walker2DBulletEnv-v0")
    settings = tables["set"] | shared.assignments("--set", arguments.set)
    settings |= {} if arguments.preset is None else {"preset_name": arguments.preset}
    env_args = tables["env_arg"] | shared.assignments("--env-arg", arguments.env_arg)
    shared.py_files(arguments)

    from rlspark.envs.simulator import Simulator
    from rlspark.runs.spec import RunRequest

    env = None if arguments.env is None else Simulator(arguments.env)
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name, None)) is not None}
    eval_args = tables["eval_env_arg"] | shared.assignments("--eval-env-arg", arguments.eval_env_arg)
    if arguments.eval_env is not None:
        options["eval_env"] = Simulator(arguments.eval_env, **eval_args)
    elif eval_args:
        if env is None:
            raise InputError("--eval-env-arg changes the environment that is named. Name one, or give --eval-env.")
        options["eval_env"] = env.with_kwargs(**env_args | eval_args)
    return RunRequest(env, arguments.algo, settings, env_args), options, tables


def default_folder(arguments: argparse.Namespace, suffix: str) -> str:
    """The same for the same command, so that --resume finds it."""
    env = re.sub(r"[^\w.-]+", "-", arguments.env.rpartition("/")[2].replace(".py:", "-"))
    return f"runs/{env}-{(arguments.algo or 'ppo').lower()}-{suffix}"


def run(arguments: argparse.Namespace) -> int:
    with shared.running_user_code():
        request, options, _ = read_request(arguments)
        if "out" not in options:
            options["out"] = default_folder(arguments, f"seed{options.get('seed', 0)}")

        from rlspark.runs.options import Options
        from rlspark.runs.training import Training

        with shared.arguments_on_trial(request.env_args):
            training = Training(request, Options(**options))
        with training:
            if training.complete:
                result = training.run(None)
            else:
                with shared.open_context(arguments, meanwhile=training.warm_up) as rl:
                    result = training.run(rl)
    print(f"{result}. Saved in {result.out}")
    return 0
