"""What PyBullet cannot simulate, and what the compiled engine lacks beyond that."""

from collections.abc import Iterator

import mujoco
import numpy as np

from rlspark.sim.actuators import transmission
from rlspark.sim.bullet.forces import JointForces
from rlspark.sim.bullet.parts import Placement, trees
from rlspark.sim.bullet.surfaces import Surfaces
from rlspark.sim.bullet.translation import translate
from rlspark.sim.description import BALL, FREE, Description
from rlspark.sim.mujoco.varying import has_affine_actuators
from rlspark.sim.simulation import Array

# PyBullet's messages hold 128 links, and 128 coordinates of which the base takes 7.
MAX_LINKS = 128
MAX_JOINTS = 121
MAX_PIECES = 200
MAX_ARMATURE_RATIO = 10_000

MAX_SHAPES = 256
MAX_PAIRS = 4096
MAX_VERTICES = 100_000

_Geom, _Disable = mujoco.mjtGeom, mujoco.mjtDisableBit
_TENDON_FORCES = (
    "limited", "actfrclimited", "stiffness", "stiffnesspoly", "damping", "dampingpoly", "frictionloss", "armature",
)  # fmt: skip
_SWITCHES = ("CONSTRAINT", "EQUALITY", "FRICTIONLOSS", "LIMIT", "SPRING", "DAMPER", "CLAMPCTRL", "ACTUATION")


def why_not_simulated(description: Description) -> str | None:
    model = description.model
    if description.has_terrain and description.ground.height_fields:
        return (
            "PyBullet has no height fields. Its terrain may have stairs, blocks and gaps, "
            "but no slopes, roughness or height map"
        )
    surfaces = Surfaces(description)
    for feature in _lacking(model, surfaces):
        return f"PyBullet has no {feature}"
    for parts in trees(description, surfaces):
        joints = sum(4 if model.jnt_type[part.joint] == BALL else 1 for part in parts if part.joint is not None)
        for name, count, limit in (("joints", joints, MAX_JOINTS), ("links", len(parts), MAX_LINKS)):
            if count > limit:
                return f"it has {count:,} {name}, and PyBullet's limit is {limit}"
    for first, second in _jammed(description):
        return (
            f"links {first} and {second} overlap across their own joint, where PyBullet's rigid contacts would fling "
            f"them. Give exclude_collisions=[({first!r}, {second!r})]"
        )
    forces = JointForces(description)
    if forces.pieces > MAX_PIECES:
        return (
            f"joint {model.joint(forces.least_stable).name} is too light for its gains and damping: PyBullet would "
            f"need {forces.pieces:,} steps in a substep, and the limit is {MAX_PIECES}. Give it armature or lower gains"
        )
    for joint in forces.joints[forces.armatures > MAX_ARMATURE_RATIO * forces.bare_inertias]:
        return (
            f"the armature of joint {model.joint(joint).name} is over {MAX_ARMATURE_RATIO:,} times the inertia of "
            "its links, which is PyBullet's limit. Give it less armature"
        )
    return None


def why_not_compiled(description: Description) -> str | None:
    """Of a description that PyBullet can simulate."""
    source, surfaces = description.model, Surfaces(description)
    if description.ground.boxes:
        return "only MuJoCo's compiled step has terrain"
    parts, *others = trees(description, surfaces)
    for other in others:
        return f"its scene has other bodies, such as {source.body(other[-1].body).name}"
    for joint in np.flatnonzero(source.jnt_type == BALL):
        return f"link {source.body(source.jnt_bodyid[joint]).name} has a spherical joint"
    model = translate(description, surfaces, parts, pieces=1, solver_iterations=1)
    counts = {
        "shapes": (len(model.shapes), MAX_SHAPES),
        "pairs of shapes that can collide": (len(model.pairs), MAX_PAIRS),
        "vertices": (sum(len(shape.vertices) for shape in model.shapes), MAX_VERTICES),
    }
    for name, (count, limit) in counts.items():
        if count > limit:
            return f"it has {count:,} {name}, and the limit is {limit:,}"
    paired = {number for pair in model.pairs for number in pair}
    for number, shape in enumerate(model.shapes):
        if number in paired and not shape.is_capsule:
            name = source.body(parts[shape.link].body).name
            return f"self-collision takes only spheres and capsules, and link {name} has others"
    return None


def _jammed(description: Description) -> Iterator[list[str]]:
    """The names of each link and its parent that collide at the start."""
    model, data = description.model, mujoco.MjData(description.model)
    data.qpos[:] = description.start_qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    for bodies in np.sort(model.geom_bodyid[data.contact.geom[data.contact.dist < 0]]).tolist():
        parent, child = model.body_weldid[bodies]
        is_one_tree = model.body_rootid[bodies[0]] == model.body_rootid[bodies[1]]
        if is_one_tree and model.body_weldid[model.body_parentid[child]] == parent:
            yield [model.body(body).name for body in bodies]


def _lacking(model: mujoco.MjModel, surfaces: Surfaces) -> Iterator[str]:
    for kind, features in _features(model, surfaces).items():
        for feature, amounts in features.items():
            for number in np.nonzero(amounts)[0]:
                yield f"{feature}, which {kind} {getattr(model, kind)(number).name or number} has"
    settings = {
        "flexible bodies": model.nflex,
        "plugins": model.nplugin,
        "fluid forces (density, viscosity)": model.opt.density or model.opt.viscosity,
        "actuators but motor, position, velocity and affine ones": not has_affine_actuators(model),
        "groups of disabled actuators": model.opt.disableactuator,
        "contact override": model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_OVERRIDE,
    }
    for name in _SWITCHES:
        settings[f'flag {name.lower()}="disable"'] = model.opt.disableflags & getattr(_Disable, f"mjDSBL_{name}")
    yield from (feature for feature, is_used in settings.items() if is_used)


def _features(model: mujoco.MjModel, surfaces: Surfaces) -> dict[str, dict[str, Array]]:
    """For each kind of element and each feature that PyBullet lacks, what is not zero for an element that has it."""
    is_solid = np.isin(np.arange(model.ngeom), surfaces.geoms)
    is_odd_plane = np.isin(np.arange(model.ngeom), surfaces.planes)
    if (floor := surfaces.floor) is not None:
        is_level = Placement.of(np.zeros(3), model.geom_quat[floor]).rotation[2, 2] > 1 - 1e-12
        is_odd_plane[floor] = not is_level or model.geom_bodyid[floor] != 0
    dofs, has_several_axes = model.jnt_dofadr, np.isin(model.jnt_type, [FREE, BALL])
    resists = model.dof_armature[dofs] + model.dof_frictionloss[dofs] + model.jnt_stiffness + model.jnt_limited
    tendon_forces = [getattr(model, f"tendon_{name}") for name in _TENDON_FORCES]
    return {
        "body": {"gravity compensation": model.body_gravcomp},
        "geom": {
            "height fields": is_solid & (model.geom_type == _Geom.mjGEOM_HFIELD),
            "ellipsoids": is_solid & (model.geom_type == _Geom.mjGEOM_ELLIPSOID),
            "planes but one level floor": is_odd_plane,
            "adhesion": model.geom_adhesion,
            "surface velocity": model.geom_surfacevel,
        },
        "pair": {"adhesion": model.pair_adhesion},
        "joint": {
            "limits, springs, friction or armature on a ball or free joint": has_several_axes * resists,
            "damping on a free joint": (model.jnt_type == FREE) * model.dof_damping[dofs],
            "polynomial springs or damping": np.hstack([model.jnt_stiffnesspoly, model.dof_dampingpoly[dofs]]),
            "springs that yield": model.jnt_springyield,
        },
        "tendon": {"limits, springs, damping, friction or armature on a tendon": np.column_stack(tendon_forces)},
        "equality": {
            "equalities but linear ones between two joints of one tree": np.array(
                [model.eq_active0[each] and not _is_mimic(model, each) for each in range(model.neq)]
            )
        },
        "actuator": {
            "actuator dynamics or delay": np.column_stack([model.actuator_dyntype, model.actuator_delay]),
            "actuator damping or armature": np.column_stack(
                [model.actuator_damping, model.actuator_dampingpoly, model.actuator_armature]
            ),
            "transmissions but a hinge, a slide or a fixed tendon": np.array(
                [not transmission(model, each) for each in range(model.nactuator)]
            ),
        },
    }


def _is_mimic(model: mujoco.MjModel, equality: int) -> bool:
    joints = [model.eq_obj1id[equality], model.eq_obj2id[equality]]
    if model.eq_type[equality] != mujoco.mjtEq.mjEQ_JOINT or joints[1] < 0 or model.eq_data[equality, 2:5].any():
        return False
    return len(set(model.body_rootid[model.jnt_bodyid[joints]])) == 1
