"""What a node runs, in a Spark task or as a child of the driver."""

import os
import pickle
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from types import FrameType

from rlspark.runtime.limits import MIB, Limits, address_space_advice
from rlspark.runtime.memory import keep_freed_buffers, machine_memory
from rlspark.runtime.node.controller import LocalController
from rlspark.runtime.node.pool import Pool
from rlspark.runtime.node.process import PIPELINE_HOST, ProcessConfig
from rlspark.runtime.pipeline.transport import Address

_LEAST_MEMORY_MB = 512
"""Below this, a worker that has only loaded its libraries could be parked for good."""


@dataclass(frozen=True)
class NodeConfig:
    """Everything that a node needs to join a context."""

    address: Address
    secret: bytes = field(repr=False)
    limits: Limits
    driver_silence_seconds: float
    log_level: int
    driver_path: list[str]
    """The driver's import path, where nodes run on its machine; otherwise empty."""
    driver_directory: str | None
    environment: dict[str, str]
    """Variables to set for compute processes."""
    worker_memory_mb: float | None
    """What Spark's settings give each worker. None where they leave it to the machine."""


class ExecutorEndedError(Exception):
    pass


def _on_hang_up(number: int, frame: FrameType | None) -> None:
    raise ExecutorEndedError("its executor ended")


def node_name(launch: int, attempt: int) -> str:
    return f"{launch}.{attempt}"


def parse_node_name(name: str) -> tuple[int, int]:
    """The launch, and which of Spark's attempts at its task the node is."""
    launch, attempt = map(int, name.split("."))
    return launch, attempt


def run_node(
    config: NodeConfig, bundle: bytes, name: str, workers: int, all_workers: int, gpus: tuple[str, ...]
) -> str:
    """Runs `workers` of the context's `all_workers`. Returns why it could not go on, or nothing if it was dismissed.

    `bundle` is the pickled `Bundle` of the context's `py_files`, or empty.
    """
    keep_freed_buffers()
    with ExitStack() as undo:
        # Spark's daemon sends SIGHUP as its executor dies. Telling the driver is quicker than its timeout.
        undo.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, _on_hang_up))
        roots, directory = [], config.driver_directory or os.environ.get("RLSPARK_TASK_DIRECTORY")
        if bundle:
            unpacked = undo.enter_context(tempfile.TemporaryDirectory(prefix="rlspark-files-"))
            roots = pickle.loads(bundle).unpack(unpacked)
            directory = directory or unpacked
        import_path = [os.path.abspath(entry) for entry in (*roots, *config.driver_path, *sys.path)]
        is_local = config.driver_directory is not None
        environment = config.environment | {PIPELINE_HOST: "127.0.0.1" if is_local else config.address.host}
        process_config = ProcessConfig(list(dict.fromkeys(import_path)), directory, config.log_level, environment, gpus)
        memory_mb = max(_LEAST_MEMORY_MB, config.worker_memory_mb or _share_of_machine_mb(all_workers))
        try:
            controller = LocalController(
                name, config.secret, partial(Pool, workers, process_config, config.limits, memory_mb)
            )
            controller.serve(config.address, config.driver_silence_seconds)
        except ExecutorEndedError:
            raise SystemExit(1) from None
        except Exception as error:
            return f"{str(error) or repr(error)} {address_space_advice()}".strip()
    return ""


def main() -> None:
    """As a child of the driver, which sends a pickled call of `run_node` and then holds the pipe open."""

    def hang_up_with_the_driver() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGHUP)

    node = pickle.load(sys.stdin.buffer)
    threading.Thread(target=hang_up_with_the_driver, daemon=True).start()
    sys.exit(node() or 0)


def _share_of_machine_mb(all_workers: int) -> float:
    return machine_memory() / MIB / min(all_workers, os.cpu_count() or 1)
