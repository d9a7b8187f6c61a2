"""What reading a robot gives: its files, which travel, and MuJoCo's description, which is built where it is used."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

import msgspec

if TYPE_CHECKING:
    import mujoco


@dataclass(frozen=True)
class RobotFiles:
    """A robot's file with all that its physics needs. It refers to other files by their keys in `assets` or `visuals`.

    Attributes:
        path: Where the file was, as an absolute path.
        xml: The file in UTF-8, with its macros expanded.
        assets: The content of included files, and of the meshes and height fields that the physics uses.
        visuals: The paths of meshes and textures that are only seen. They are read when something is drawn.
    """

    path: str
    xml: bytes = field(repr=False)
    assets: dict[str, bytes] = field(repr=False)
    visuals: dict[str, str] = field(repr=False)

    @property
    def is_mjcf(self) -> bool:
        return self.xml.startswith(b"<mujoco")

    @cached_property
    def digest(self) -> str:
        """Changes with the content, and not with the folder, the encoding, comments or line breaks."""
        files = self.assets | {".xml": self.xml}
        content = {key: data.replace(b"\n", b"") if key.endswith(".xml") else data for key, data in files.items()}
        return sha256(msgspec.msgpack.encode(content, order="sorted")).hexdigest()


class Contact(NamedTuple):
    """A URDF link's `<contact>` tags, which are PyBullet's. None stands for a tag that the link lacks."""

    lateral_friction: float | None = None
    spinning_friction: float | None = None
    rolling_friction: float | None = None
    restitution: float | None = None
    stiffness: float | None = None
    damping: float | None = None


@dataclass(frozen=True)
class RobotSpec:
    """A robot as its file describes it. No floor, motor or armature has been added.

    Attributes:
        spec: The caller's own, which holds its assets.
        base: The robot's top body, a child of the world. In a scene, it is the one that carries the most joints.
        floats: Whether the base has a free joint.
        link_names: Every body but the world, depth first, and siblings in the file's order. That is PyBullet's order.
        joint_names: The file's joints that turn or slide, in the same order. The parts of a URDF's planar, spherical
            and floating joints are in `spec` alone, and take no motor.
        effort_limits: For each joint that has one. It is also the joint's `actfrcrange`.
        velocity_limits: For each joint that has one. MuJoCo has no such limit, so `spec` does not hold it.
        mimics: For each joint that follows another, its leader. `spec` has an equality for it.
        contacts: For each URDF link that has such tags. `spec` has them in MuJoCo's terms.
        repairs: A sentence for each kind of change that made the file valid, with the links' names.
    """

    spec: "mujoco.MjSpec"
    base: str
    floats: bool
    link_names: tuple[str, ...]
    joint_names: tuple[str, ...]
    effort_limits: dict[str, float]
    velocity_limits: dict[str, float]
    mimics: dict[str, str]
    contacts: dict[str, Contact]
    repairs: tuple[str, ...]
