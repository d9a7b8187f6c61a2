"""Reads a `Model` from a body that PyBullet has loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations, product
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pybullet

from rlspark.core.bullet import Body
from rlspark.sim.bullet.model import Joint, Link, Model, Numbers, Scene, Shape

# Bullet's contact breaking threshold, as a share of the radius of a link's bounds.
_THRESHOLD_SHARE = 0.02
# What PyBullet adds around a hull, and rounds a cylinder's edges by.
_MARGIN = 0.001


def read_scene(floor: Body, contact_erp: float) -> Scene:
    """PyBullet has no getter for the contacts' error reduction parameter."""
    settings = pybullet.getPhysicsEngineParameters(physicsClientId=floor.client)
    substeps = max(1, settings["numSubSteps"])
    return Scene(
        gravity=tuple(settings[f"gravityAcceleration{axis}"] for axis in "XYZ"),
        floor_friction=floor.getDynamicsInfo(-1)[1],
        substep_seconds=settings["fixedTimeStep"] / substeps,
        substeps=substeps,
        solver_sweeps=settings["numSolverIterations"],
        contact_erp=contact_erp,
    )


def read_model(body: Body, scene: Scene, self_collides: bool, max_contacts: int) -> Model:
    """The model of `body`, which was loaded with implicit cylinders. Reading moves it."""
    numbers = range(body.getNumJoints() + 1)
    links = (_base(body, body), *(_link(body, number) for number in numbers[1:]))
    moving = [links[0].mass > 0]
    for link in links[1:]:
        moving.append(moving[link.parent] or link.joint is not None)
    shapes = tuple(shape for n in numbers if moving[n] or self_collides for shape in _shapes(body, body, n))
    # The kernels need a shape, so a robot with none gets one that never touches.
    model = Model(links, shapes or (Shape(numbers[-1], ((0.0, 0.0, 0.0),), 0.0, -1e9),), (), scene, max_contacts)
    return replace(model, pairs=tuple(_pairs(model))) if self_collides else model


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
    return Model(links, shapes, tuple(_pairs(Model(links, shapes, (), scene))) if self_collides else (), scene)


@contextmanager
def _copy(path: str, flags: int) -> Iterator[Body]:
    client = pybullet.connect(pybullet.DIRECT)
    try:
        yield Body(client, *pybullet.loadMJCF(path, flags=flags, physicsClientId=client))
    finally:
        pybullet.disconnect(client)


def _base(body: Body, as_loaded: Body) -> Link:
    position, orientation = as_loaded.getBasePositionAndOrientation()
    return Link(-1, None, _tidy(position), _tidy(orientation), *_properties(body, 0))


def _link(body: Body, number: int) -> Link:
    info = body.getJointInfo(number - 1)
    kind, (lower, upper), (axis, pivot, (x, y, z, w), parent) = info[2], info[8:10], info[13:17]
    limits = (lower, upper) if lower <= upper else None
    joint = {
        pybullet.JOINT_REVOLUTE: Joint("revolute", _tidy(axis), limits, info[6]),
        pybullet.JOINT_PRISMATIC: Joint("prismatic", _tidy(axis), limits, info[6]),
        pybullet.JOINT_FIXED: None,
    }[kind]
    return Link(parent + 1, joint, _tidy(pivot), _tidy((-x, -y, -z, w)), *_properties(body, number))


def _properties(body: Body, number: int) -> tuple[Numbers, float, Numbers, float, Numbers, tuple[float, float] | None]:
    """The fields of a `Link` from `centre` on."""
    mass, friction, inertia, centre, principal_axes, _, _, _, damping, stiffness, *_ = body.getDynamicsInfo(number - 1)
    softness = (stiffness, damping) if stiffness > 0 else None
    return _tidy(_rotation(principal_axes).T @ centre), mass, inertia, friction, _tidy(principal_axes), softness


def _shapes(implicit: Body, plain: Body, link: int) -> Iterator[Shape]:
    """PyBullet gives the vertices of all of a link's meshes together, so they become one hull."""
    has_hull = False
    for _, _, kind, size, _, centre, orientation in implicit.getCollisionShapeData(link - 1):
        length, radius, rim = size[0], size[1], 0.0
        if kind == pybullet.GEOM_MESH:
            if not has_hull:
                vertices = tuple(dict.fromkeys(implicit.getMeshData(link - 1)[1]))
                yield Shape(link, vertices, _MARGIN, _threshold(plain, link))
            has_hull = True
            continue
        if kind == pybullet.GEOM_BOX:
            corners, radius = np.array(list(product((0.5, -0.5), repeat=3))) * size, 0.0
        elif kind == pybullet.GEOM_SPHERE:
            corners = np.zeros((1, 3))
        else:
            if kind == pybullet.GEOM_CYLINDER:
                length, radius, rim = length - 2 * _MARGIN, _MARGIN, radius - _MARGIN
            corners = np.array([[0, 0, -length / 2], [0, 0, length / 2]])
        vertices = tuple(_tidy(centre + _rotation(orientation) @ corner) for corner in corners)
        yield Shape(link, vertices, radius, _threshold(plain, link), rim)


def _threshold(body: Body, link: int) -> float:
    """Bounds are given in world axes, so this turns the body until the link's frame has those."""

    def pose() -> Any:
        return body.getLinkState(link - 1, computeForwardKinematics=1) if link else body.getBasePositionAndOrientation()

    body.resetBasePositionAndOrientation((0, 0, 0), (0, 0, 0, 1))
    x, y, z, w = pose()[1]
    body.resetBasePositionAndOrientation((0, 0, 0), (-x, -y, -z, w))
    centre = pose()[0]
    low, high = np.array(body.getAABB(link - 1)) - centre
    return _THRESHOLD_SHARE * float(np.linalg.norm(high - low) + np.linalg.norm(high + low)) / 2


def _pairs(model: Model) -> Iterator[tuple[int, int]]:
    """Bullet takes the earlier link first, unless its shape is a lone one at its origin and so is not a compound."""
    for (first, shape), (second, other) in combinations(enumerate(model.shapes), 2):
        if other.link not in model.tree.subtrees[shape.link]:
            alone = sum(each.link == shape.link for each in model.shapes) == 1
            centred = not any(model.links[shape.link].centre) and not np.sum(shape.vertices, axis=0).any()
            yield (second, first) if alone and centred else (first, second)


def _rotation(quaternion: Numbers) -> Any:
    return np.reshape(pybullet.getMatrixFromQuaternion(quaternion), (3, 3))


def _tidy(numbers: Any) -> Numbers:
    """Without rounding errors around 0 and 1, which would keep the compiler from dropping terms."""
    return tuple(float(round(x) if abs(x - round(x)) < 1e-12 else x) for x in numbers)
