"""A real Apache Kafka broker in KRaft mode, as a child of this process."""

import base64
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from rlspark.errors import InputError, PipelineError
from rlspark.jvm.java import check_java_version, find_java
from rlspark.runtime.pipeline.kafka import watchdog
from rlspark.runtime.pipeline.kafka.jars import broker_classpath
from rlspark.runtime.pipeline.transport import join_address

START_SECONDS = 120
_LOOPBACK = "127.0.0.1"
_EVERY_ADDRESS = ("", "0.0.0.0", "::")
_HOST = re.compile(r"[\w.-]+|([0-9a-f.]*:){2,}[0-9a-f.]*", re.ASCII | re.IGNORECASE)
_READY = "Kafka Server started"

_JAVA_OPTIONS = (
    *("-XX:+IgnoreUnrecognizedVMOptions", "-Xms128m", "-Xmx1g", "-XX:+ExitOnOutOfMemoryError"),
    # The broker shares its cores with the training: the quick compiler alone, and a collector with no threads.
    *("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"),
    # By default, requests are interpreted for the first 500 rounds or so, at several times the cost.
    "-XX:CompileThresholdScaling=0.1",
    # Verifying Kafka's own classes is a quarter of the start.
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
    *("-Djava.awt.headless=true", "-Dlog4j2.disableJmx=true"),
)

_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "INTERNAL",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "num.network.threads": "2",
    "num.io.threads": "2",
    "background.threads": "2",
    # Left to the kernel, buffers grow to fit a whole chunk.
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
    "log.cleaner.dedupe.buffer.size": str(2 * 2**20),
    "log.retention.check.interval.ms": "30000",
    "log.segment.delete.delay.ms": "1000",
    # An idle controller otherwise writes and syncs a record twice a second.
    "metadata.max.idle.interval.ms": "0",
    # A restarted broker may not register until the session of its previous process has expired.
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
}

_LOGGING = """
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.ready.name=kafka.server.KafkaRaftServer
logger.ready.level=INFO
"""


class LocalBroker:
    """Starts a broker and waits for it. The broker and its data end with `close`, or with this process.

    Args:
        port: The clients' port. By default a free one.
        host: The address to listen on.
        advertised_host: The name by which clients reach the broker. By default `host`, or this machine's name where
            `host` stands for every address.
        protocol: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, for the listener that is named CLIENTS.
        properties: Broker settings that add to or replace the built-in ones.
        cluster_id: Equal for the members of one cluster. By default a new one.

    Attributes:
        servers: The broker's `host:port`.
    """

    def __init__(
        self,
        *,
        port: int | None = None,
        host: str = _LOOPBACK,
        advertised_host: str | None = None,
        protocol: str = "PLAINTEXT",
        properties: Mapping[str, str] | None = None,
        cluster_id: str | None = None,
    ) -> None:
        port, controller_port, internal_port = _free_ports(host, port)
        advertised_host = advertised_host or (socket.gethostname() if host in _EVERY_ADDRESS else host)
        if advertised_host in _EVERY_ADDRESS or not _HOST.fullmatch(advertised_host):
            raise InputError(
                f"A Kafka broker cannot advertise {advertised_host!r}. "
                "Give the name or address by which clients reach this machine, without a port."
            )
        self._java = [find_java(), *_JAVA_OPTIONS, "-cp", broker_classpath()]
        self.servers = join_address(advertised_host, port)
        self._folder = Path(tempfile.mkdtemp(prefix="rlspark-kafka-"))
        self._watchdogs: list[subprocess.Popen[bytes]] = []
        self._finalizer = weakref.finalize(self, _clean_up, os.getpid(), self._watchdogs, self._folder)
        internal = f"INTERNAL://{_LOOPBACK}:{internal_port}"
        controller = f"{_LOOPBACK}:{controller_port}"
        network = {
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"CLIENTS://{join_address(host, port)},{internal},CONTROLLER://{controller}",
            "advertised.listeners": f"CLIENTS://{self.servers},{internal}",
            "listener.security.protocol.map": f"CLIENTS:{protocol},INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        }
        try:
            self._write_files(_PROPERTIES | network | dict(properties or {}), cluster_id or new_cluster_id())
            self.restart()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def process_group(self) -> int:
        """The id of the process group that the running broker has to itself."""
        return self._watchdogs[-1].pid

    def is_running(self) -> bool:
        return any(process.poll() is None for process in self._watchdogs)

    def log_tail(self) -> str:
        """The broker's last warnings and errors, without stack frames."""
        lines = (self._folder / "broker.log").read_text(errors="replace").splitlines()
        return "\n".join([line for line in lines if not line.startswith("\t")][-8:])

    def kill(self) -> None:
        """Ends the broker as a crash would, and keeps its data for `restart`."""
        _kill(self._watchdogs)

    def restart(self) -> None:
        """Starts the broker again, at the same address and with its data, and waits for it."""
        self.kill()
        log = self._folder / "broker.log"
        java = [*self._java, "-Dlog4j2.configurationFile=log4j2.properties", "kafka.Kafka", "server.properties"]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", watchdog.__file__, str(os.getpid()), str(self._folder), *java],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # A Ctrl-C must leave the broker up while the driver ends the run.
                start_new_session=True,
            )
        self._watchdogs.append(process)
        deadline = time.monotonic() + START_SECONDS
        while _READY.encode() not in log.read_bytes():
            if process.poll() is not None:
                check_java_version(self._java[0])
                raise PipelineError(f"The local Kafka broker ended as it started. Its log ends:\n{self.log_tail()}")
            if time.monotonic() > deadline:
                raise PipelineError(
                    f"The local Kafka broker was not ready after {START_SECONDS} s. Its log ends:\n{self.log_tail()}"
                )
            time.sleep(0.05)

    def close(self) -> None:
        """Stops the broker and removes its data. Safe to call twice."""
        self._finalizer()

    def _write_files(self, properties: Mapping[str, str], cluster_id: str) -> None:
        (self._folder / "log4j2.properties").write_text(_LOGGING)
        (self._folder / "server.properties").write_text(_as_properties({"log.dirs": "data", **properties}))
        # This file is all that a single broker needs of `kafka-storage format`, which would cost a second JVM's start.
        (self._folder / "data").mkdir()
        identity = {"version": "1", "node.id": properties["node.id"], "cluster.id": cluster_id}
        (self._folder / "data" / "meta.properties").write_text(_as_properties(identity))


def new_cluster_id() -> str:
    # Kafka's ids do not start with a dash.
    return base64.urlsafe_b64encode(b"\0" + secrets.token_bytes(15)).decode().rstrip("=")


def _as_properties(values: Mapping[str, str]) -> str:
    return "".join(f"{name}={value}\n" for name, value in values.items())


def _free_ports(host: str, port: int | None) -> list[int]:
    """`port` or a free one on `host`, then two free ones on loopback."""
    with ExitStack() as held:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            sockets = [held.enter_context(socket.create_server((host, port or 0), family=family))]
        except (OSError, OverflowError, TypeError) as error:
            raise InputError(
                f"A Kafka broker cannot listen on {join_address(host, port or 0)} ({error}). "
                "Choose a free port, and an address of this machine."
            ) from None
        sockets += [held.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(2)]
        return [listener.getsockname()[1] for listener in sockets]


def _kill(watchdogs: list[subprocess.Popen[bytes]]) -> None:
    while watchdogs:
        process = watchdogs.pop()
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        # The broker is still there if its watchdog was killed or is stopped.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _clean_up(owner: int, watchdogs: list[subprocess.Popen[bytes]], folder: Path) -> None:
    # A forked child inherits the finalizer, and must leave its parent's broker alone.
    if os.getpid() == owner:
        _kill(watchdogs)
        shutil.rmtree(folder, ignore_errors=True)
