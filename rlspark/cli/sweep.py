"""`rlspark sweep`."""

import argparse
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from rlspark.cli import shared, train


def add_parser(subparsers: shared.Subparsers) -> None:
    parser = subparsers.add_parser(
        "sweep",
        help="train several settings and seeds",
        description="Trains every combination of the varied values with every seed, into folders within --out.",
        allow_abbrev=False,  # or --seed 5 would pass for --seeds 5
    )
    train.add_training_flags(parser, without=("seed",))
    add = parser.add_argument
    add("--vary", action="append", default=[], metavar="KEY=A,B", help="values of an algorithm's setting; repeatable")
    add("--vary-env", action="append", default=[], metavar="KEY=A,B", help="values of an environment's argument")
    add("--seeds", type=_seeds, metavar="N|A,B", help="how many, or a list (default: 3)")
    add("--concurrency", type=shared.count, metavar="N", help="runs that train at once (default: 4)")
    parser.set_defaults(run=run, flags=parser._actions)


def run(arguments: argparse.Namespace) -> int:
    with shared.running_user_code():
        request, options, tables = train.read_request(arguments)
        if "out" not in options:
            options["out"] = train.default_folder(arguments, "sweep")
        settings = tables["vary"] | shared.assignments("--vary", arguments.vary, partial(_values, shared.parse_setting))
        env_args = tables["vary_env"] | shared.assignments(
            "--vary-env", arguments.vary_env, partial(_values, shared.parse_value)
        )

        from rlspark.runs.experiments.sweeps import DEFAULT_CONCURRENCY, SweepPlan

        concurrency = arguments.concurrency or DEFAULT_CONCURRENCY
        with shared.arguments_on_trial({**request.env_args, **env_args}):
            plan = SweepPlan(request, settings or None, env_args or None, arguments.seeds, concurrency, options)
        with nullcontext() if plan.complete else shared.open_context(arguments) as rl:
            result = plan.run(rl)
    print(result)
    return 1 if result.failures else 0


def _seeds(text: str) -> int | list[int]:
    return [shared.whole(seed) for seed in text.split(",") if seed] if "," in text else shared.count(text)


def _values(parse: Callable[[str], object], text: str) -> list[object]:
    """The values between the commas that stand outside brackets."""
    return [parse(item.strip()) for item in re.findall(r"(?:\[[^\]]*\]|\([^)]*\)|[^,])+", text)]
