"""`rlspark eval`."""

import argparse
import json
from contextlib import nullcontext
from typing import Any

from rlspark.cli import shared
from rlspark.core.errors import InputError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "eval",
        help="score a trained policy",
        description="Plays episodes on the stock environment: in this process, or on Spark if a Spark flag is given.",
    )
    add_playing_flags(parser)
    parser.add_argument("--episodes", type=shared.count, default=20, metavar="N", help="default: 20")
    parser.add_argument("--max-steps", type=shared.count, metavar="N", help="cut each episode (default: 100,000)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    shared.add_context_flags(parser)
    parser.set_defaults(run=run)


def add_playing_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that choose a policy and the environment to play it in."""
    add_policy_flags(parser)
    parser.add_argument("--seed", type=shared.whole, default=0, metavar="S", help="of the first episode (default: 0)")
    parser.add_argument("--env", metavar="ENV", help="another environment than the run's own")
    shared.add_env_arg_flag(parser)


def add_policy_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a run folder, its URL, or a policy file")
    parser.add_argument("--best", action="store_true", help="the best policy of --eval-every, in place of the latest")


def run_folder(arguments: argparse.Namespace) -> str:
    folder: str = arguments.folder
    return (folder.rpartition("/")[0] or ".") if folder.endswith(".npz") else folder


def read_policy(arguments: argparse.Namespace) -> Any:
    from rlspark.policy.files import load_policy
    from rlspark.runs.folder import BEST_POLICY, RunFolder
    from rlspark.runs.storage import inside

    if arguments.folder.endswith(".npz") and not arguments.best:
        return load_policy(arguments.folder)
    folder = RunFolder(run_folder(arguments))
    with folder.reachable():
        if folder.read_manifest() and arguments.best and folder.store.read(BEST_POLICY) is None:
            raise InputError(f"{folder.name} has no {BEST_POLICY}. Train with --eval-every to keep one.")
    return load_policy(inside(run_folder(arguments), BEST_POLICY) if arguments.best else arguments.folder)


def read_environment(arguments: argparse.Namespace) -> Any:
    from rlspark.envs.simulator import Simulator
    from rlspark.runs.folder import MANIFEST, RunFolder
    from rlspark.runs.manifest import rebuild_environment

    overrides = shared.assignments("--env-arg", arguments.env_arg)
    if arguments.env is not None:
        return Simulator(arguments.env, **overrides)
    folder = RunFolder(run_folder(arguments))
    with folder.reachable():
        manifest = folder.read_manifest()
    if manifest is None:
        raise InputError(f"{folder.name} has no {MANIFEST} that names the environment. Name it with --env.")
    return rebuild_environment(manifest, overrides)


def run(arguments: argparse.Namespace) -> int:
    with shared.prints_on_stderr():
        from rlspark.core.inline import InlineContext
        from rlspark.runs.evaluation import MAX_STEPS, evaluate
        from rlspark.runs.run import as_policy

        shared.py_files(arguments)
        policy, env = read_policy(arguments), read_environment(arguments)
        as_policy(policy, env)
        on_spark = shared.context_flags_given(arguments)
        with shared.open_context(arguments) if on_spark else nullcontext(InlineContext()) as rl:
            max_steps = arguments.max_steps or MAX_STEPS
            result = evaluate(rl, env, policy, episodes=arguments.episodes, seed=arguments.seed, max_steps=max_steps)
    summary = {name: getattr(result, name) for name in ("mean_return", "std_return", "mean_distance", "mean_length")}
    print(json.dumps({**summary, "episodes": len(result)}) if arguments.json else result)
    return 0
