"""The geoms of a model that are its ground. Engines read them from the model, so they all have the same."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.outlines import solid_geoms
from rlspark.sim.simulation import Array

_Geom = mujoco.mjtGeom
CONTACT_FIELDS = "contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp", "margin", "gap"
# Where there is no ground, its height is taken to be this far under its lowest point.
_VOID_METRES = 10.0


class Boxes(NamedTuple):
    """A row for each. The columns of `axes` are a box's own."""

    centres: Array
    halves: Array
    axes: Array

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and the highest corners of unturned boxes that hold them."""
        extents = np.einsum("bij,bj->bi", np.abs(self.axes), self.halves)
        return self.centres - extents, self.centres + extents


class HeightField(NamedTuple):
    """In its own frame, `heights` has a row for each y and a column for each x, and its base is `depth` below zero."""

    heights: Array
    halves: Array
    depth: float
    position: Array
    axes: Array


class Ground:
    """Planes that face up and level height fields, and with `has_boxes` the boxes too, if they cannot move.

    Attributes:
        box_groups: Boxes with the same contacts, for which the first of a group stands.
        unseen: Other solid geoms that cannot move.
    """

    def __init__(self, model: mujoco.MjModel, links: Sequence[int], has_boxes: bool) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        mujoco.mj_resetDataKeyframe(model, self.data, 0)
        mujoco.mj_kinematics(model, self.data)
        is_solid, is_listed = solid_geoms(model), np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
        is_scenery = is_solid & (model.body_treeid[model.geom_bodyid] < 0) & ~np.isin(model.geom_bodyid, links)

        def of_type(kind: mujoco.mjtGeom, least_upward: float) -> list[int]:
            is_wanted = (model.geom_type == int(kind)) & (self.data.geom_xmat[:, 8] > least_upward)
            return list(np.flatnonzero(is_scenery & is_wanted).tolist())

        self.planes, self.height_fields = of_type(_Geom.mjGEOM_PLANE, 0.1), of_type(_Geom.mjGEOM_HFIELD, 1 - 1e-9)
        self.boxes = of_type(_Geom.mjGEOM_BOX, -np.inf) if has_boxes else []
        self.box_groups = _by_contacts(model, self.boxes, is_listed)
        self.geoms = [*self.planes, *self.height_fields, *self.boxes]
        self.unseen: list[int] = np.setdiff1d(np.flatnonzero(is_scenery), self.geoms).tolist()

    @property
    def parts(self) -> list[int]:
        """A geom for each thing, planes apart, that a kernel has code of its own for."""
        return [*self.height_fields, *(group[0] for group in self.box_groups)]

    @property
    def bounds(self) -> Array:
        """Those of all but the planes."""
        return self.bounds_of([*self.height_fields, *self.boxes])

    def bounds_of(self, geoms: list[int]) -> Array:
        """The lowest and the highest corner of a box that holds them."""
        axes, boxes = self.data.geom_xmat[geoms].reshape(-1, 3, 3), self.model.geom_aabb[geoms]
        centres = self.data.geom_xpos[geoms] + np.einsum("bij,bj->bi", axes, boxes[:, :3])
        lowest, highest = Boxes(centres, boxes[:, 3:], axes).bounds
        return np.array([lowest.min(axis=0), highest.max(axis=0)])

    @property
    def void(self) -> float:
        """The height that is given where there is no ground."""
        return float(self.data.geom_xpos[self.geoms, 2].min(initial=0.0) - _VOID_METRES)

    def plane(self, geom: int) -> tuple[Array, float]:
        """Its normal, and how far it is from the origin along that."""
        normal = self.data.geom_xmat[geom, 2::3]
        return normal, float(normal @ self.data.geom_xpos[geom])

    def boxes_of(self, geoms: list[int]) -> Boxes:
        return Boxes(
            self.data.geom_xpos[geoms], self.model.geom_size[geoms], self.data.geom_xmat[geoms].reshape(-1, 3, 3)
        )

    def height_field(self, geom: int) -> HeightField:
        field = self.model.hfield(self.model.geom_dataid[geom])
        return HeightField(
            heights=field.data * field.size[2],
            halves=field.size[:2],
            depth=float(field.size[3]),
            position=self.data.geom_xpos[geom],
            axes=self.data.geom_xmat[geom].reshape(3, 3),
        )


def _by_contacts(model: mujoco.MjModel, boxes: list[int], is_listed: Array) -> list[list[int]]:
    """A box in one of the file's pairs, or on a body in one of its excludes, differs from all others."""
    bodies = model.geom_bodyid[boxes]
    is_excluded = np.isin(bodies, [model.exclude_signature >> 16, model.exclude_signature & 0xFFFF])
    marks = np.where(is_listed[boxes], boxes, -1), np.where(is_excluded, bodies, -1)
    rows = np.column_stack([*marks, *(getattr(model, f"geom_{name}")[boxes] for name in CONTACT_FIELDS)])
    groups = defaultdict(list)
    for box, row in zip(boxes, rows, strict=True):
        groups[row.tobytes()].append(box)
    return list(groups.values())
