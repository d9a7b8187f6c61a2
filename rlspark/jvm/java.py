"""Finds the Java that Spark and the Kafka broker run on."""

import os
import re
import shutil
import subprocess
from functools import cache

from rlspark.errors import RLSparkError

OLDEST_JAVA = 17
_HOW_TO_INSTALL = (
    f"Install Java {OLDEST_JAVA} or later (Debian or Ubuntu: sudo apt install default-jre-headless; "
    "macOS: brew install openjdk@17), or point JAVA_HOME at one."
)


def find_java() -> str:
    """The `java` command, chosen as Spark chooses it: from `JAVA_HOME`, or else from `PATH`."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    if java is None:
        where = f"in JAVA_HOME ({home})" if home else "on PATH"
        raise RLSparkError(f"There is no java {where}. {_HOW_TO_INSTALL}")
    return java


@cache
def check_java_version(java: str) -> str:
    """Its version, unless it is too old. It starts a JVM, so callers on the fast path ask only after a failure."""
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "((?:1\.)?(\d+)[^"]*)', banner)
    if found is None or int(found[2]) < OLDEST_JAVA:
        raise RLSparkError(f"{java} reports {banner.partition(chr(10))[0]!r}. {_HOW_TO_INSTALL}")
    return found[1]
