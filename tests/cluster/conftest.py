import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pyspark
import pytest

from rlspark.jvm.java import find_java

SPARK_HOME = Path(pyspark.__file__).parent
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class Standalone:
    """A real Spark master and two workers of one core each, on loopback."""

    def __init__(self, folder, cleanup):
        self.folder, self._cleanup = folder, cleanup
        (folder / "spark-defaults.conf").write_text(
            f"spark.ui.enabled false\nspark.executor.memory 512m\nspark.executor.extraJavaOptions {QUICK_JVM}\n"
            "spark.scheduler.minRegisteredResourcesRatio 1\nspark.cores.max 2\n"
        )
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "PYTHONP"))}
        self.environment = inherited | {
            "SPARK_CONF_DIR": str(folder),
            "SPARK_HOME": str(SPARK_HOME),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_SUBMIT_OPTS": QUICK_JVM,
        }
        self._start("master", "master.Master", "--port", "0")
        self.url = self._await("master", r"Starting Spark master at (spark://\S+)")
        for name in ("worker-1", "worker-2"):
            self._start(name, "worker.Worker", "--cores", "1", "--memory", "1g", "--work-dir", name, self.url)
        for name in ("worker-1", "worker-2"):
            self._await(name, "(Successfully registered)")

    def run(self, *command, cwd, **variables):
        environment = self.environment | variables
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=500)

    def submit(self, *words, cwd, python=sys.executable):
        pythons = (
            "--conf",
            f"spark.pyspark.driver.python={sys.executable}",
            "--conf",
            f"spark.pyspark.python={python}",
        )
        return self.run(SPARK_HOME / "bin/spark-submit", "--master", self.url, *pythons, *words, cwd=cwd)

    def _start(self, name, kind, *arguments):
        java = [find_java(), *QUICK_JVM.split(), "-Xmx512m", "-Dspark.master.rest.enabled=false"]
        program = ["-cp", f"{SPARK_HOME}/jars/*", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1"]
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [*java, *program, "--webui-port", "0", *arguments],
                cwd=self.folder,
                env=self.environment | {"SPARK_SCALA_VERSION": "2.13"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.terminate)

    def _await(self, name, pattern):
        log, deadline = self.folder / f"{name}.log", time.monotonic() + 180
        while not (found := re.search(pattern, log.read_text())):
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        return found[1]


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Standalone(tmp_path_factory.mktemp("standalone"), cleanup)
