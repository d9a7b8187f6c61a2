"""`Object`: a thing that a user adds to a robot's scene."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

import mujoco
import numpy as np
from msgspec import Meta

from rlspark.errors import InputError
from rlspark.runtime.bundle import read_file
from rlspark.settings import Finite, NonNegative, Positive, Settings, Share, setting
from rlspark.sim.files import plain_from_disk
from rlspark.sim.outlines import height_under, lowest_point
from rlspark.sim.scene.draft import Draft
from rlspark.sim.simulation import Array

MAX_OBJECTS = 64
MESH_SUFFIXES = (".stl", ".obj", ".ply", ".dae", ".glb")
_SIZES = {"box": 3, "sphere": 1, "capsule": 2, "cylinder": 2, "mesh": 3}
_WOOD_DENSITY = 700.0
_LARGEST_MESH_METRES = 5
# MuJoCo's contacts soften with a body's lightness, so with its defaults a gripper would sink into a small thing.
_HARD_SOLREF = 0.01, 1.0


@dataclass(frozen=True)
class Object(Settings):
    """A solid in a robot's scene. A state and a reset know it by its `name`."""

    name: Annotated[str, Meta(min_length=1)] = setting("object", "No other object or link may have it.")
    _: KW_ONLY
    shape: Literal["box", "sphere", "capsule", "cylinder"] = setting("box", "A capsule or a cylinder stands upright.")
    mesh: str | os.PathLike[str] | None = setting(None, "An STL, OBJ, PLY, Collada or GLB file, for its convex hull.")
    size: Positive | tuple[Positive, ...] | None = setting(
        None, "A box's sides, a diameter, or a diameter and a height: by default 4 cm. For a mesh, a factor."
    )
    position: tuple[Finite, ...] = setting(
        (0.5, 0.0),
        "Of its centre, which for a mesh is that of its bounding box. With only x and y, it stands on what is there.",
    )
    orientation: tuple[Finite, Finite, Finite, Finite] = setting((0.0, 0.0, 0.0, 1.0), "As x, y, z, w.")
    mass: Positive | None = setting(None, "In kilograms. By default it is as dense as wood.")
    friction: NonNegative | None = setting(
        None, "That of all its contacts. By default a shape of friction 1 is mixed with the other, as MuJoCo does."
    )
    fixed: bool = setting(False, "Holds it in place, as a table is.")
    colour: tuple[Share, Share, Share] = setting((0.85, 0.35, 0.2), "Red, green and blue.")
    mesh_digest: str = field(default="", init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.position) not in (2, 3):
            raise InputError(f"The position of {self.name} is {self.position}. Give x and y, or x, y and z.")
        if not any(self.orientation):
            raise InputError(f"The orientation of {self.name} is a quaternion. For no rotation, give (0, 0, 0, 1).")
        if np.size(self.size or 0) not in (1, count := _SIZES[self._kind]):
            raise InputError(f"The size of {self.name} is {self.size}. A {self._kind} takes one number or {count}.")
        if self._kind == "capsule" and self._halves[1] <= self._halves[0]:
            raise InputError(f"The capsule {self.name} must be higher than wide. Give size=(diameter, height).")
        if self.mesh is not None:
            self._read_mesh(os.fspath(self.mesh))

    @property
    def _kind(self) -> str:
        return self.shape if self.mesh is None else "mesh"

    @property
    def _halves(self) -> Array:
        return np.full(_SIZES[self._kind], np.divide(self.size or (0.04 if self.mesh is None else 1.0), 2))

    def _read_mesh(self, name: str) -> None:
        from rlspark.sim.files.urdf.meshes import hull_of

        if not name.lower().endswith(MESH_SUFFIXES):
            raise InputError(f"The mesh {name} must end with one of {', '.join(MESH_SUFFIXES)}.")
        content = read_file(name, plain_from_disk).content
        corners = hull_of(content, Path(name))
        lowest, highest = corners.min(axis=0), corners.max(axis=0)
        if self.size is None and (across := (highest - lowest).max()) > _LARGEST_MESH_METRES:
            raise InputError(f"{name} is {across:g} m across. Give size=0.001 if it is in millimetres, or else size=1.")
        vars(self).update(mesh=name, mesh_digest=sha256(content).hexdigest(), _corners=corners - (lowest + highest) / 2)

    def add_geom(self, draft: Draft, body: mujoco.MjsBody) -> mujoco.MjsGeom:
        geom = body.add_geom(draft.empty.default, type=getattr(mujoco.mjtGeom, f"mjGEOM_{self._kind.upper()}"))
        halves = self._halves
        if self.mesh is not None:
            corners = vars(self)["_corners"] * 2 * halves
            geom.meshname = draft.spec.add_mesh(name=f"rlspark_{self.name}", uservert=corners.ravel()).name
        else:
            geom.size[: len(halves)] = halves
        if self._kind == "capsule":  # MuJoCo's length leaves out the caps.
            geom.size[1] -= halves[0]
        geom.density, geom.rgba = _WOOD_DENSITY, (*self.colour, 1)
        geom.solref = _HARD_SOLREF
        if self.mass is not None:
            geom.mass = self.mass
        return geom


def checked_objects(given: object) -> tuple[Object, ...]:
    objects = (given,) if isinstance(given, Object) else given
    if not isinstance(objects, Sequence) or not all(isinstance(each, Object) for each in objects):
        raise InputError(f'objects must be a list such as [rlspark.Object("cube", size=0.04)], not {given!r}.')
    if len(objects) > MAX_OBJECTS:
        raise InputError(f"There are {len(objects):,} objects, and the limit is {MAX_OBJECTS}.")
    return tuple(objects)


def add_objects(draft: Draft, objects: Sequence[Object], qpos: Array) -> Array:
    """Returns `qpos` with the poses of those that are free."""
    # So that the others can stand on a table, wherever the list has it.
    for each in sorted(objects, key=lambda each: not each.fixed):
        if draft.spec.body(each.name) is not None:
            raise InputError(f"{draft.name} already has a body named {each.name}. Give the object another name.")
        model, wxyz = draft.model, np.roll(each.orientation, 1) / np.linalg.norm(each.orientation)
        support = _height_under(draft, qpos, each) if len(each.position) == 2 else None
        body = draft.spec.worldbody.add_body(draft.empty.default, name=each.name, quat=wxyz)
        body.pos[: len(each.position)] = each.position
        geom = each.add_geom(draft, body)
        geom.contype = geom.conaffinity = 1 | int(np.bitwise_or.reduce(model.geom_contype | model.geom_conaffinity))
        if each.friction is not None:
            geom.friction[0], geom.priority = each.friction, model.geom_priority.max() + 1
        if not each.fixed:
            body.add_freejoint().align = False
        draft.compile()
        if support is not None:
            number = draft.model.body(each.name).id
            body.pos[2] = round(support - lowest_point(draft.model, draft.posed(draft.model.qpos0), number), 6)
            draft.compile()
        qpos = np.concatenate([qpos, draft.model.qpos0[len(qpos) :]])
    return qpos


def _height_under(draft: Draft, qpos: Array, each: Object) -> float:
    height = height_under(draft.model, draft.posed(qpos), draft.links, np.array(each.position))
    if height is None:
        raise InputError(f"Nothing in {draft.name} is under {each.name} at {each.position}. Give its z too.")
    return height
