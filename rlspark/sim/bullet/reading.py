"""Reads a `Model` from a walker that PyBullet has loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pybullet
from numpy.typing import NDArray

from rlspark.sim.bullet.client import Body
from rlspark.sim.bullet.model import THRESHOLD_SHARE, Joint, Link, Model, Numbers, Scene, Shape, tidy

# PyBullet has no getter for these. The walkers' scene sets the first, and the others are PyBullet's defaults.
_CONTACT_ERP = 0.9
_DRAG = 0.04
_MAX_SPEED = 100.0
# Humanoid, which needs the most, has had 18 when it lay on the floor. Stored runs hold snapshots of this size.
_MAX_CONTACTS = 32


def read_scene(floor: Body) -> Scene:
    settings = pybullet.getPhysicsEngineParameters(physicsClientId=floor.client)
    substeps = max(1, settings["numSubSteps"])
    return Scene(
        gravity=tuple(settings[f"gravityAcceleration{axis}"] for axis in "XYZ"),
        floor_friction=floor.getDynamicsInfo(-1)[1],
        substep_seconds=settings["fixedTimeStep"] / substeps,
        substeps=substeps,
        solver_sweeps=settings["numSolverIterations"],
        contact_erp=_CONTACT_ERP,
        drag=_DRAG,
        max_speed=_MAX_SPEED,
    )


def read_walker_model(body: Body, path: str, scene: Scene) -> Model:
    """The model of `body`, loaded from the MJCF file `path` with self-collision except of ancestors."""
    numbers = range(body.getNumJoints() + 1)
    # getCollisionShapeData crashes on an MJCF capsule unless it is loaded as an implicit one, which has other bounds.
    with _copy(path, 0) as plain, _copy(path, pybullet.URDF_USE_IMPLICIT_CYLINDER) as implicit:
        links = (_base(body, plain), *(_link(body, number) for number in numbers[1:]))
        shapes = tuple(shape for number in numbers for shape in _shapes(implicit, plain, number))
    # There is no getter for collision masks.
    defaults = ElementTree.parse(path).find("default/geom")
    self_collides = defaults is None or defaults.get("conaffinity") != "0"
    pairs = tuple(_pairs(Model(links, shapes, (), scene))) if self_collides else ()
    return Model(links, shapes, pairs, scene, max_contacts=_MAX_CONTACTS)


@contextmanager
def _copy(path: str, flags: int) -> Iterator[Body]:
    client = pybullet.connect(pybullet.DIRECT)
    try:
        yield Body(client, *pybullet.loadMJCF(path, flags=flags, physicsClientId=client))
    finally:
        pybullet.disconnect(client)


def _base(body: Body, as_loaded: Body) -> Link:
    position, orientation = as_loaded.getBasePositionAndOrientation()
    return Link(-1, None, tidy(position), tidy(orientation), *_properties(body, 0))


def _link(body: Body, number: int) -> Link:
    info = body.getJointInfo(number - 1)
    kind, (lower, upper), (axis, pivot, (x, y, z, w), parent) = info[2], info[8:10], info[13:17]
    limits = (lower, upper) if lower <= upper else None
    joint = {
        pybullet.JOINT_REVOLUTE: Joint("revolute", tidy(axis), limits),
        pybullet.JOINT_PRISMATIC: Joint("prismatic", tidy(axis), limits),
        pybullet.JOINT_FIXED: None,
    }[kind]
    return Link(parent + 1, joint, tidy(pivot), tidy((-x, -y, -z, w)), *_properties(body, number))


def _properties(body: Body, number: int) -> tuple[Numbers, float, Numbers, float]:
    """The fields of a `Link` from `centre` on."""
    mass, friction, inertia, centre, principal_axes, *_ = body.getDynamicsInfo(number - 1)
    return tidy(_rotation(principal_axes).T @ centre), mass, inertia, friction


def _shapes(implicit: Body, plain: Body, link: int) -> Iterator[Shape]:
    """The walkers have only spheres and capsules."""
    for _, _, kind, (length, radius, _), _, centre, orientation in implicit.getCollisionShapeData(link - 1):
        ends = [(0, 0, 0)] if kind == pybullet.GEOM_SPHERE else [(0, 0, -length / 2), (0, 0, length / 2)]
        vertices = tuple(tidy(centre + _rotation(orientation) @ end) for end in ends)
        yield Shape(link, vertices, radius, _threshold(plain, link))


def _threshold(body: Body, link: int) -> float:
    """Bounds are given in world axes, so this turns the body until the link's frame has those."""

    def pose() -> tuple[Numbers, Numbers]:
        state = (
            body.getLinkState(link - 1, computeForwardKinematics=1) if link else body.getBasePositionAndOrientation()
        )
        return state[0], state[1]

    body.resetBasePositionAndOrientation((0, 0, 0), (0, 0, 0, 1))
    x, y, z, w = pose()[1]
    body.resetBasePositionAndOrientation((0, 0, 0), (-x, -y, -z, w))
    centre = pose()[0]
    low, high = np.array(body.getAABB(link - 1)) - centre
    return THRESHOLD_SHARE * float(np.linalg.norm(high - low) + np.linalg.norm(high + low)) / 2


def _pairs(model: Model) -> Iterator[tuple[int, int]]:
    """Bullet takes the earlier link first, unless its shape is a lone one at its origin and so is not a compound."""
    for (first, shape), (second, other) in combinations(enumerate(model.shapes), 2):
        if other.link not in model.tree.subtrees[shape.link]:
            alone = sum(each.link == shape.link for each in model.shapes) == 1
            centred = not any(model.links[shape.link].centre) and not np.sum(shape.vertices, axis=0).any()
            yield (second, first) if alone and centred else (first, second)


def _rotation(quaternion: Numbers) -> NDArray[np.float64]:
    return np.reshape(pybullet.getMatrixFromQuaternion(quaternion), (3, 3))
