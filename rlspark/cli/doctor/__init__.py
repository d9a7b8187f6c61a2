"""`rlspark doctor`."""

import argparse
import os
import shlex
from contextlib import closing
from typing import Any

from rlspark.cli import shared
from rlspark.errors import InputError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "doctor",
        help="check that this machine and a cluster can run rlspark",
        description="Checks Java, the packages here and on the executors, and the pipeline, and says how to fix each "
        "failure. The exit status is 1 if a check fails.",
    )
    add = parser.add_argument
    add("--master", metavar="URL", help="Spark master, or sc://HOST:PORT (default: every local core)")
    add("--pipeline", metavar="P", help="direct (default), direct://HOST:PORT, kafka or kafka://SERVERS")
    add("--conf", action="append", default=[], metavar="KEY=VALUE", help="a Spark setting; repeatable")
    add("--import", action="append", default=[], dest="modules", metavar="MODULE", help="also check it; repeatable")
    add("--timeout", type=shared.count, default=120, metavar="T", help="seconds for each step (default: 120)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rlspark.cli.doctor.checks import examine
    from rlspark.cli.doctor.findings import Level

    for module in arguments.modules:
        if not all(part.isidentifier() for part in module.split(".")):
            raise InputError(f"--import takes the name of a module, such as mujoco, not {module!r}.")
    if arguments.conf and (arguments.master or "").startswith("sc://"):
        raise InputError("--conf cannot change a Spark Connect server's settings. Give them when the server starts.")
    _pass_to_spark(shared.assignments("--conf", arguments.conf, str))
    failures = 0
    with closing(examine(arguments.master, arguments.pipeline, arguments.modules, arguments.timeout)) as findings:
        for finding in findings:
            print(finding, flush=True)
            failures += finding.level is Level.FAIL
    print(f"{failures} check(s) failed." if failures else "rlspark can run here.")
    return 1 if failures else 0


def _pass_to_spark(settings: dict[str, str]) -> None:
    for key in settings:
        if not key.startswith("spark."):
            raise InputError(f"--conf takes Spark's settings, which start with 'spark.', not {key!r}.")
    if settings:
        flags = shlex.join(word for key, value in settings.items() for word in ("--conf", f"{key}={value}"))
        given = os.environ.get("PYSPARK_SUBMIT_ARGS", "").removesuffix("pyspark-shell")
        os.environ["PYSPARK_SUBMIT_ARGS"] = f"{given} {flags} pyspark-shell"
    if "spark.pyspark.python" in settings:  # Spark itself reads it only where spark-submit starts the program
        os.environ["PYSPARK_PYTHON"] = settings["spark.pyspark.python"]
