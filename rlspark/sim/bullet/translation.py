"""Makes the compiled engine's `Model` from a description: the robot that PyBullet builds from the same parts."""

from itertools import combinations, product

import mujoco
import numpy as np

from rlspark.sim.bullet.meshes import MARGIN, shrunk_hull
from rlspark.sim.bullet.model import THRESHOLD_SHARE, Gear, Joint, Link, Model, Scene, Shape, tidy
from rlspark.sim.bullet.parts import Part, Placement
from rlspark.sim.bullet.surfaces import Surfaces
from rlspark.sim.description import HINGE, Description
from rlspark.sim.simulation import Array

# PyBullet's defaults, for a substep that is not divided.
_CONTACT_ERP, _JOINT_ERP = 0.08, 0.2
_CORNERS = np.array(list(product((1, -1), repeat=3)))
_ENDS = np.array([[0, 0, -1], [0, 0, 1]])
_Geom = mujoco.mjtGeom


def scene(description: Description, surfaces: Surfaces, pieces: int, solver_iterations: int) -> Scene:
    """Each of the description's substeps is divided into `pieces`."""
    model = description.model
    has_gravity = not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY
    return Scene(
        gravity=tidy(model.opt.gravity * has_gravity),
        floor_friction=1.0,
        substep_seconds=model.opt.timestep / pieces,
        substeps=description.substeps * pieces,
        solver_sweeps=solver_iterations,
        contact_erp=_CONTACT_ERP / pieces,
        joint_erp=_JOINT_ERP / pieces,
        floor_height=0.0 if surfaces.floor is None else float(model.geom_pos[surfaces.floor, 2]),
    )


def gears(model: mujoco.MjModel) -> list[Gear]:
    """With the description's numbers for the joints."""
    found = []
    for equality in np.flatnonzero(model.eq_active0):
        follower, leader = int(model.eq_obj1id[equality]), int(model.eq_obj2id[equality])
        (offset, ratio), references = model.eq_data[equality, :2], model.qpos0[model.jnt_qposadr[[follower, leader]]]
        found.append(Gear(follower, leader, float(ratio), float(offset + references @ (1, -ratio))))
    return found


def translate(
    description: Description, surfaces: Surfaces, parts: list[Part], pieces: int, solver_iterations: int
) -> Model:
    """For a description whose only tree is `parts`, with no ball joint."""
    model = description.model
    owners = {geom: number for number, part in enumerate(parts) for geom in part.geoms}
    pairs = [pair for pair in combinations(owners, 2) if surfaces.hit(*pair)]
    paired = {geom for pair in pairs for geom in pair}
    geoms = [geom for geom in owners if geom in paired or surfaces.hit(geom, surfaces.floor)]
    outlines = {geom: _outline(model, geom) for geom in owners}
    thresholds = [_threshold(model, part, outlines) if part.geoms else 0.0 for part in parts]
    shapes = []
    for geom in geoms:
        link, (points, radius, rim) = owners[geom], outlines[geom]
        position, rotation = parts[link].inertial.inverse().then(parts[link].geom_placement(model, geom))
        vertices = tuple(map(tidy, position + points @ rotation.T))
        shapes.append(Shape(link, vertices, radius, thresholds[link], rim, surfaces.hit(geom, surfaces.floor)))
    places = {geom: place for place, geom in enumerate(geoms)}
    joints = {joint: place for place, joint in enumerate(part.joint for part in parts if part.joint is not None)}
    return Model(
        links=tuple(_link(model, part, parts) for part in parts),
        # The kernels need a shape, so a robot with none gets one that meets nothing.
        shapes=tuple(shapes) or (Shape(len(parts) - 1, ((0.0, 0.0, 0.0),), 0.0, 0.0, meets_floor=False),),
        pairs=tuple((places[first], places[second]) for first, second in pairs),
        scene=scene(description, surfaces, pieces, solver_iterations),
        gears=tuple(each._replace(follower=joints[each.follower], leader=joints[each.leader]) for each in gears(model)),
    )


def _link(model: mujoco.MjModel, part: Part, parts: list[Part]) -> Link:
    to_inertial = part.inertial.rotation.T
    if part.parent < 0:
        placement = part.origin.then(part.inertial)
    else:
        turned = Placement(rotation=part.inertial.rotation)
        placement = parts[part.parent].inertial.inverse().then(part.origin).then(turned)
    joint = None
    if (number := part.joint) is not None:
        lower, upper = model.jnt_range[number].tolist()
        joint = Joint(
            kind="revolute" if model.jnt_type[number] == HINGE else "prismatic",
            axis=tidy(to_inertial @ model.jnt_axis[number]),
            limits=(lower, upper) if model.jnt_limited[number] else None,
            armature=float(model.dof_armature[model.jnt_dofadr[number]]),
            friction=float(model.dof_frictionloss[model.jnt_dofadr[number]]),
        )
    return Link(
        parent=part.parent,
        joint=joint,
        pivot=tidy(placement.position),
        orientation=tidy(placement.quaternion),
        centre=tidy(to_inertial @ part.inertial.position),
        mass=part.mass,
        inertia=part.inertia,
        friction=part.surface.friction,
        spinning_friction=part.surface.spinning_friction,
        rolling_friction=part.surface.rolling_friction,
        softness=part.surface.softness,
    )


def _outline(model: mujoco.MjModel, geom: int) -> tuple[Array, float, float]:
    """The vertices, the radius and the rim of a `Shape`, in the geom's frame."""
    kind, (radius, half_length, _) = model.geom_type[geom], model.geom_size[geom].tolist()
    if kind == _Geom.mjGEOM_SPHERE:
        return np.zeros((1, 3)), radius, 0.0
    if kind == _Geom.mjGEOM_CAPSULE:
        return _ENDS * half_length, radius, 0.0
    if kind == _Geom.mjGEOM_CYLINDER:
        return _ENDS * (half_length - MARGIN), MARGIN, radius - MARGIN
    if kind == _Geom.mjGEOM_BOX:
        return _CORNERS * model.geom_size[geom], 0.0, 0.0
    return shrunk_hull(model, geom)[0], MARGIN, 0.0


def _threshold(model: mujoco.MjModel, part: Part, outlines: dict[int, tuple[Array, float, float]]) -> float:
    """From the box that Bullet puts around the boxes of a link's shapes, in the link's inertial frame."""
    boxes = []
    for geom in part.geoms:
        points, radius, rim = outlines[geom]
        position, rotation = part.inertial.inverse().then(part.geom_placement(model, geom))
        low, high = points.min(axis=0), points.max(axis=0)
        half = (high - low) / 2 + radius + (rim, rim, 0) + MARGIN * (model.geom_type[geom] == _Geom.mjGEOM_MESH)
        if model.geom_type[geom] != _Geom.mjGEOM_SPHERE:
            half = np.abs(rotation) @ half
        centre = position + rotation @ (low + high) / 2
        boxes += [centre - half, centre + half]
    is_bare = len(part.geoms) == 1 and np.allclose(position, 0, atol=1e-12) and np.allclose(rotation, np.eye(3))
    margin = 0 if is_bare else MARGIN
    low, high = np.min(boxes, axis=0) - margin, np.max(boxes, axis=0) + margin
    return THRESHOLD_SHARE * float(np.linalg.norm(high - low) + np.linalg.norm(high + low)) / 2
