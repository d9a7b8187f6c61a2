"""A standalone Spark cluster whose workers each have a network namespace, and a cable that can be pulled."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyspark

HUB = "10.77.0.1"
_MASTER_PORT = 7077
MASTER = f"spark://{HUB}:{_MASTER_PORT}"
_SPARK_HOME = Path(pyspark.__file__).parent
_ISOLATED = "RLSPARK_CHAOS_ISOLATED"
# A private network, and a private process table so that nothing outlives the experiment.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def isolate() -> None:
    """Starts this program again inside namespaces of its own, unless it is there already."""
    if _ISOLATED in os.environ:
        return
    if subprocess.run(
        f"{' '.join(_UNSHARE)} ip link set lo up", shell=True, capture_output=True, check=False
    ).returncode:
        sys.exit("This experiment needs Linux with user namespaces, and the util-linux and iproute2 packages.")
    os.execvpe("unshare", [*_UNSHARE, *sys.orig_argv], {**os.environ, _ISOLATED: "1"})


@dataclass(frozen=True)
class Machine:
    cable: str
    pid: int
    address: str

    def plug(self, connected: bool) -> None:
        _ip(f"link set {self.cable} {'master hub' if connected else 'nomaster'}")

    def hosts(self, pid: int) -> bool:
        return os.path.samefile(f"/proc/{pid}/ns/net", f"/proc/{self.pid}/ns/net")

    def processes(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(OSError):  # it has just ended
                found += [process] if self.hosts(process.pid) else []
        return found

    def route(self, other: "Machine", connected: bool) -> None:
        """Cuts or mends the way to one other machine."""
        self.ip(f"route {'del' if connected else 'add'} blackhole {other.address}")

    def ip(self, command: str) -> None:
        subprocess.run([*self.inside, "ip", *command.split()], check=True)

    @property
    def inside(self) -> list[str]:
        return ["nsenter", "--net", "--target", str(self.pid)]


def start_cluster(size: int, folder: Path, delay: float = 0) -> list[Machine]:
    """`delay` is the least time that a frame takes from one machine to another, in seconds."""
    for command in ("link set lo up", "link add hub type bridge", f"addr add {HUB}/24 dev hub", "link set hub up"):
        _ip(command)
    # A bridge takes its address from its ports unless it has one, and would change it when a cable is pulled.
    _ip("link set hub address 02:00:00:00:00:01")
    os.environ.update(SPARK_HOME=str(_SPARK_HOME), SPARK_LOCAL_IP=HUB, SPARK_LOCAL_HOSTNAME=HUB)
    os.environ["SPARK_DAEMON_JAVA_OPTS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dspark.master.rest.enabled=false"
    _start_daemon([], HUB, folder, "master.Master", "--port", str(_MASTER_PORT))
    _await_master()
    numbers = range(2, size + 2)
    machines = [_wire_machine(number, bool(delay)) for number in numbers]
    if delay:
        devices = [f"{end}{number}" for number in numbers for end in ("near", "far")]
        subprocess.Popen([sys.executable, "-m", "scripts.chaos.delay", str(delay / 2), *devices])
    for machine in machines:
        work = str(folder / machine.address)
        _start_daemon(
            machine.inside, machine.address, folder, "worker.Worker", MASTER, "--cores", "1", "--work-dir", work
        )
    return machines


def _wire_machine(index: int, is_delayed: bool) -> Machine:
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE)
    assert holder.stdout is not None
    holder.stdout.readline()
    machine = Machine(f"cable{index}", holder.pid, f"{HUB.rpartition('.')[0]}.{index}")
    if is_delayed:  # the cable is in two pieces, and delay.py joins their loose ends
        _ip(f"link add near{index} up arp off type veth peer name eth0 netns {holder.pid}")
        _ip(f"link add {machine.cable} up type veth peer name far{index}")
        _ip(f"link set far{index} up arp off")
    else:
        _ip(f"link add {machine.cable} up type veth peer name eth0 netns {holder.pid}")
    for command in ("link set lo up", f"addr add {machine.address}/24 dev eth0", "link set eth0 up"):
        machine.ip(command)
    machine.plug(True)
    return machine


def _start_daemon(prefix: list[str], address: str, folder: Path, name: str, *arguments: str) -> None:
    command = [*prefix, str(_SPARK_HOME / "bin/spark-class"), f"org.apache.spark.deploy.{name}", *arguments]
    environment = {**os.environ, "SPARK_LOCAL_IP": address, "SPARK_LOCAL_HOSTNAME": address}
    with open(folder / f"{address}.log", "w") as log:
        subprocess.Popen([*command, "--host", address], env=environment, stdout=log, stderr=log)


def _await_master() -> None:
    for _ in range(1200):
        with suppress(OSError), socket.create_connection((HUB, _MASTER_PORT)):
            return
        time.sleep(0.1)
    sys.exit("The Spark master did not start within two minutes.")


def _ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)
