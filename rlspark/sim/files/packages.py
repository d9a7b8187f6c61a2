"""Finds ROS packages, and the files that a URDF names, without ROS."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from rlspark.core.errors import InputError


class Packages:
    """The packages that a robot's file can reach."""

    def __init__(self, robot: Path) -> None:
        self.robot = robot
        self._found: dict[str, Path | None] = {}

    def folder(self, name: str) -> Path:
        if name not in self._found:
            self._found[name] = next((each for each in self._candidates(name) if _name_of(each) == name), None)
        if (found := self._found[name]) is None:
            raise InputError(
                f"The package {name} is not above or beside {self.robot.parent}. "
                "Put it there, or add its folder to ROS_PACKAGE_PATH."
            )
        return found

    def file(self, reference: str) -> Path:
        name = reference.replace("\\", "/")
        if name.startswith("package://"):
            package, _, rest = name.removeprefix("package://").partition("/")
            places = [self.folder(package) / rest]
        else:
            places = [folder / unquote(name.removeprefix("file://")) for folder in self.robot.parents]
        for place in places:
            if os.path.isfile(place):
                return place
        raise InputError(f"There is no file {places[0]}.")

    def _candidates(self, name: str) -> Iterator[Path]:
        yield from self.robot.parents
        yield from (folder / name for folder in self.robot.parents)


def _name_of(folder: Path) -> str | None:
    try:
        return ElementTree.parse(folder / "package.xml").findtext("name", "").strip()
    except (OSError, ElementTree.ParseError):
        return folder.name if os.path.isdir(folder) else None
