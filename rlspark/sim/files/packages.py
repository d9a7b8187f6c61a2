"""Finds ROS packages, and the files that a URDF names, without ROS."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from rlspark.errors import InputError

# How many folders deep a package may lie in a workspace's src, or in ROS_PACKAGE_PATH.
MAX_DEPTH = 4

_SEARCH_PATHS = ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH")
_PACKAGE_URL = re.compile(r"(?:file://)?(?:package|model)://+([^/]*)/*(.*)")


def homes_of(robot: Path) -> list[Path]:
    """The folder that holds a file. For a link to a file, the link's own folder follows."""
    return list(dict.fromkeys([robot.resolve().parent, robot.parent.resolve()]))


class Packages:
    """The packages and files that the file `robot` can reach. `references` are all the file names that it holds."""

    def __init__(self, robot: Path, references: Collection[str] = ()) -> None:
        self._robot = robot
        self._above = [folder for home in homes_of(robot) for folder in (home, *home.parents)]
        self._named = {match[1] for each in references if (match := _PACKAGE_URL.match(each))}
        self._found: dict[str, list[Path]] = {}

    def file(self, reference: str, subfolder: str = "") -> Path:
        """A plain path starts from the robot's folder, from `subfolder` of it, or else from a folder above."""
        name = reference.strip().replace("\\", "/")
        if match := _PACKAGE_URL.match(name):
            places = [folder / match[2] for folder in self._own_folders(match[1]) or [self.folder(match[1])]]
        else:
            name = unquote(name.removeprefix("file://")) if name.startswith("file://") else name
            places = [folder / name for folder in (self._above[0], self._above[0] / subfolder, *self._above[1:])]
        for place in places:
            if os.path.isfile(place):
                return place
        # Windows and macOS, where many files are written, do not tell BASE.STL from base.stl.
        for place in places:
            if len(alike := [each for each in place.parent.glob("*") if each.name.lower() == place.name.lower()]) == 1:
                return alike[0]
        raise InputError(f"There is no file {places[0]}.")

    def folder(self, name: str) -> Path:
        match self._nearest(name):
            case [folder]:
                return folder
            case []:
                raise InputError(
                    f"The package {name} is not above {self._robot} or in its workspace. "
                    "Put it there, or add its folder to ROS_PACKAGE_PATH."
                )
            case folders:
                raise InputError(
                    f"The package {name} is in both {folders[0]} and {folders[1]}. Put one in ROS_PACKAGE_PATH."
                )

    def _nearest(self, name: str) -> list[Path]:
        if name not in self._found:
            groups = ([folder for folder in group if _is_package(folder, name)] for group in self._candidates(name))
            self._found[name] = next(filter(None, groups), [])
        return self._found[name]

    def _candidates(self, name: str) -> Iterator[Sequence[Path]]:
        """Groups of folders, in the order in which they count."""
        yield from ([folder] for folder in self._above)
        for variable in _SEARCH_PATHS:
            for entry in map(Path, filter(None, os.environ.get(variable, "").split(os.pathsep))):
                yield from ([entry], [entry / name], [entry / "share" / name])
                yield from _levels_below(entry, MAX_DEPTH) if variable == "ROS_PACKAGE_PATH" else ()
        yield from ([folder / name] for folder in self._above)
        if workspace := next((folder for folder in self._above if folder.name == "src"), None):
            yield from _levels_below(workspace, MAX_DEPTH)
        if self._package:
            yield from _levels_below(self._package.parent, 2)

    @cached_property
    def _package(self) -> Path | None:
        return next((folder for folder in self._above if os.path.isfile(folder / "package.xml")), None)

    def _own_folders(self, name: str) -> list[Path]:
        """Where the robot's own package may start, if the robot was copied out of it without `package.xml`.

        The package is taken to be its own only if the file names no other, and is called after it.
        """
        if self._package or self._nearest(name) or self._named != {name}:
            return []
        first_word = re.split("[_-]", name.lower())[0]
        titles = (self._robot.name, *(folder.name for folder in self._above[:2]))
        return self._above[:3] if any(title.lower().startswith(first_word) for title in titles) else []


def _is_package(folder: Path, name: str) -> bool:
    """By its `package.xml`, or else by its own name, to which a downloaded archive adds that of a branch."""
    if os.path.isfile(folder / name / "package.xml"):  # A repository that is called after one of its packages.
        return False
    try:
        return ElementTree.parse(folder / "package.xml").findtext("{*}name", "").strip() == name or folder.name == name
    except (OSError, ElementTree.ParseError):
        return folder.name.removesuffix("-master").removesuffix("-main") == name and os.path.isdir(folder)


def _levels_below(workspace: Path, depth: int) -> Iterator[list[Path]]:
    """The folders with a `package.xml`, level by level. As in ROS, no package lies inside another."""
    level = [workspace]
    for _ in range(depth):
        level = [child for folder in level for child in folder.glob("[!.]*/")]
        packages = {folder for folder in level if os.path.isfile(folder / "package.xml")}
        yield sorted({folder.resolve() for folder in packages})
        level = [folder for folder in level if folder not in packages and not folder.is_symlink()]
