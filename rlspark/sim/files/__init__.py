"""From the path of a URDF, xacro or MJCF file to MuJoCo's description of the robot in it.

`read_files` gathers the file and what it needs into a value that can travel, and `build_spec` makes the description.
"""

from rlspark.sim.files.reading import (
    build_spec,
    note_files,
    paths_among,
    plain_from_disk,
    read_files,
    read_from_disk,
    robots_among,
)
from rlspark.sim.files.records import Contact, RobotFiles, RobotSpec

__all__ = [
    "Contact",
    "RobotFiles",
    "RobotSpec",
    "build_spec",
    "note_files",
    "paths_among",
    "plain_from_disk",
    "read_files",
    "read_from_disk",
    "robots_among",
]
