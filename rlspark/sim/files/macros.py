"""Expands xacro's macros."""

from pathlib import Path
from unittest.mock import patch
from xml.etree.ElementTree import Element

from rlspark.core.errors import InputError
from rlspark.sim.files.documents import parse
from rlspark.sim.files.packages import Packages


def has_macros(root: Element) -> bool:
    return any(element.tag.startswith("xacro:") for element in root.iter())


def expand(path: Path) -> Element:
    import xacro.substitution_args

    packages = Packages(path)
    try:
        with patch.object(xacro.substitution_args, "_eval_find", lambda name: str(packages.folder(name))):
            return parse(xacro.process_file(str(path)).toxml("utf-8"), path)
    except xacro.XacroException as error:
        raise InputError(f"The macros of {path} cannot be expanded: {error}") from None
