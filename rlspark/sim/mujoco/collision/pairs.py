"""Which geoms may touch, and with what friction and softness."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.compiler import Scalar, Vector
from rlspark.sim.description import Description
from rlspark.sim.mujoco.costs import Softness
from rlspark.sim.mujoco.model import is_disabled
from rlspark.sim.simulation import Array
from rlspark.sim.terrain.ground import Ground

PLANE, HEIGHT_FIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)

# By the model's `fricmix`.
_FRICTION_RULES: list[Callable[..., Array]] = [np.maximum, lambda a, b: np.sqrt(a * b), np.minimum]

# As a share of the acceleration that a unit of force gives a geom's rim by turning its body.
_LEAST_SOFTNESS = 1e-5


class Pair(NamedTuple):
    """The ground comes first, or else the geom of the lower type. A contact's normal points at the second."""

    first: int
    second: int
    listed: int | None
    """Its number among the pairs that the file lists, if it is one."""

    @property
    def geoms(self) -> tuple[int, int]:
        return self.first, self.second


class Surface(NamedTuple):
    """How a pair's contacts behave."""

    margin: Scalar
    frictions: Vector
    """Two for sliding, one for turning about the normal and two for rolling."""
    invweights: Vector
    """Of the two bodies together, for a force and for a torque."""
    softness: Softness

    @property
    def numbers(self) -> list[Scalar]:
        return [self.margin, *self.frictions, *self.invweights, *self.softness]

    @classmethod
    def from_numbers(cls, numbers: Vector) -> "Surface":
        return cls(numbers[0], numbers[1:6], numbers[6:8], Softness(*numbers[8:]))


def find_pairs(model: mujoco.MjModel, left_out: Sequence[int] = ()) -> list[Pair]:
    """Those that the file lists, and those that pass its filters and have no geom that is `left_out`."""
    if is_disabled(model, "contact"):
        return []
    listed = np.sort(np.column_stack([model.pair_geom1, model.pair_geom2])).tolist()
    taken = set(map(tuple, listed))
    found = [(a, b, None) for a, b in _filtered(model, left_out) if (a, b) not in taken]
    types, trees, welds = model.geom_type, model.body_treeid[model.geom_bodyid], model.body_weldid[model.geom_bodyid]
    return [
        Pair(a, b, number) if types[a] <= types[b] else Pair(b, a, number)
        for a, b, number in [*found, *((a, b, number) for number, (a, b) in enumerate(listed))]
        if max(trees[a], trees[b]) >= 0 and welds[a] != welds[b]
    ]


def compiled_pairs(description: Description) -> list[Pair]:
    """Those that the compiled step looks at. One box of a terrain stands for all that have the same contacts."""
    model, links, ground = description.model, description.compiled_contacts, description.ground
    found = find_pairs(model, left_out=[box for group in ground.box_groups for box in group[1:]])
    parts = set(ground.parts)
    pairs = [Pair(pair.second, pair.first, pair.listed) if pair.second in parts else pair for pair in found]
    if links is None:
        return pairs

    touching = list(map(set, description.compiled_pairs))

    def is_kept(pair: Pair) -> bool:
        ours = [body for body in model.geom_bodyid[list(pair.geoms)].tolist() if body in description.links]
        return not ours or (ours[0] in links if len(ours) == 1 else set(ours) in touching)

    return list(filter(is_kept, pairs))


def is_on_ground(ground: Ground, pair: Pair) -> bool:
    return bool(ground.model.geom_type[pair.first] == PLANE) or pair.first in ground.parts


def _filtered(model: mujoco.MjModel, left_out: Sequence[int]) -> list[list[int]]:
    solid = np.setdiff1d(np.flatnonzero(model.geom_contype | model.geom_conaffinity), np.array(left_out, int))
    geoms = solid[np.array(np.triu_indices(len(solid), 1))]
    bodies = model.geom_bodyid[geoms].astype(np.int64)
    welds = model.body_weldid[bodies]
    is_wanted = (model.geom_contype[geoms] & model.geom_conaffinity[geoms[::-1]]).any(axis=0)
    is_excluded = np.isin((bodies.min(axis=0) << 16) + bodies.max(axis=0), model.exclude_signature)
    if not is_disabled(model, "filterparent"):
        is_child = model.body_weldid[model.body_parentid[welds]] == welds[::-1]
        is_excluded |= is_child.any(axis=0) & welds.all(axis=0)
    return list(geoms.T[is_wanted & ~is_excluded].tolist())


def types_of(model: mujoco.MjModel, pair: Pair) -> tuple[int, int]:
    return int(model.geom_type[pair.first]), int(model.geom_type[pair.second])


def condim_of(model: mujoco.MjModel, pair: Pair) -> int:
    if pair.listed is not None:
        return int(model.pair_dim[pair.listed])
    return int(max(model.geom_condim[geom] for geom in _rulers(model, pair)))


def surface_of(model: mujoco.MjModel, pair: Pair) -> Surface:
    if (listed := pair.listed) is not None:
        margin, frictions = model.pair_margin[listed], model.pair_friction[listed]
        solref, solimp = model.pair_solref[listed], model.pair_solimp[listed]
    else:
        rulers = _rulers(model, pair)
        margin = model.geom_margin[pair.first] + model.geom_margin[pair.second]
        frictions = _FRICTION_RULES[model.opt.fricmix](*model.geom_friction[rulers])[[0, 0, 1, 2, 2]]
        solrefs = model.geom_solref[rulers]
        solref = solrefs.mean(axis=0) if (solrefs[:, 0] > 0).all() else solrefs.min(axis=0)
        solimp = model.geom_solimp[rulers].mean(axis=0)
    return Surface(float(margin), frictions, _invweights(model, pair), Softness.of(model, solref, solimp))


def _invweights(model: mujoco.MjModel, pair: Pair) -> Array:
    """MuJoCo's for a force is zero where a body only turns about its centre of mass, which float32 cannot solve."""
    geoms = list(pair.geoms)
    for_force, for_torque = model.body_invweight0[model.geom_bodyid[geoms]].T
    least = _LEAST_SOFTNESS * (for_torque * model.geom_rbound[geoms] ** 2).sum()
    return np.array([max(for_force.sum(), least), for_torque.sum()])


def _rulers(model: mujoco.MjModel, pair: Pair) -> list[int]:
    """The two geoms whose parameters are mixed. One of higher priority is both."""
    lead = model.geom_priority[pair.first] - model.geom_priority[pair.second]
    return [pair.second if lead < 0 else pair.first, pair.first if lead > 0 else pair.second]
