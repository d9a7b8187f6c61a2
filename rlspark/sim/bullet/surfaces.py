"""Which geoms of a description hit which, and with what friction, by MuJoCo's rules."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.description import Description
from rlspark.sim.simulation import Array

_Disable = mujoco.mjtDisableBit
_MIXES: dict[int, Callable[[Array, Array], Array]] = {
    int(mujoco.mjtFricMix.mjFRICMIX_MAX): np.maximum,
    int(mujoco.mjtFricMix.mjFRICMIX_MIN): np.minimum,
    int(mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC): lambda a, b: np.sqrt(a * b),
}


class Surface(NamedTuple):
    """Bullet multiplies the frictions of two links. The floor's are 1, 0 and 0, so these are those against it."""

    friction: float = 1.0
    spinning_friction: float = 0.0
    rolling_friction: float = 0.0
    restitution: float = 0.0
    softness: tuple[float, float] | None = None
    """The stiffness and the damping of its contacts, unless those are rigid."""


class Surfaces:
    """Only geoms that can collide count.

    Attributes:
        geoms: Those that do.
        planes: Those that are planes.
        floor: The first of them, if any.
    """

    def __init__(self, description: Description) -> None:
        self._model = model = description.model
        self._contacts = description.contacts
        is_solid = (model.geom_contype | model.geom_conaffinity) != 0
        is_solid[model.pair_geom1] = is_solid[model.pair_geom2] = True
        self.geoms = np.flatnonzero(is_solid)
        self._places = np.cumsum(is_solid) - 1
        self._hits = self._filter()
        self.planes: list[int] = np.flatnonzero(is_solid & (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)).tolist()
        self.floor = self.planes[0] if self.planes else None

    def hit(self, geom: int, other: int | None) -> bool:
        return other is not None and bool(self._hits[self._places[geom], self._places[other]])

    def of_body(self, body: int) -> list[tuple[tuple[int, ...], Surface]]:
        """The body's geoms but for planes, in groups that share a surface and hit the same others."""
        groups: dict[tuple[Surface, bytes], list[int]] = {}
        for geom in self.geoms[self._model.geom_bodyid[self.geoms] == body].tolist():
            if geom not in self.planes:
                groups.setdefault((self._surface(geom), self._hits[self._places[geom]].tobytes()), []).append(geom)
        return [(tuple(geoms), surface) for (surface, _), geoms in groups.items()]

    def _filter(self) -> Array:
        model, bodies = self._model, self._model.geom_bodyid[self.geoms]
        welds = model.body_weldid[bodies]
        hits = (model.geom_contype[self.geoms, None] & model.geom_conaffinity[self.geoms]) != 0
        apart = welds[:, None] == welds
        if not model.opt.disableflags & _Disable.mjDSBL_FILTERPARENT:
            apart |= (model.body_weldid[model.body_parentid[welds]][:, None] == welds) & (welds != 0)
        apart |= np.isin((bodies[:, None] << 16) + bodies, model.exclude_signature)
        hits = (hits | hits.T) & ~(apart | apart.T)
        first, second = self._places[model.pair_geom1], self._places[model.pair_geom2]
        hits[first, second] = hits[second, first] = True
        return np.asarray(hits & (not model.opt.disableflags & _Disable.mjDSBL_CONTACT))

    def _surface(self, geom: int) -> Surface:
        dimensions, frictions = self._against_floor(geom)
        surface = Surface(*np.where(dimensions >= np.array([3, 4, 6]), frictions, 0.0).tolist())
        if contact := self._contacts.get(int(self._model.geom_bodyid[geom])):
            softness = (contact.stiffness, contact.damping or 0.0) if contact.stiffness else None
            return surface._replace(restitution=contact.restitution or 0.0, softness=softness)
        return surface

    def _against_floor(self, geom: int) -> tuple[int, Array]:
        """MuJoCo's `condim`, and its sliding, spinning and rolling friction."""
        model, floor = self._model, geom if self.floor is None else self.floor
        for pair in range(model.npair):
            if {model.pair_geom1[pair], model.pair_geom2[pair]} == {geom, floor}:
                return model.pair_dim[pair], model.pair_friction[pair, [0, 2, 3]]
        if model.geom_priority[geom] == model.geom_priority[floor]:
            frictions = _MIXES[model.opt.fricmix](model.geom_friction[geom], model.geom_friction[floor])
            return max(model.geom_condim[[geom, floor]]), frictions
        decides = geom if model.geom_priority[geom] > model.geom_priority[floor] else floor
        return model.geom_condim[decides], model.geom_friction[decides]
