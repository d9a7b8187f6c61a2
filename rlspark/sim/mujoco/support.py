"""What the compiled step lacks, and where it departs from MuJoCo."""

from collections.abc import Iterator

import mujoco
import numpy as np

from rlspark.sim.description import BALL, FREE, Description
from rlspark.sim.mujoco.collision.between import EXACT_COLLIDERS
from rlspark.sim.mujoco.collision.ground_boxes import is_rod
from rlspark.sim.mujoco.collision.hulls import MOST_COARSE_VERTICES, coarse_hull
from rlspark.sim.mujoco.collision.pairs import (
    BOX,
    CAPSULE,
    HEIGHT_FIELD,
    MESH,
    PLANE,
    SPHERE,
    Pair,
    compiled_pairs,
    types_of,
)
from rlspark.sim.mujoco.collision.planes import MOST_POINTS
from rlspark.sim.mujoco.model import is_implicit
from rlspark.sim.mujoco.varying import has_affine_actuators
from rlspark.sim.terrain.ground import Ground
from rlspark.sim.terrain.height_maps import MAX_POINTS

MAX_DOFS = 128
MAX_BODIES = 512
MAX_GEOMS = 1024
MAX_PAIRS = 16_384
MAX_HULL_VERTICES = 500_000
MAX_GROUND_PARTS = 8
MAX_GROUND_BOXES = 20_000

_INTEGRATORS = {"EULER", "IMPLICITFAST"}
_DISABLE_FLAGS = {
    *("CONTACT", "GRAVITY", "CLAMPCTRL", "FILTERPARENT", "REFSAFE", "EULERDAMP"),
    # These change how MuJoCo gets its answer, or only what it reports.
    *("WARMSTART", "SENSOR", "MIDPHASE", "AUTORESET", "NATIVECCD", "ISLAND", "MULTICCD"),
}
_ENABLE_FLAGS = {"ENERGY", "FWDINV", "INVDISCRETE", "SLEEP"}
_MUST_BE_ZERO = {
    "nflex": "deformable objects",
    "nplugin": "plugins",
    "na": "actuators with dynamics of their own",
    "actuator_delay": "actuators with a delay",
    "nplastic": "springs that yield",
    "jnt_stiffnesspoly": "springs that are not linear",
    "tendon_stiffnesspoly": "springs that are not linear",
    "dof_dampingpoly": "dampers that are not linear",
    "tendon_dampingpoly": "dampers that are not linear",
    "actuator_dampingpoly": "dampers that are not linear",
    "tendon_armature": "tendons with armature",
    "tendon_actfrclimited": "tendons that limit their actuators' force",
    "ncap": "tendons with capstan friction",
    "geom_adhesion": "adhesion",
    "pair_adhesion": "adhesion",
    "geom_surfacevel": "moving surfaces",
    "pair_solreffriction": "solreffriction",
}


def why_not_compiled(description: Description) -> str | None:
    """The end of a sentence that starts with "because", or None if the description compiles."""
    model = description.model
    ground = description.ground
    solid = np.setdiff1d(np.flatnonzero(model.geom_contype | model.geom_conaffinity), ground.boxes)
    counts = {
        "degrees of freedom": (model.nv, MAX_DOFS),
        "bodies": (model.nbody, MAX_BODIES),
        "geoms that collide": (len(solid), MAX_GEOMS),
        "boxes in its terrain": (len(ground.boxes), MAX_GROUND_BOXES),
        "height fields and kinds of contact among its terrain's boxes": (len(ground.parts), MAX_GROUND_PARTS),
        "points in its height fields": (model.nhfielddata, MAX_POINTS),
    }
    if reason := _too_many(counts):
        return reason
    pairs = compiled_pairs(description)
    meshes = set(model.geom_dataid[_geoms_of_type(model, pairs, MESH)].tolist())
    vertices = sum(model.mesh_graph[model.mesh_graphadr[mesh]] for mesh in meshes if model.mesh_graphadr[mesh] >= 0)
    counts = {"pairs of geoms": (len(pairs), MAX_PAIRS), "vertices on its hulls": (vertices, MAX_HULL_VERTICES)}
    lacking = [*_options(model), *_parts(model), *_actuators(model), *_shapes(ground, pairs)]
    if lacking:
        return f"it uses what the compiled engine lacks: {', '.join(dict.fromkeys(lacking))}"
    return _too_many(counts)


def approximations(description: Description) -> list[str]:
    """A sentence for each way in which the compiled step of a description that compiles is not MuJoCo's."""
    model, sentences = description.model, []
    types = {pair: types_of(model, pair) for pair in compiled_pairs(description)}
    exact = {*EXACT_COLLIDERS, (BOX, SPHERE), (BOX, CAPSULE)}
    convex = [pair for pair, each in types.items() if each[0] > HEIGHT_FIELD and each not in exact]
    if convex:
        sentences.append(
            f"{len(convex):,} pairs of geoms with a mesh, a cylinder or an ellipsoid have MuJoCo's deepest point, "
            "but may lack its others."
        )
    meshes = set(model.geom_dataid[_geoms_of_type(model, convex, MESH)].tolist())
    if (shortfall := max((coarse_hull(model, mesh).shortfall for mesh in meshes), default=0.0)) > 1e-6:
        sentences.append(
            f"Between bodies a mesh keeps at most {MOST_COARSE_VERTICES} vertices, "
            f"so it is up to {shortfall * 1000:.2g} mm thinner."
        )
    if any(first == HEIGHT_FIELD for first, _ in types.values()):
        sentences.append(
            "A shape touches a height field at a few points of its own, and MuJoCo's on each prism. "
            "It touches only the top, and not the field's sides."
        )
    if any(pair.first in description.ground.parts and is_rod(model, pair.second) for pair in types):
        sentences.append("A slender cylinder meets the terrain as the capsule inside it.")
    if description.compiled_contacts is not None:
        links = ", ".join(model.body(link).name for link in description.compiled_contacts)
        but = f", but for {len(description.compiled_pairs)} pairs" if description.compiled_pairs else ""
        sentences.append(f"Links pass through each other{but}, and only these touch the scene: {links}.")
    if description.newton_iterations:
        sentences.append(f"The solver stops after {description.newton_iterations} iterations.")
    elif model.opt.iterations < 10 or model.opt.solver != mujoco.mjtSolver.mjSOL_NEWTON:
        sentences.append(
            f"The solver converges, where the file stops MuJoCo's after {model.opt.iterations} iterations."
        )
    return sentences


def _too_many(counts: dict[str, tuple[int, int]]) -> str | None:
    over = (
        f"it has {count:,} {name}, and the limit is {most:,}" for name, (count, most) in counts.items() if count > most
    )
    return next(over, None)


def _geoms_of_type(model: mujoco.MjModel, pairs: list[Pair], kind: int) -> list[int]:
    geoms = np.unique(np.array([pair.geoms for pair in pairs], int))
    return list(geoms[model.geom_type[geoms] == kind].tolist())


def _name(member: object) -> str:
    """`mjINT_RK4` is "RK4"."""
    return str(member).rpartition(".")[2].partition("_")[2]


def _options(model: mujoco.MjModel) -> Iterator[str]:
    options = model.opt
    if (integrator := _name(mujoco.mjtIntegrator(options.integrator))) not in _INTEGRATORS:
        yield f"the {integrator.lower()} integrator"
    if options.noslip_iterations:
        yield "the noslip solver"
    if options.solmix:
        yield "contacts mixed in series"
    if options.disableactuator:
        yield "disabled groups of actuators"
    if (options.density or options.viscosity) and (is_implicit(model) or model.geom_fluid[:, 0].any()):
        yield "a fluid with implicitfast or with the ellipsoid model"
    for flags, kind, known_flags, state in (
        (options.disableflags, mujoco.mjtDisableBit, _DISABLE_FLAGS, "disable"),
        (options.enableflags, mujoco.mjtEnableBit, _ENABLE_FLAGS, "enable"),
    ):
        names = (_name(kind(1 << bit)) for bit in range(flags.bit_length()) if flags >> bit & 1)
        yield from (f'the flag {name.lower()}="{state}"' for name in names if name not in known_flags)


def _parts(model: mujoco.MjModel) -> Iterator[str]:
    yield from (feature for field, feature in _MUST_BE_ZERO.items() if np.any(getattr(model, field)))
    if not np.isin(model.wrap_type, [int(mujoco.mjtWrap.mjWRAP_JOINT), int(mujoco.mjtWrap.mjWRAP_SITE)]).all():
        yield "tendons over pulleys or round geoms"
    for kind in set(model.eq_type[model.eq_active0.astype(bool)].tolist()):
        if (name := _name(mujoco.mjtEq(kind))) not in ("CONNECT", "JOINT", "TENDON"):
            yield f"{name.lower()} equalities"
    is_free = model.jnt_type == FREE
    if model.jnt_stiffness[is_free].any() or model.dof_frictionloss[is_free[model.dof_jntid]].any():
        yield "a spring or friction on a free joint"
    for limited, ranges, margins in (
        (model.jnt_limited.astype(bool) & (model.jnt_type > BALL), model.jnt_range, model.jnt_margin),
        (model.tendon_limited.astype(bool), model.tendon_range, model.tendon_margin),
    ):
        if (np.ptp(ranges[limited], axis=1) < 2 * margins[limited]).any():
            yield "limits whose margins overlap"
    if (model.geom_gap < 0).any() or (model.pair_gap < 0).any():
        yield "a negative gap"
    solimps = (getattr(model, field) for field in dir(model) if "_solimp" in field)
    if any((solimp[:, 4] > 8).any() for solimp in solimps):
        yield "a solimp with a power over 8"


def _actuators(model: mujoco.MjModel) -> Iterator[str]:
    if not has_affine_actuators(model):
        yield "actuators that are not affine"
        return
    for actuator, (target, other) in enumerate(model.actuator_trnid):
        kind = _name(mujoco.mjtTrn(model.actuator_trntype[actuator]))
        joint_type = model.jnt_type[target] if kind.startswith("JOINT") else None
        has_length = (model.actuator_biastype[actuator] and model.actuator_biasprm[actuator, 1]) or (
            model.actuator_gaintype[actuator] and model.actuator_gainprm[actuator, 1]
        )
        if kind not in ("JOINT", "JOINTINPARENT", "TENDON", "SITE"):
            yield f"{kind.lower()} transmissions"
        elif kind == "SITE" and other >= 0:
            yield "actuators with a reference site"
        elif joint_type == FREE or (joint_type == BALL and (has_length or kind != "JOINT")):
            yield "actuators on a free joint, or that hold a ball joint's position"
        if (model.actuator_armature[actuator] or model.actuator_damping[actuator]) and joint_type in (None, BALL):
            yield "armature or damping through a tendon or a ball joint"
    if (model.jnt_actfrclimited.astype(bool) & (model.jnt_type <= BALL)).any():
        yield "a ball or free joint that limits its actuators' force"


def _shapes(ground: Ground, pairs: list[Pair]) -> Iterator[str]:
    model = ground.model
    if set(_geoms_of_type(model, pairs, HEIGHT_FIELD)) - set(ground.height_fields):
        yield "height fields that move or are tilted"
    for kind in sorted(set(model.geom_type[[geom for pair in pairs for geom in pair.geoms]].tolist())):
        if kind not in (PLANE, HEIGHT_FIELD, *MOST_POINTS):
            yield f"{_name(mujoco.mjtGeom(kind)).lower()} geoms"
    if (model.body_treeid[model.geom_bodyid[_geoms_of_type(model, pairs, PLANE)]] >= 0).any():
        yield "planes that move"
