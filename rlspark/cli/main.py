"""The entry point: picks the command, keeps stdout for results, and turns errors into exit statuses."""

import argparse
import logging
import os
import signal
import sys
import traceback
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from rlspark.cli import doctor, kafka, play, results, robot, shared, sweep, train
from rlspark.errors import InputError, RLSparkError, unknown_name
from rlspark.runs.signals import Terminated
from rlspark.storage.secrets import without_credentials
from rlspark.version import VERSION

# The commands of other packages, each with its summary and what fills its parser. They load only when they are called.
_LAZY_COMMANDS = {"deeprm": ("learn to schedule a cluster's jobs", "rlspark.deeprm.cli:add_commands")}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 on success, 2 for a wrong call or bad input, 1 for a failed run, 130 on Ctrl-C."""
    try:
        with _logs_on_stderr(), _sigterm_as_exit():
            arguments = _parse(sys.argv[1:] if argv is None else list(argv))
            with shared.spark_first_on_yarn():
                status: int = arguments.run(arguments)
            sys.stdout.flush()
            return status
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            return _fail(stop.code, 1)
        return stop.code or 0
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails again
        return 1
    except InputError as error:
        return _fail(error, 2)
    except (RLSparkError, OSError) as error:
        return _fail("\n".join([str(error), *getattr(error, "__notes__", ())]), 1)
    except Exception:
        # Most often from the user's own environment, where the line matters.
        sys.stderr.write(without_credentials(traceback.format_exc()))
        return 1


def build_parser(loaded: Container[str] = _LAZY_COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rlspark", description="Reinforcement learning for robots on Spark.")
    parser.add_argument("--version", action="version", version=f"rlspark {VERSION}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (train, sweep, results, play, robot, kafka, doctor):
        module.add_parser(subparsers)
    for name, (summary, add_commands) in _LAZY_COMMANDS.items():
        command = subparsers.add_parser(name, help=summary)
        if name in loaded:
            resolve_name(add_commands)(command)
    parser.set_defaults(commands=subparsers.choices)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    parser = build_parser(loaded=words[:1])
    commands = parser.get_default("commands")
    first = words[0] if words else "-"
    if not first.startswith("-") and first not in commands:
        raise unknown_name("command", first, commands)
    if not words:
        parser.print_help(sys.stderr)
        raise SystemExit(2)
    arguments, extra = parser.parse_known_args(words)
    if extra and extra[0].startswith("--") and first in commands:
        raise unknown_name("option", extra[0].partition("=")[0], _options_of(commands[first]))
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return arguments


def _options_of(parser: Any) -> Iterator[str]:
    for action in parser._actions:
        yield from (option for option in action.option_strings if option.startswith("--"))
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from _options_of(command)


@contextmanager
def _logs_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("rlspark"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    """So that `with` blocks stop Spark and unlock the run folder."""

    def leave(*_: object) -> None:
        raise Terminated

    previous = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _fail(message: object, status: int) -> int:
    print(without_credentials(f"rlspark: {message}"), file=sys.stderr)
    return status
