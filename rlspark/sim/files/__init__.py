"""From the path of a URDF, xacro or MJCF file to MuJoCo's description of the robot in it.

`read_files` gathers the file and what it needs into a bundle that can travel, and `build_spec` makes the description.
"""

from rlspark.sim.files.bundle import Contact, RobotFiles, RobotSpec
from rlspark.sim.files.reading import build_spec, read_files

__all__ = ["Contact", "RobotFiles", "RobotSpec", "build_spec", "read_files"]
