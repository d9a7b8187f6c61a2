import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import psutil
import pytest

from rlspark.errors import InputError, PipelineError
from rlspark.runtime.pipeline.kafka.broker import LocalBroker
from rlspark.runtime.pipeline.kafka.driver_end import KafkaDriverEnd
from rlspark.runtime.pipeline.kafka.settings import Kafka
from tests.runtime.pipeline.ends import SECRET, eventually, join

pytestmark = pytest.mark.usefixtures("kafka_jars")

STARTS_ON_A_THREAD = """
import signal, time
from concurrent.futures import ThreadPoolExecutor
from rlspark.runtime.pipeline.kafka.broker import LocalBroker
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with ThreadPoolExecutor() as pool:
    broker = pool.submit(LocalBroker).result()
print(broker.servers, flush=True)
time.sleep(600)
"""


@contextmanager
def owner_of_a_broker(folder, *arguments):
    """Gives the process and its broker's address. Afterwards, no process and no file of that broker may remain."""
    environment = os.environ | {"TMPDIR": str(folder)}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, process_group=0) as owner:
        try:
            address = owner.stdout.readline().strip()
            children = psutil.Process(owner.pid).children(recursive=True)
            assert "java" in [child.name() for child in children]
            assert list(folder.iterdir())
            yield owner, address
        finally:
            owner.kill()
    eventually(lambda: all(map(has_ended, children)))
    assert not list(folder.iterdir())


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_serves(address):
    with closing(KafkaDriverEnd(Kafka(address), SECRET)) as driver:
        join(driver, "a").close()


@pytest.mark.slow
def test_the_broker_outlives_its_thread_and_ctrl_c_but_not_its_process(tmp_path):
    with owner_of_a_broker(tmp_path, "-c", STARTS_ON_A_THREAD) as (owner, address):
        os.killpg(owner.pid, signal.SIGINT)
        assert owner.stdout.readline() == "interrupted\n"
        assert_serves(address)


def test_the_command_prints_its_address_and_stops_on_sigterm(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command = ("-m", "rlspark", "kafka", "--port", str(port), "--advertised-host", "localhost")
    with owner_of_a_broker(tmp_path, *command) as (owner, address):
        assert address == f"kafka://localhost:{port}"
        assert_serves(address)
        owner.terminate()
        assert owner.wait() == 0
        assert owner.stdout.read() == ""


def test_it_listens_on_loopback_only(broker):
    (java,) = psutil.Process(broker.process_group).children()
    hosts = {link.laddr.ip.removeprefix("::ffff:") for link in java.net_connections() if link.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}


def test_a_port_that_is_taken_or_impossible_is_refused(broker):
    for port in (int(broker.servers.rpartition(":")[2]), 70000, -1):
        with pytest.raises(InputError, match=f"cannot listen on 127.0.0.1:{port}"):
            LocalBroker(port=port)


@pytest.mark.parametrize("name", ["0.0.0.0", "kafka:9092", "a b", "a\nnode.id=2"])
def test_an_advertised_host_that_no_client_could_use_is_refused(name):
    with pytest.raises(InputError, match="advertise"):
        LocalBroker(advertised_host=name)


def test_a_broker_that_cannot_start_says_why_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(PipelineError, match=r"(?s)ended as it started.*num.io.threads"):
        LocalBroker(properties={"num.io.threads": "many"})
    assert not list(tmp_path.iterdir())
