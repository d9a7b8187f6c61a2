"""Elementary functions to about the precision of float32, from arithmetic alone, so that no math library has a say."""

import math
from collections.abc import Sequence

from rlspark.sim.compiler.values import Scalar, Value, compute, equal, maximum, minimum, nearest_integer, select, sqrt

_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(7)]
_ARCTANGENT = [(-1) ** k / (2 * k + 1) for k in range(8)]
_INVERSE_TANH = [1 / (2 * k + 1) for k in range(8)]
_EXPONENTIAL = [1 / math.factorial(k) for k in range(9)]
# The logarithm of 2, in a part that is short enough for its multiples to be exact, and the rest.
_LOG_2_HIGH = 355 / 512
_LOG_2_LOW = -2.1219444005469057e-4
_LOG_2 = _LOG_2_HIGH + _LOG_2_LOW


def clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    """A NaN stays one."""
    return minimum(maximum(x, low), high)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """By Horner's rule. The constant term comes first."""
    total: Scalar = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def power(x: Scalar, exponent: Scalar) -> Scalar:
    """For x in [0, 1] and an exponent in [1, 8]. To about 1e-5, unless the exponent is a known whole number."""
    if isinstance(exponent, float) and exponent.is_integer():
        return polynomial(x, [0.0] * int(exponent) + [1.0])
    root = sqrt(sqrt(sqrt(sqrt(maximum(x, 1e-6)))))
    ratio = (root - 1) / (root + 1)
    logarithm = 32 * ratio * polynomial(ratio * ratio, _INVERSE_TANH)
    result = polynomial(logarithm * exponent * (1 / 64), _EXPONENTIAL)
    for _ in range(6):
        result = result * result
    return result


def exp(x: Value) -> Scalar:
    """A power of two times a Taylor series. It is 0 below -87.7, and infinite above 88.4."""
    x = clip(x, -88.0, 89.0)
    doublings = nearest_integer(x / _LOG_2)
    rest = x - doublings * _LOG_2_HIGH - doublings * _LOG_2_LOW
    return polynomial(rest, _EXPONENTIAL[:8]) * compute("power_of_two", doublings)


def log(x: Value) -> Scalar:
    """From the series of the inverse tanh, once a power of two has brought x near 1."""
    doublings = clip(compute("exponent", x * math.sqrt(2)), -126.0, 126.0)
    near_one = x * compute("power_of_two", -doublings)
    ratio = (near_one - 1) / (near_one + 1)
    result = doublings * _LOG_2 + 2 * ratio * polynomial(ratio * ratio, _INVERSE_TANH[:5])
    return select(x > 0, select(x < math.inf, result, x), select(equal(x, 0.0), -math.inf, math.nan))


def sin_cos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """From the Taylor series of half the angle, once whole turns are taken off."""
    half = 0.5 * angle - math.pi * nearest_integer(angle / math.tau)
    sin, cos = half * polynomial(half * half, _SINE), polynomial(half * half, _COSINE)
    return 2 * sin * cos, 1 - 2 * sin * sin


def atan2(y: Scalar, x: Scalar) -> Scalar:
    """From the Taylor series of half the angle, reflected into the first octant."""
    steep = abs(y) > abs(x)
    tangent = select(steep, abs(x), abs(y)) / maximum(select(steep, abs(y), abs(x)), 1e-30)
    half = tangent / (1 + sqrt(1 + tangent * tangent))
    angle = 2 * half * polynomial(half * half, _ARCTANGENT)
    angle = select(steep, math.pi / 2 - angle, angle)
    angle = select(x < 0, math.pi - angle, angle)
    return select(y < 0, -angle, angle)


def tanh(x: Scalar) -> Scalar:
    """Lambert's continued fraction gives tanh(x / 2) as p / q, and the double-angle formula the rest."""
    half = 0.5 * clip(x, -9.0, 9.0)
    p = half * polynomial(half * half, [135135, 17325, 378, 1])
    q = polynomial(half * half, [135135, 62370, 3150, 28])
    return clip(2 * p * q / (p * p + q * q), -1.0, 1.0)
