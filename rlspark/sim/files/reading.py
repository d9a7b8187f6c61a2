"""The two steps of reading a robot, for a file of any format."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec

from rlspark.errors import InputError
from rlspark.runtime.bundle import File, note_file, read_file
from rlspark.sim.files.documents import parse, read_bytes
from rlspark.sim.files.records import RobotFiles, RobotSpec

_ARGUMENT = re.compile(r" +(?=\w+:=)")  # the space before each of xacro's


def read_files(path: str | os.PathLike[str]) -> RobotFiles:
    """Reads the file at `path`, or else at that path in `pybullet_data`, afresh on each call.

    An open bundle that has the file comes first, as on a worker.

    xacro's arguments may follow the path, as on its command line: `"ur.urdf.xacro ur_type:=ur5e"`.
    """
    file = read_file(os.fspath(path), read_from_disk)
    return msgspec.msgpack.decode(file.content, type=RobotFiles)


def note_files(path: str | os.PathLike[str], files: RobotFiles) -> None:
    """Lets what `read_files(path)` gave at any earlier time travel with the code that is running."""
    typed = os.fspath(path)
    _, *arguments = _ARGUMENT.split(typed)
    note_file(typed, lambda: _as_file(files, arguments))


def read_from_disk(typed: str) -> File:
    """The robot with all that its physics needs, as one file of a bundle."""
    name, *arguments = _ARGUMENT.split(typed)
    path = _locate(name)
    try:
        return _as_file(_gather(path, arguments), arguments)
    except InputError as error:
        if os.path.isfile(os.path.expanduser(name)):
            raise
        advice = f"To edit this file of pybullet_data, copy it and its meshes to ./{name}."
        raise InputError(f"{str(error).rstrip('.')}. {advice}") from None


def plain_from_disk(typed: str) -> File:
    """A file that is read as it is, such as an object's mesh or a motion clip, as one file of a bundle."""
    path = Path(os.path.expanduser(typed)).absolute()
    return File(str(path), read_bytes(path))


def robots_among(values: Iterable[object]) -> dict[str, File]:
    """The robots that some of these values are the paths of."""
    robots = {}
    for typed in paths_among(values):
        with suppress(InputError):
            robots[typed] = read_from_disk(typed)
    return robots


def paths_among(values: Iterable[object]) -> set[str]:
    return {os.fspath(value) for value in values if isinstance(value, str | os.PathLike)}


def _as_file(files: RobotFiles, arguments: list[str]) -> File:
    return File(" ".join([files.path, *arguments]), msgspec.msgpack.encode(files))


def _gather(file: Path, arguments: list[str]) -> RobotFiles:
    from rlspark.sim.files import macros, mjcf, urdf

    root = parse(read_bytes(file), file)
    if macros.has_macros(root):
        root = macros.expand(file, arguments)
    elif arguments:
        raise InputError(f"{file} has no xacro macros, so it takes no {arguments[0]}.")
    if root.tag not in ("robot", "mujoco"):
        raise InputError(f"{file} starts with <{root.tag}>. A URDF file starts with <robot>, and MJCF with <mujoco>.")
    return mjcf.gather(root, file) if root.tag == "mujoco" else urdf.gather(root, file)


def build_spec(files: RobotFiles, visual: bool = False) -> RobotSpec:
    """A new description of the robot. With `visual`, it has the shapes that are only seen, if their files are here."""
    from rlspark.sim.files import mjcf, urdf

    return mjcf.build(files, visual) if files.is_mjcf else urdf.build(files, visual)


def _locate(typed: str) -> Path:
    places = [Path(os.path.expanduser(typed))]
    if (package := find_spec("pybullet_data")) and package.origin:
        places.append(Path(package.origin).parent / typed)
    for place in places:
        if os.path.isfile(place):
            return place.absolute()
    raise InputError(f"There is no robot file {typed}, here or in pybullet_data. Give a URDF, xacro or MJCF file.")
