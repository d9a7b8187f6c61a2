"""What several commands share: the Spark flags, number and KEY=VALUE arguments, and a clean stdout."""

import argparse
import ast
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from rlspark.errors import InputError, RLSparkError
from rlspark.runs.signals import Terminated

if TYPE_CHECKING:
    from rlspark.runtime.context import RLContext

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf, "-inf": -math.inf, "nan": math.nan}


def add_context_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Spark")
    group.add_argument(
        "--master", metavar="URL", help="Spark master, or sc://HOST:PORT (default: spark-submit's, or local processes)"
    )
    group.add_argument("--workers", type=count, metavar="N", help="most workers to use (default: one per slot)")
    group.add_argument("--pipeline", metavar="P", help="direct (default), direct://HOST:PORT, kafka or kafka://SERVERS")
    add_py_files_flag(parser)


def add_py_files_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--py-files", action="append", metavar="PATH", help="code or data that the environment needs; repeatable"
    )


def context_flags_given(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, flag) is not None for flag in ("master", "workers", "pipeline"))


def py_files(arguments: argparse.Namespace) -> list[str]:
    """The paths of --py-files. They become importable here too, because the driver checks the environment first."""
    paths = [os.path.expanduser(path) for listed in arguments.py_files or () for path in listed.split(",") if path]
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"--py-files names {path}, which does not exist.")
        found = Path(os.path.abspath(path))
        is_root = found.suffix != ".py" and not (found / "__init__.py").exists()
        sys.path.extend(root for root in map(str, [found.parent, *[found] * is_root]) if root not in sys.path)
    return paths


@contextmanager
def open_context(arguments: argparse.Namespace, meanwhile: Callable[[], object] | None = None) -> Iterator["RLContext"]:
    """The context that the Spark flags describe. `meanwhile` runs in a thread while the workers start."""
    from rlspark.runtime.context import RLContext
    from rlspark.runtime.driver.processes import LocalProcesses
    from rlspark.runtime.driver.spark.session import is_spark_set_up
    from rlspark.runtime.memory import keep_freed_buffers

    keep_freed_buffers()  # only here, since a program's allocator is not a library's to set
    side_job: Future[object] = Future()

    def work() -> None:
        try:
            side_job.set_result(meanwhile and meanwhile())
        except BaseException as error:
            side_job.set_exception(error)

    files = py_files(arguments)
    if arguments.master is None and not is_spark_set_up():
        host = LocalProcesses(arguments.workers)
        workers: int | None = host.workers
    else:
        host, workers = None, arguments.workers
        # First, or the two threads' imports take turns and the JVM starts late.
        import pyspark  # noqa: F401

    # Not a daemon: Python aborts if it exits while such a thread is inside JAX's compiler.
    threading.Thread(target=work, name="rlspark-prepare").start()
    pipeline: dict[str, Any] = {} if arguments.pipeline is None else {"pipeline": arguments.pipeline}
    with RLContext(host, master=arguments.master, max_workers=workers, py_files=files, **pipeline) as rl:
        side_job.result()
        yield rl


@contextmanager
def spark_first_on_yarn() -> Iterator[None]:
    """In cluster mode, YARN fails a program that has no SparkContext after 100 s, or ends without having had one."""
    with ExitStack() as cleanup:
        if {"PYSPARK_GATEWAY_PORT", "SPARK_YARN_STAGING_DIR"} <= os.environ.keys():
            from rlspark.runtime.driver.spark.session import open_session

            cleanup.callback(open_session(None, None, None, 1).close)
        yield


@contextmanager
def prints_on_stderr() -> Iterator[None]:
    """Sends everything printed in the block to stderr, also from C code and tasks. Print results after it."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        _flush_c_streams()
        os.dup2(original, 1)
        os.close(original)


@contextmanager
def running_user_code() -> Iterator[None]:
    """Keeps an environment's code from deciding the command's stdout or its exit status."""
    try:
        with prints_on_stderr():
            yield
    except Terminated:
        raise
    except SystemExit as stop:
        raise RLSparkError(f"The environment's code called sys.exit({stop.code!r}).") from stop


def _flush_c_streams() -> None:
    import ctypes

    ctypes.CDLL(None).fflush(None)


def whole(text: str) -> int:
    """An argparse type for 0 or more, spelt as 250000, 250_000, 250,000, 2.5e5 or 250k."""
    scale = {"k": 10**3, "m": 10**6}.get(text[-1:].lower(), 1)
    digits = text[:-1] if scale > 1 else text
    if all(len(group) == 3 for group in digits.split(",")[1:]):
        digits = digits.replace(",", "")
    try:
        number = round(float(digits) * scale, 6)
    except ValueError:
        number = math.nan
    # 100.000 is a hundred thousand in much of the world.
    if not (number >= 0 and number.is_integer()) or text.endswith(".000"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number such as 0, 250000 or 250k")
    return int(number)


def count(text: str) -> int:
    """An argparse type like `whole`, for 1 or more."""
    if (number := whole(text)) == 0:
        raise argparse.ArgumentTypeError("it must be 1 or more, not 0")
    return number


def names(text: str) -> list[str]:
    """An argparse type for names with commas between them."""
    return [name.strip() for name in text.split(",") if name.strip()]


def add_env_arg_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env-arg", action="append", default=[], metavar="KEY=VALUE", help="an argument of the environment; repeatable"
    )


def add_simulator_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--simulator",
        metavar="NAME",
        help="mujoco or pybullet, for a task's robot (default: the run's, or the robot's)",
    )


def add_log_info_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--log-info",
        action="extend",
        type=names,
        metavar="KEY,...",
        help="numbers in the environment's info to report, such as 'reward/*'; repeatable",
    )


@contextmanager
def arguments_on_trial(names: Iterable[str]) -> Iterator[None]:
    """An environment that was given the arguments `names`, and fails its check in this block, got bad input."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RLSparkError) or not (listed := ", ".join(names)):
            raise
        from rlspark.envs.own_code import with_own_line

        raise InputError(
            f"The environment failed with {with_own_line(error)}. Check its arguments: {listed}."
        ) from error


def assignments(flag: str, pairs: Iterable[str], parse: Callable[[str], object] | None = None) -> dict[str, Any]:
    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes KEY=VALUE, not {pair!r}.")
        values[key.strip()] = (parse or parse_value)(text.strip())
    return values


def parse_value(text: str) -> object:
    """A Python literal, with true, false and none in any case. Anything else is text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def parse_setting(text: str) -> object:
    """As `parse_value`, and a list may hold names without quotes, as in joints,camera or [joints, camera]."""
    with suppress(SyntaxError, ValueError, MemoryError, RecursionError):
        if isinstance(tree := ast.parse(text, mode="eval").body, ast.List | ast.Tuple):
            tree.elts = [ast.Constant(item.id) if isinstance(item, ast.Name) else item for item in tree.elts]
            text = ast.unparse(tree)
    return parse_value(text)
