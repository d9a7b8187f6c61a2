"""The lengths of joints and tendons, on which springs, limits, equalities and actuators all act."""

from itertools import pairwise
from typing import NamedTuple

import mujoco

from rlspark.sim.algebra import force_at, norm
from rlspark.sim.compiler import Scalar, maximum
from rlspark.sim.mujoco.kinematics import Jacobian, Kinematics, combined
from rlspark.sim.mujoco.model import addresses, known


class Length(NamedTuple):
    value: Scalar
    jacobian: Jacobian


def joint_length(kinematics: Kinematics, joint: int) -> Length:
    """Of a hinge or a slide."""
    address, dof = addresses(kinematics.model, joint)
    return Length(kinematics.positions[address], {dof: 1.0})


def tendon_length(kinematics: Kinematics, tendon: int) -> Length:
    """Of a fixed tendon, or of one that runs straight from site to site."""
    model = kinematics.model
    path = range(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    if model.wrap_type[path[0]] == mujoco.mjtWrap.mjWRAP_JOINT:
        parts = [(float(model.wrap_prm[step]), joint_length(kinematics, model.wrap_objid[step])) for step in path]
    else:
        parts = [(1.0, _distance(kinematics, *sites)) for sites in pairwise(model.wrap_objid[path])]
    value = sum(part.value * weight for weight, part in parts)
    return Length(value, combined(*((weight, part.jacobian) for weight, part in parts)))


def _distance(kinematics: Kinematics, first_site: int, second_site: int) -> Length:
    model, sites = kinematics.model, [first_site, second_site]
    bodies = model.site_bodyid[sites]
    first, second = (kinematics.frames[body] for body in bodies)
    start, end = first.point(known(model.site_pos[first_site])), second.point(known(model.site_pos[second_site]))
    line = end - start + (second.origin_from(first.root) - first.origin)
    direction = line * (1 / maximum(norm(line), 1e-15))
    pulls = (
        kinematics.jacobian(body, force_at(point, direction)) for body, point in zip(bodies, (start, end), strict=True)
    )
    return Length(norm(line), combined(*zip((-1.0, 1.0), pulls, strict=True)))
