"""Reads the `pipeline=` argument, and opens that transport."""

import os
import re
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Annotated, NamedTuple

from msgspec import Meta

from rlspark.errors import InputError, unknown_name
from rlspark.runtime.pipeline.kafka.settings import LOOPBACK_ADVICE, Kafka
from rlspark.runtime.pipeline.transport import DriverEnd
from rlspark.settings import checked
from rlspark.storage.secrets import without_credentials

_DIRECT = re.compile(r"direct://([\w.-]+|\[[0-9a-f:.]+(?:%[\w.-]+)?\])(?::(\d+))?/?", re.IGNORECASE)
_EVERY_ADDRESS = ("0.0.0.0", "::")
_DRIVER_SILENCE_SECONDS = 120.0
_FORMS = ("direct", "direct://host:port", "direct://[ipv6]:port", "kafka", "kafka://host:port")


class Direct(NamedTuple):
    host: str | None = None
    port: int | None = None


class OwnBroker(NamedTuple):
    pass


Choice = Direct | Kafka | OwnBroker


def parse_pipeline(pipeline: object) -> Choice:
    if isinstance(pipeline, Kafka):
        return pipeline
    if not isinstance(pipeline, str):
        raise InputError(f"pipeline must be one of {', '.join(_FORMS)}, or rlspark.Kafka(...), not {pipeline!r}.")
    if "@" in pipeline:
        raise InputError("A pipeline's address takes no credentials. Pass them with rlspark.Kafka(servers, ...).")
    if pipeline.lower() in ("direct", "kafka"):
        return Direct() if pipeline.lower() == "direct" else OwnBroker()
    if pipeline.lower().startswith("kafka://"):
        return Kafka(pipeline.partition("://")[2])
    direct = _DIRECT.fullmatch(pipeline)
    if direct is None:
        raise unknown_name("pipeline", without_credentials(pipeline), _FORMS)
    port = checked(f"The port in {pipeline!r}", int(direct[2] or 0), Annotated[int, Meta(le=65535)])
    return Direct(direct[1].strip("[]"), port or None)


def driver_silence_seconds(choice: Choice) -> float:
    """How long a node waits for a message from the driver before it frees its slot: longer than any outage allowed."""
    outage: float = choice.config()["delivery_timeout_ms"] / 1000 if isinstance(choice, Kafka) else 0
    return max(_DRIVER_SILENCE_SECONDS, 2 * outage)


def begin_opening(
    choice: Choice, master: str | None, secret: bytes, cleanup: ExitStack
) -> Callable[[str, Mapping[str, str]], DriverEnd]:
    """Starts what can start before Spark has. The function returned finishes, given Spark's master and settings.

    A broker of our own starts beside Spark. A user's broker is tried first, so that a wrong address fails early.
    """
    check_reach(choice, master or "", {})
    if isinstance(choice, Direct):
        return partial(_open_direct, choice)

    from rlspark.runtime.pipeline.kafka.broker import LocalBroker
    from rlspark.runtime.pipeline.kafka.driver_end import KafkaDriverEnd

    def connect(settings: Kafka) -> DriverEnd:
        end = KafkaDriverEnd(settings, secret)
        kafka_cleanup.callback(end.close)
        return end

    kafka_cleanup = cleanup.enter_context(ExitStack())
    if isinstance(choice, Kafka):
        end = connect(choice)
        return lambda master, settings: end
    starter = cleanup.enter_context(ThreadPoolExecutor(1, "rlspark-broker"))
    opening = starter.submit(lambda: connect(Kafka(kafka_cleanup.enter_context(LocalBroker()).servers)))

    def finish(master: str, settings: Mapping[str, str]) -> DriverEnd:
        check_reach(choice, master, settings)  # a borrowed context, or spark-submit, names its master only now
        return opening.result()

    return finish


def check_reach(choice: Choice, master: str, settings: Mapping[str, str]) -> None:
    """Refuses a pipeline that the executors could not find."""
    # A Spark Connect server has a master of its own, and may stand behind a tunnel to this machine.
    masters = [master.partition("/;")[0], *([settings.get("spark.master", "")] if master.startswith("sc://") else [])]
    if isinstance(choice, OwnBroker) and (remote := next(filter(_is_remote, masters), None)):
        raise InputError(f'pipeline="kafka" cannot serve the remote master {remote}. {LOOPBACK_ADVICE}')
    lacks_address = isinstance(choice, Direct) and choice.host in (None, *_EVERY_ADDRESS) and master.startswith("sc://")
    if lacks_address and any(map(_is_remote, masters)):
        raise InputError(
            f"Executors behind {masters[0]} do not know this machine's address. Give the pipeline "
            "kafka://SERVERS, with brokers that both sides reach, or direct://HOST:PORT, with an address of this "
            "machine that executors reach."
        )


def _is_remote(master: str) -> bool:
    scheme, _, servers = master.partition("://")
    hosts = [re.sub(r"(:\d+)?/?$", "", server).strip("[]") for server in servers.split(",")]
    return scheme in ("yarn", "k8s") or (scheme in ("spark", "sc") and not any(map(_is_this_machine, hosts)))


def _is_this_machine(host: str) -> bool:
    """Only this machine's own addresses can be bound."""
    with suppress(OSError, UnicodeError), socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as unused:
        unused.bind((host, 0))
        return True
    return False


def _open_direct(choice: Direct, master: str, settings: Mapping[str, str]) -> DriverEnd:
    from rlspark.runtime.pipeline.direct import DirectDriverEnd

    check_reach(choice, master, settings)
    is_local = settings.get("spark.master", "").startswith("local")
    # Spark writes an IPv6 address in brackets.
    driver_host = "127.0.0.1" if is_local else settings.get("spark.driver.host", "127.0.0.1").strip("[]")
    if choice.host in _EVERY_ADDRESS:
        return DirectDriverEnd(driver_host, choice.port, bind="::" if ":" in driver_host else choice.host)
    if choice.host or is_local:
        return DirectDriverEnd(choice.host or driver_host, choice.port)
    if pod := os.environ.get("SPARK_DRIVER_BIND_ADDRESS"):  # on Kubernetes, the driver's service has only Spark's ports
        return DirectDriverEnd(pod.strip("[]"))
    return DirectDriverEnd(driver_host, bind=settings.get("spark.driver.bindAddress", "").strip("[]"))
