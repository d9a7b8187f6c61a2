"""Finds the jars of a Kafka broker: those of KAFKA_HOME, or Apache's own, fetched once into the user's cache."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from xml.sax.saxutils import quoteattr

from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from rlspark.errors import PipelineError, RLSparkError
from rlspark.jvm.java import find_java
from rlspark.storage.secrets import without_credentials

KAFKA_VERSION = "4.4.0"
LOG4J_VERSION = "2.25.5"
DOWNLOAD_SECONDS = 900

# Kafka's POM brings Log4j but not its SLF4J binding, without which a broker that fails to start says nothing.
_IVY_MODULE = f"""<ivy-module version="2.0">
  <info organisation="rlspark" module="broker"/>
  <dependencies defaultconf="default">
    <dependency org="org.apache.kafka" name="kafka_2.13" rev="{KAFKA_VERSION}"/>
    <dependency org="org.apache.logging.log4j" name="log4j-slf4j-impl" rev="{LOG4J_VERSION}" transitive="false"/>
  </dependencies>
</ivy-module>"""

_IVY_SETTINGS = """<ivysettings>
  <settings defaultResolver="maven"/>
  <resolvers><ibiblio name="maven" m2compatible="true" {root}/></resolvers>
</ivysettings>"""

_ADVICE = "Set KAFKA_HOME to an unpacked Apache Kafka, or DEFAULT_ARTIFACT_REPOSITORY to the URL of a Maven mirror."


def broker_classpath() -> str:
    """The Java class path of a broker. Without KAFKA_HOME, the first call downloads about 45 MB.

    Raises:
        PipelineError: The jars cannot be had.
    """
    if home := os.environ.get("KAFKA_HOME"):
        folder = Path(home).expanduser().absolute() / "libs"
        if not any(folder.glob("kafka_*.jar")):
            raise PipelineError(
                f"KAFKA_HOME is {home!r}, but {folder} holds no kafka_*.jar. "
                "Point it at an unpacked Apache Kafka, or unset it and rlspark downloads one."
            )
    else:
        folder = user_cache_path("rlspark") / f"kafka-{KAFKA_VERSION}"
        try:
            _fill_cache(folder)
        except (OSError, RLSparkError) as error:
            raise PipelineError(f"Could not download Kafka {KAFKA_VERSION} into {folder}: {error}\n{_ADVICE}") from None
    return str(folder / "*")


def _fill_cache(folder: Path) -> None:
    def is_filled() -> bool:
        return (folder / f"kafka_2.13-{KAFKA_VERSION}.jar").exists()

    if is_filled():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / "kafka.lock", timeout=DOWNLOAD_SECONDS):
        if is_filled():
            return
        for interrupted in folder.parent.glob("kafka-download-*"):
            shutil.rmtree(interrupted, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="kafka-download-", dir=folder.parent) as scratch:
            print(f"Downloading Apache Kafka {KAFKA_VERSION} (45 MB, once) into {folder}", file=sys.stderr, flush=True)
            run_ivy(Path(scratch), _IVY_MODULE)
            shutil.rmtree(folder, ignore_errors=True)
            # The cache appears whole or not at all.
            (Path(scratch) / "jars").rename(folder)


def run_ivy(scratch: Path, module: str) -> None:
    """Downloads an Ivy module's dependencies into `scratch`/jars."""
    # spark-submit reads the same variable for --packages.
    mirror = os.environ.get("DEFAULT_ARTIFACT_REPOSITORY")
    (scratch / "ivy.xml").write_text(module)
    (scratch / "settings.xml").write_text(_IVY_SETTINGS.format(root=f"root={quoteattr(mirror)}" if mirror else ""))
    command = [
        *(find_java(), "-XX:TieredStopAtLevel=1", f"-Divy.default.ivy.user.dir={scratch / 'ivy'}"),
        *("-Dsun.net.client.defaultConnectTimeout=20000", "-Dsun.net.client.defaultReadTimeout=60000"),
        *("-jar", str(_ivy_jar()), "-warn", "-settings", "settings.xml", "-ivy", "ivy.xml"),
        *("-retrieve", "jars/[artifact]-[revision](-[classifier]).[ext]"),
    ]
    log = scratch / "ivy.log"
    with log.open("wb") as output:
        ivy = subprocess.Popen(command, cwd=scratch, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        _wait_with_progress(ivy, scratch / "ivy")
    finally:
        ivy.kill()
        ivy.wait()
    if ivy.returncode:
        lines = [line.strip() for line in log.read_text(errors="replace").splitlines()]
        causes = [line for line in lines if re.search("error|exception|not found|failed", line, re.IGNORECASE)]
        raise PipelineError(without_credentials("\n".join((causes or lines)[:4])))


def _wait_with_progress(ivy: subprocess.Popen[bytes], cache: Path) -> None:
    with tqdm(desc="Kafka", unit=" files", leave=False, disable=None) as progress:
        for _ in range(DOWNLOAD_SECONDS):
            try:
                ivy.wait(1)
                return
            except subprocess.TimeoutExpired:
                progress.update(sum(path.suffix in (".jar", ".original") for path in cache.rglob("*")) - progress.n)
    raise PipelineError(f"the download was not done after {DOWNLOAD_SECONDS} s")


def _ivy_jar() -> Path:
    """Spark ships Ivy, so a download needs nothing more installed."""
    pyspark = find_spec("pyspark")
    homes = [*((pyspark and pyspark.submodule_search_locations) or ()), os.environ.get("SPARK_HOME")]
    for home in filter(None, homes):
        for jar in Path(home).glob("jars/ivy-*.jar"):
            return jar
    raise PipelineError("neither PySpark nor SPARK_HOME holds jars/ivy-*.jar")
