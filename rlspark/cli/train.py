"""`rlspark train`."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from rlspark.cli import shared
from rlspark.cli.config import apply_config
from rlspark.cli.options import add_option_flags, given_options
from rlspark.errors import InputError
from rlspark.learn.registry import ALGORITHMS
from rlspark.runs.options import Options

if TYPE_CHECKING:
    from rlspark.runs.spec import RunRequest


def add_parser(subparsers: shared.Subparsers) -> None:
    parser = subparsers.add_parser("train", help="train a policy", description="Trains a policy into a run folder.")
    add_training_flags(parser)
    parser.set_defaults(run=run, flags=parser._actions)


def add_training_flags(parser: argparse.ArgumentParser, without: tuple[str, ...] = ()) -> None:
    """The flags that `train` and `sweep` share. Each defaults to None, so that a config file can fill it."""
    add = parser.add_argument
    add(
        "env",
        nargs="?",
        metavar="ENV",
        help="a Gymnasium id such as Walker2DBulletEnv-v0, module:Id or file.py:factory",
    )
    add("--algo", metavar="NAME", help=f"one of {', '.join(ALGORITHMS)} (default: ppo)")
    add("--preset", metavar="NAME", help="default, or fast: the least wall time on a compiled robot")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the algorithm; repeatable")
    shared.add_env_arg_flag(parser)
    add("--eval-env-arg", action="append", default=[], metavar="KEY=VALUE", help="the same for evaluations alone")
    add("--config", metavar="FILE.toml", help="reads these flags from a file")
    add_option_flags(parser, without)
    shared.add_context_flags(parser)


def read_request(arguments: argparse.Namespace) -> tuple["RunRequest", dict[str, Any], dict[str, dict[str, Any]]]:
    """What to train, the options for `train` and the config file's tables."""
    tables = apply_config(arguments, arguments.flags)
    if arguments.env is None and not (arguments.resume and arguments.out):
        raise InputError("Name an environment, as in: rlspark train Walker2DBulletEnv-v0")
    settings = tables["set"] | shared.assignments("--set", arguments.set, shared.parse_setting)
    settings |= {} if arguments.preset is None else {"preset_name": arguments.preset}
    env_args = tables["env_arg"] | shared.assignments("--env-arg", arguments.env_arg)
    shared.py_files(arguments)

    from rlspark.envs.simulator import Simulator
    from rlspark.runs.spec import RunRequest

    env = None if arguments.env is None else Simulator(arguments.env)
    options = given_options(arguments)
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
