"""`rlspark play`."""

import argparse
import logging
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from rlspark.cli import results, shared
from rlspark.errors import InputError

if TYPE_CHECKING:
    from rlspark.envs.simulator import Simulator

log = logging.getLogger(__name__)


def add_parser(subparsers: shared.Subparsers) -> None:
    parser = subparsers.add_parser(
        "play",
        help="watch, steer and push a policy in a browser",
        description="Serves a page on which the policy plays in the real simulator, until Ctrl-C. It follows a run "
        "that is still training. With a robot's file as RUN, it shows the start pose and the collision shapes.",
    )
    results.add_playing_flags(parser)
    parser.add_argument("--port", type=int, metavar="N", help="default: the first free one from 8080 on")
    parser.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="to listen on (default: 127.0.0.1)")
    shared.add_py_files_flag(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Prints the page's address. Ctrl-C is its usual end, so that exits with 0."""
    with shared.running_user_code():
        from rlspark.runs.viewer.play import Choices, is_robot, serve

        if is_robot(arguments.folder) and (arguments.env or arguments.env_arg):
            raise InputError(f"{arguments.folder} is a robot, which has no environment. Leave out --env and --env-arg.")
        choices = Choices(**{name: getattr(arguments, name) for name in Choices._fields})
        viewer = serve(arguments.folder, partial(_environment, arguments), choices)
    with viewer, suppress(KeyboardInterrupt):
        print(viewer.url, flush=True)
        log.info("Open that address in a browser. Ctrl-C ends the viewer.")
        with shared.prints_on_stderr():
            viewer.wait()
    return 0


def _environment(arguments: argparse.Namespace) -> "Simulator":
    from rlspark.runs.viewer.policies import wait_for_manifest

    shared.py_files(arguments)
    overrides = shared.assignments("--env-arg", arguments.env_arg)
    if not arguments.folder.endswith(".npz"):
        wait_for_manifest(arguments.folder)
    with shared.arguments_on_trial(overrides):
        env = results.read_environment(arguments, overrides)
        if overrides:
            env.check()
    return env
