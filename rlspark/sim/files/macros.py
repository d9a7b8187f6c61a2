"""Expands xacro's macros, in a process of its own: the library keeps global state, and a macro may never end."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from rlspark.errors import InputError
from rlspark.sim.files.documents import parse

MAX_SECONDS = 120


def has_macros(root: Element) -> bool:
    """A `${...}` in a file that does not declare xacro is left to be refused as no number."""
    marks = ("$(", "${") if "xmlns:xacro" in root.attrib else ("$(",)
    parts = (element for part in root if part.tag in ("link", "joint") for element in part.iter())
    has_marks = any(mark in value for element in parts for value in element.attrib.values() for mark in marks)
    return has_marks or any(element.tag.startswith("xacro:") for element in root.iter())


def expand(path: Path, arguments: Sequence[str]) -> Element:
    """Each of `arguments` is `name:=value`."""
    command = [sys.executable, "-P", "-m", "rlspark.sim.files.expander", str(path), *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONUTF8": "1"}
    try:
        done = subprocess.run(command, capture_output=True, env=environment, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"The macros of {path} take longer than the limit of {MAX_SECONDS} s to expand.") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"The macros of {path} cannot be expanded. {cause}")
    return parse(done.stdout, path)
