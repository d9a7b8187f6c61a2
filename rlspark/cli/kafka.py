"""`rlspark kafka`: runs a Kafka broker until it is told to stop."""

import argparse
import signal
import sys
import time
from typing import Any

from rlspark.errors import PipelineError

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "kafka",
        help="run a Kafka broker for --pipeline",
        description="Start an Apache Kafka broker, print its kafka:// address, and run it until Ctrl-C or SIGTERM. "
        "Its data is temporary.",
    )
    parser.add_argument("--port", type=int, help="the port to listen on (default: a free one)")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; whoever reaches it can use the broker, with no login (default: 127.0.0.1)",
    )
    parser.add_argument(
        "--advertised-host",
        metavar="NAME",
        help="the name by which the driver and the nodes reach the broker (default: --host, or this machine's name "
        "with --host 0.0.0.0)",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rlspark.runtime.pipeline.kafka.broker import LocalBroker

    # A stop signal is a normal end for a server. SystemExit leaves the `with` block, which stops the broker.
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # Leave SIGHUP ignored if nohup ignored it.
            signal.signal(number, lambda *_: sys.exit(0))
    with LocalBroker(port=arguments.port, host=arguments.host, advertised_host=arguments.advertised_host) as broker:
        print(f"kafka://{broker.servers}", flush=True)
        print("The broker is ready: pass this address as --pipeline. Ctrl-C stops it.", file=sys.stderr, flush=True)
        while broker.is_running():
            time.sleep(0.5)
        raise PipelineError(f"The Kafka broker ended by itself. Its log ends:\n{broker.log_tail()}")
