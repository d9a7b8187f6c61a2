"""Vectors, rotations and spatial vectors, on traced values or plain floats.

A spatial vector is its angular part followed by its linear part, as in Featherstone, Rigid Body Dynamics Algorithms
(2008), chapter 2. A quaternion is x, y, z, w.
"""

import numpy as np

from rlspark.sim.compiler import Scalar, Vector, atan2, clip, maximum, polynomial, select, sin_cos, sqrt, vector

ZERO = vector(0.0, 0.0, 0.0)
IDENTITY = np.eye(3).astype(object)
UP = IDENTITY[2]


def join(*parts: Vector | Scalar) -> Vector:
    """One vector of the elements of all the parts."""
    return vector(*(x for part in parts for x in (part.flat if isinstance(part, np.ndarray) else [part])))


def dot(a: Vector, b: Vector) -> Scalar:
    """`a @ b` in three partial sums, which a CPU works on at once. For long vectors."""
    return sum(a[start::3] @ b[start::3] for start in range(min(3, len(a))))


def norm(a: Vector) -> Scalar:
    return sqrt(a @ a)


def cross(a: Vector, b: Vector) -> Vector:
    return vector(a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


def sign(x: Scalar) -> Scalar:
    """That of zero is 1."""
    return select(x < 0, -1.0, 1.0)


def largest(a: Vector) -> Vector:
    """A 1 in the place of the largest of three, and 0 in the others. A product with it picks that place."""
    first = select((a[0] >= a[1]) & (a[0] >= a[2]), 1.0, 0.0)
    second = select(a[1] >= a[2], 1 - first, 0.0)
    return vector(first, second, 1 - first - second)


def perpendicular(unit: Vector) -> Vector:
    """The unit vector across it that is nearest to y, or to z where it is itself near y."""
    start = select(abs(unit[1]) < 0.5, IDENTITY[1], UP)
    across = start - unit * (unit @ start)
    return join(across * (1 / norm(across)))


def nearest_on_segments(
    middle: Vector, axis: Vector, half: Scalar, other_middle: Vector, other_axis: Vector, other_half: Scalar
) -> tuple[Vector, Vector]:
    """The nearest points of two segments, each given by its middle, a unit vector along it and half its length."""
    offset, cosine = other_middle - middle, axis @ other_axis
    both = cross(axis, other_axis)
    unbounded = cross(offset, other_axis) @ both / maximum(both @ both, 1e-14)
    other_share = clip(clip(unbounded, -half, half) * cosine - offset @ other_axis, -other_half, other_half)
    share = clip(offset @ axis + other_share * cosine, -half, half)
    return middle + axis * share, other_middle + other_axis * other_share


def cross_motion(a: Vector, b: Vector) -> Vector:
    """The rate of change of the spatial motion `b` that is carried along at the velocity `a` (equation 2.33)."""
    return join(cross(a[:3], b[:3]), cross(a[:3], b[3:]) + cross(a[3:], b[:3]))


def cross_force(velocity: Vector, force: Vector) -> Vector:
    """The same for a spatial force or momentum (equation 2.34)."""
    spin, drift = velocity[:3], velocity[3:]
    return join(cross(spin, force[:3]) + cross(drift, force[3:]), cross(spin, force[3:]))


def point_velocity(velocity: Vector, point: Vector) -> Vector:
    return join(velocity[3:] + cross(velocity[:3], point))


def force_at(point: Vector, force: Vector) -> Vector:
    """The spatial force of a linear force that acts at `point`."""
    return join(cross(point, force), force)


def motion_at(motion: Vector, arm: Vector) -> Vector:
    """A spatial motion about another origin, which is at `arm` from its own."""
    return join(motion[:3], point_velocity(motion, arm))


def force_from(force: Vector, arm: Vector) -> Vector:
    """A spatial force about another origin, from which its own is at `arm`."""
    return join(force[:3] + cross(arm, force[3:]), force[3:])


def inertia_from(inertia: Vector, arm: Vector) -> Vector:
    """The same for a symmetric 6 by 6 matrix that maps motions to forces."""
    half_moved = np.column_stack([force_from(column, arm) for column in inertia.T])
    return symmetric(vector(*(force_from(row, arm) for row in half_moved)))


def symmetric(matrix: Vector) -> Vector:
    """The matrix with its upper triangle mirrored, so that the lower one is never computed."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)


def axis_rotation(axis: Vector, angle: Scalar) -> Vector:
    """Rodrigues' formula, for a unit axis."""
    sin, cos = sin_cos(angle)
    along = np.outer(axis, axis)
    rotation: Vector = along + (IDENTITY - along) * cos + vector(*(cross(row, axis) for row in IDENTITY)) * sin
    return rotation


def quaternion_rotation(quaternion: Vector) -> Vector:
    x, y, z, w = quaternion
    return vector(
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    )


def compose(a: Vector, b: Vector) -> Vector:
    """The quaternion of the rotation `b` followed by `a`."""
    return join(b[:3] * a[3] + a[:3] * b[3] + cross(a[:3], b[:3]), a[3] * b[3] - a[:3] @ b[:3])


def inverse(quaternion: Vector) -> Vector:
    return join(-quaternion[:3], quaternion[3])


def rotation_vector(quaternion: Vector) -> Vector:
    """The axis times the angle, the short way round."""
    sine, cosine = norm(quaternion[:3]), quaternion[3]
    angle = 2 * atan2(sine, abs(cosine))
    return join(quaternion[:3] * (select(cosine < 0, -angle, angle) / maximum(sine, 1e-15)))


def turn(quaternion: Vector, rotation: Vector) -> Vector:
    """The quaternion after a rotation vector of under a radian, in world axes (Grassia, 1998)."""
    half = rotation * 0.5
    axis = half * polynomial(half @ half, [1, -1 / 6, 1 / 120, -1 / 5040])
    cos = polynomial(half @ half, [1, -1 / 2, 1 / 24, -1 / 720])
    imaginary, real = quaternion[:3], quaternion[3]
    turned = join(imaginary * cos + axis * real + cross(axis, imaginary), cos * real - axis @ imaginary)
    return join(turned * (1 / norm(turned)))
