"""MuJoCo's soft constraints (Todorov, 2014). Each is a convex cost of its residual, J x less a reference acceleration.

Minus the cost's slope is the constraint's force.
"""

from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from rlspark.sim.algebra import join, symmetric
from rlspark.sim.compiler import Scalar, Vector, clip, maximum, minimum, power, select, sqrt, vector
from rlspark.sim.mujoco.model import is_disabled

_ONE = vector(1.0)

# MuJoCo puts this in the place of one whose two numbers are in different formats.
_DEFAULT_SOLREF = 0.02, 1.0


class Softness(NamedTuple):
    """A solref and a solimp. The impedance goes from `least` to `most` as the violation grows to `width`."""

    spring: Scalar
    damping: Scalar
    least_slack: Scalar
    """One less the impedance, of which float32 would keep too few digits."""
    most_slack: Scalar
    inverse_width: Scalar
    midpoint: Scalar
    exponent: Scalar

    @classmethod
    def of(cls, model: mujoco.MjModel, solref: NDArray[np.float64], solimp: NDArray[np.float64]) -> "Softness":
        least, most, midpoint = np.clip(solimp[[0, 1, 3]], mujoco.mjMINIMP, mujoco.mjMAXIMP).tolist()
        first, second = solref.tolist() if (solref[0] > 0) == (solref[1] > 0) else _DEFAULT_SOLREF
        if first > 0:
            seconds = first if is_disabled(model, "refsafe") else max(first, 2 * model.opt.timestep)
            spring, damping = 1 / (most * seconds * second) ** 2, 2 / (most * seconds)
        else:
            spring, damping = -first / most**2, -second / most
        width, exponent = float(solimp[2]), max(float(solimp[4]), 1.0)
        if width <= mujoco.mjMINVAL:
            least = most = (least + most) / 2
            width = 1.0
        return cls(spring, damping, 1 - least, 1 - most, 1 / width, midpoint, exponent)

    def at(self, violation: Scalar, invweight: Scalar) -> tuple[Scalar, Scalar]:
        """The cost's curvature, and the acceleration that the reference asks for each unit of violation."""
        depth = minimum(abs(violation) * self.inverse_width, 1.0)
        is_early = depth <= self.midpoint
        span = select(is_early, self.midpoint, 1 - self.midpoint)
        curve = power(select(is_early, depth, 1 - depth) / span, self.exponent) * span
        slack = self.most_slack + select(is_early, 1 - curve, curve) * (self.least_slack - self.most_slack)
        return (1 - slack) / maximum(slack * invweight, 1e-15), (1 - slack) * self.spring


class Response(NamedTuple):
    """A cost's slope, and its Hessian as a sum of outer products, each with a weight."""

    slope: Vector
    curvatures: list[tuple[Scalar, Vector]]

    def change(self, move: Vector) -> Vector:
        """The change of slope that the Hessian forecasts."""
        return join(sum(direction * (weight * (direction @ move)) for weight, direction in self.curvatures))

    def along(self, move: Vector) -> Vector:
        """The first and the second derivative in one direction."""
        second = sum(weight * (direction @ move) * (direction @ move) for weight, direction in self.curvatures)
        return vector(self.slope @ move, second)

    @property
    def hessian(self) -> Vector:
        return symmetric(np.sum([np.outer(direction * weight, direction) for weight, direction in self.curvatures], 0))


def two_sided(curvature: Scalar, residual: Vector) -> Response:
    """An equality."""
    return Response(residual * curvature, [(curvature, _ONE)])


def one_sided(curvature: Scalar, residual: Vector) -> Response:
    """A limit, or a contact without friction."""
    return two_sided(select(residual[0] < 0, curvature, 0.0), residual)


def bounded(curvature: Scalar, most: Scalar, residual: Vector) -> Response:
    """Dry friction, which holds up to a force of `most`."""
    slope = residual[0] * curvature
    return Response(vector(clip(slope, -most, most)), [(select(abs(slope) < most, curvature, 0.0), _ONE)])


def pyramid(curvature: Scalar, frictions: Vector, residual: Vector) -> Response:
    """A contact that is a one-sided constraint along each edge of its pyramid. The normal comes first."""
    normal, *others = np.eye(len(residual)).astype(object)
    edges = [normal + axis * signed for axis, mu in zip(others, frictions, strict=True) for signed in (mu, -mu)]
    weights = [select(edge @ residual < 0, curvature, 0.0) for edge in edges]
    curvatures = list(zip(weights, edges, strict=True))
    return Response(join(sum(edge * (weight * (edge @ residual)) for weight, edge in curvatures)), curvatures)


def cone(curvature: Scalar, scales: Vector, residual: Vector) -> Response:
    """A contact with an elliptic cone, which `scales` make round. The first of them is also that cone's steepness.

    The cost is half the squared distance to it. Inside, the surfaces part. Behind its tip they stick, and else slide.
    """
    scaled, mu = residual * scales, scales[0]
    slip = sqrt(maximum(scaled[1:] @ scaled[1:], 1e-24))
    inverse_slip = 1 / slip
    way = scaled[1:] * inverse_slip * scales[1:]
    outside = scaled[0] - slip * mu
    sticks = scaled[0] * mu + slip <= 0
    sticking = select(sticks, curvature, 0.0)
    sliding = select(sticks | (outside >= 0), 0.0, curvature / (1 + mu * mu))
    inward = join(mu, way * -mu)
    turning = sliding * outside * -mu * inverse_slip
    axes = np.eye(len(residual)).astype(object)
    weights = join(sticking, *[sticking + turning] * len(way)) * (scales * scales)
    curvatures = [(sliding, inward), (-turning, join(0.0, way)), *zip(weights, axes, strict=True)]
    return Response(inward * (sliding * outside) + scaled * scales * sticking, curvatures)
