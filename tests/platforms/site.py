"""A cluster's daemons and the docs' commands, inside namespaces that end with this process."""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyspark

ROOT = Path(__file__).parents[2]
SPARK_HOME = Path(pyspark.__file__).parent
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
NAMESPACES = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"]
WALK = ROOT / "tests/containers/project/walk.py"


def documented(heading, language="sh"):
    """The blocks of one section of docs/clusters.md."""
    section = (ROOT / "docs/clusters.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def python_with_a_private_folder(python):
    """A program that starts this Python where it alone sees what is in the folder `private`, as on another machine."""
    folder, starter = Path("private").absolute(), Path("driver-python").absolute()
    folder.mkdir()
    inside = f'mount -t tmpfs none {folder} && exec "$0" "$@"'
    starter.write_text(f"#!/bin/sh\nexec unshare --mount sh -c '{inside}' {python} \"$@\"\n")
    starter.chmod(0o755)
    return starter


class Site:
    """The working directory has the Makefile, the scripts and the manifests, as a checkout does."""

    def __init__(self, **spark_settings):
        assert os.getpid() == 1, "only inside namespaces of its own"
        subprocess.run("ip link set lo up && hostname localhost", shell=True, check=True)
        for name in ("Makefile", "setup.cfg", "scripts", "docker"):
            Path(name).symlink_to(ROOT / name)
        Path(".venv").symlink_to(sys.prefix)
        settings = {"spark.ui.enabled": "false", "spark.driver.memory": "600m", "spark.executor.memory": "512m"}
        settings |= {f"spark.{role}.extraJavaOptions": QUICK_JVM for role in ("driver", "executor")} | spark_settings
        Path("conf").mkdir()
        Path("conf/spark-defaults.conf").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        unwanted = "^PYSPARK|^PYTHONPATH|_proxy$|^ARGS$"  # pytest's ARGS would reach `make pack`
        for name in [name for name in os.environ if re.search(unwanted, name, re.IGNORECASE)]:
            del os.environ[name]
        os.environ.update(SPARK_CONF_DIR=f"{Path.cwd()}/conf", SPARK_HOME=str(SPARK_HOME), SPARK_LOCAL_IP="127.0.0.1")
        os.environ.update(PATH=f"{sys.prefix}/bin:{os.environ['PATH']}", MAKEFLAGS="", SPARK_SCALA_VERSION="2.13")
        self._started = {}

    def start(self, name, command):
        with open(f"{name}.log", "w") as log:
            self._started[name] = subprocess.Popen(["bash", "-ec", command], stdout=log, stderr=log)
        return self._started[name]

    def finish(self, name):
        assert self._started[name].wait() == 0, f"{name} failed:\n{Path(f'{name}.log').read_text()[-3000:]}"
        del self._started[name]
        print(f"{name} done at {time.strftime('%X')}", flush=True)
        return Path(f"{name}.log").read_text()

    def run(self, name, command):
        self.start(name, command)
        return self.finish(name)

    def wait_for(self, condition, seconds=900):
        deadline = time.monotonic() + seconds
        while not condition():
            for name, process in self._started.items():
                assert process.poll() is None, f"{name} ended:\n{Path(f'{name}.log').read_text()[-3000:]}"
            assert time.monotonic() < deadline, f"waited {seconds} s"
            time.sleep(0.2)

    def wait_for_text(self, files, pattern):
        self.wait_for(lambda: any(re.search(pattern, file.read_text()) for file in Path().glob(files)))

    def kill_an_executor_in_mid_run(self, is_training, is_over):
        """Once two executors have a node each.

        A run starts on the first, and can end before Spark has added the second. So its workers are paused until then.
        """
        self.wait_for(lambda: is_training() and executors_with_nodes())
        first, paused_at = executors_with_nodes()[0], time.monotonic()
        for worker in (paused := workers_of(first)):
            worker.suspend()
        self.wait_for(lambda: len(executors_with_nodes()) == 2)
        for worker in paused:
            with suppress(psutil.NoSuchProcess):
                worker.resume()
        first.kill()
        print(f"The run waited {time.monotonic() - paused_at:.0f} s for its second executor.", flush=True)
        assert not is_over()


def executors_with_nodes():
    """Every process in this namespace is the test's own."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "java" and "ExecutorBackend" in " ".join(process.cmdline()) and workers_of(process):
                found.append(process)
    return found


def workers_of(executor):
    found = []
    for process in executor.children(recursive=True):
        with suppress(psutil.Error):
            if "rlspark.runtime.node.compute" in " ".join(process.cmdline()):
                found.append(process)
    return found
