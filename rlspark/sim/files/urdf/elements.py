"""A URDF's links and joints as checked values. What is missing, impossible or no number is refused by name."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.sim.files.records import Contact

SINGLE_AXIS = ("revolute", "continuous", "prismatic")
_JOINT_KINDS = (*SINGLE_AXIS, "fixed", "floating", "planar", "spherical")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.ASCII | re.IGNORECASE)


class Pose(NamedTuple):
    position: Array
    quaternion: Array  # In MuJoCo's order: w, x, y, z.

    @classmethod
    def identity(cls) -> "Pose":
        return cls(np.zeros(3), np.array([1.0, 0, 0, 0]))

    @property
    def rotation(self) -> Array:
        mujoco.mju_quat2Mat(matrix := np.empty(9), self.quaternion)
        return matrix.reshape(3, 3)

    def then(self, inner: "Pose") -> "Pose":
        mujoco.mju_mulQuat(quaternion := np.empty(4), self.quaternion, inner.quaternion)
        return Pose(self.position + self.rotation @ inner.position, quaternion)


class Shape(NamedTuple):
    """`size` is in MuJoCo's terms. For a mesh it is the scale, and `keys` are its parts in the bundle."""

    kind: str
    pose: Pose
    size: Array
    keys: tuple[str, ...] = ()
    colour: Array | None = None


class Mimic(NamedTuple):
    leader: str
    multiplier: float
    offset: float


@dataclass(frozen=True)
class Joint:
    """A limit that the joint lacks is infinite."""

    name: str
    kind: str
    parent: str
    child: str
    pose: Pose
    axis: Array
    lower: float
    upper: float
    effort: float
    velocity: float
    damping: float
    friction: float
    mimic: Mimic | None


@dataclass
class Link:
    """`moments` are the principal ones about `centre`, along the columns of `axes`. The root has no `joint`."""

    name: str
    mass: float
    centre: Array
    moments: Array
    axes: Array
    collisions: list[Shape]
    visuals: list[Shape]
    contact: Contact
    joint: Joint | None = None
    children: list["Link"] = field(default_factory=list)


def read_link(element: Element, colours: dict[str | None, Element]) -> Link:
    mass, frame, inertia = 0.0, Pose.identity(), np.zeros((3, 3))
    if (inertial := element.find("inertial")) is not None:
        mass, frame = _amount(_needed(inertial, "mass"), "value"), _pose(inertial)
        entries = _needed(inertial, "inertia")
        xx, yy, zz = (_number(entries, name) for name in ("ixx", "iyy", "izz"))
        if min(xx, yy, zz) < -1e-9:
            raise InputError(f"has a negative moment of inertia, {min(xx, yy, zz)}. Check ixx, iyy and izz.")
        xy, xz, yz = (_number(entries, name, 0) for name in ("ixy", "ixz", "iyz"))
        inertia = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    visuals = []
    for visual in element.findall("visual"):
        with suppress(InputError):  # Training needs no visual shape.
            visuals.append(_shape(visual)._replace(colour=_colour(visual, colours)))
    if (scaling := element.find("contact/inertia_scaling")) is not None:
        inertia *= _amount(scaling, "value")
    if element.find("collision[@concave='yes']") is not None:
        raise InputError("has a concave <collision>. Save its convex parts as the objects of an OBJ file.")
    tags = {name: element.find(f"contact/{name}") for name in Contact._fields}
    moments, axes = principal(inertia)
    return Link(
        name=element.attrib["name"],
        mass=mass,
        centre=frame.position,
        moments=moments,
        axes=frame.rotation @ axes,
        collisions=[_shape(collision) for collision in element.findall("collision")],
        visuals=visuals,
        contact=Contact(**{name: _amount(tag, "value") for name, tag in tags.items() if tag is not None}),
    )


def principal(inertia: Array) -> tuple[Array, Array]:
    """The principal moments in rising order, and the rotation whose columns are their axes."""
    moments, axes = np.linalg.eigh(inertia)
    return moments, axes * np.linalg.det(axes)


def _shape(element: Element) -> Shape:
    if len(geometry := _needed(element, "geometry")) != 1:
        raise InputError(f"has a <geometry> with {len(geometry)} shapes. Give each <{element.tag}> one.")
    shape = geometry[0]
    match shape.tag:
        case "mesh":
            scale = _numbers(shape, "scale", 3, 1)
            if not scale.all():
                raise InputError(f'has <mesh scale="{shape.get("scale")}">, which leaves nothing of the mesh.')
            if not (keys := tuple(shape.get("filename", "").split())):
                raise InputError("needs filename in its <mesh>.")
            return Shape("mesh", _pose(element), scale, keys)
        case "box":
            size = _numbers(shape, "size", 3) / 2
        case "sphere":
            size = _numbers(shape, "radius", 1)
        case "cylinder" | "capsule":
            size = np.array([_number(shape, "radius"), _number(shape, "length") / 2])
        case _:
            raise InputError(f"has a <{shape.tag}>. A shape is a box, sphere, cylinder, capsule or mesh.")
    if size.min() < 0:
        raise InputError(f"has a <{shape.tag}> of a negative size.")
    return Shape(shape.tag, _pose(element), np.resize(size, 3))


def _colour(visual: Element, colours: dict[str | None, Element]) -> Array | None:
    for material in visual.findall("material"):
        for colour in material.findall("color") or colours.get(material.get("name"), material).findall("color"):
            return _numbers(colour, "rgba", 4)
    return None


def read_joint(element: Element) -> Joint:
    if (kind := element.get("type")) not in _JOINT_KINDS:
        raise InputError(f"has the type {kind}. The types are {', '.join(_JOINT_KINDS)}.")
    axis = np.array([1.0, 0, 0])
    if kind in (*SINGLE_AXIS, "planar") and (given := element.find("axis")) is not None:
        axis = _numbers(given, "xyz", 3)
        if not axis.any():
            raise InputError("has an <axis> of 0 0 0. Give its direction.")
    mimic = None
    if kind in SINGLE_AXIS and (given := element.find("mimic")) is not None:
        mimic = Mimic(given.get("joint", ""), _number(given, "multiplier", 1), _number(given, "offset", 0))
    lower, upper, effort, velocity = _limits(element, kind, is_driven=mimic is None)
    dynamics = element.find("dynamics")
    return Joint(
        name=element.attrib["name"],
        kind=kind,
        parent=_needed(element, "parent").get("link", ""),
        child=_needed(element, "child").get("link", ""),
        pose=_pose(element),
        axis=axis / np.linalg.norm(axis),
        lower=lower,
        upper=upper,
        effort=effort,
        velocity=velocity,
        damping=0 if dynamics is None else _amount(dynamics, "damping", 0),
        friction=0 if dynamics is None else _amount(dynamics, "friction", 0),
        mimic=mimic,
    )


def _limits(joint: Element, kind: str, is_driven: bool) -> tuple[float, float, float, float]:
    """The lower and upper positions, the effort and the velocity."""
    has_range = kind in ("revolute", "prismatic")
    limit = _needed(joint, "limit") if has_range else joint.find("limit")
    if limit is None or kind not in SINGLE_AXIS:
        return -math.inf, math.inf, math.inf, math.inf
    lower, upper = -math.inf, math.inf
    if has_range and {"lower", "upper"} & limit.attrib.keys():
        lower, upper = (_number(limit, name, 0, may_be_infinite=True) for name in ("lower", "upper"))
    effort, velocity = (_number(limit, name, math.inf, may_be_infinite=True) for name in ("effort", "velocity"))
    blocked = {"lower": lower == upper, "upper": lower == upper, "effort": effort == 0, "velocity": velocity == 0}
    if is_driven and any(blocked.values()):
        values = " ".join(f'{name}="{limit.get(name, 0)}"' for name, blocks in blocked.items() if blocks)
        raise InputError(
            f"cannot move, because it has <limit {values}>, as exporters leave it. "
            'Fill in the true values, delete these for no limit, or give the joint type="fixed".'
        )
    if lower >= upper:  # PyBullet's way to say that there is no limit.
        lower, upper = -math.inf, math.inf
    # SDF's way is -1.
    return lower, upper, effort if effort > 0 else math.inf, velocity if velocity > 0 else math.inf


def _pose(element: Element) -> Pose:
    if (origin := element.find("origin")) is None:
        return Pose.identity()
    mujoco.mju_euler2Quat(quaternion := np.empty(4), _numbers(origin, "rpy", 3, 0), "XYZ")
    return Pose(_numbers(origin, "xyz", 3, 0), quaternion)


def _needed(element: Element, tag: str) -> Element:
    if (found := element.find(tag)) is None:
        raise InputError(f"needs a <{tag}> in its <{element.tag}>.")
    return found


def _numbers(
    element: Element, attribute: str, count: int, default: float | None = None, may_be_infinite: bool = False
) -> Array:
    if (text := element.get(attribute)) is None:
        if default is None:
            raise InputError(f"needs {attribute} in its <{element.tag}>.")
        return np.full(count, default, float)
    words = re.split(r",?\s+", text.strip())  # A comma before a space cannot be a decimal one.
    if len(words) == count and all(map(_NUMBER.fullmatch, words)):
        values = np.array(words, float)
        if may_be_infinite or np.isfinite(values).all():
            return values
    wanted = "a number, such as -1.5" if count == 1 else f"{count} numbers, such as -1.5, with spaces between them"
    raise InputError(f'has <{element.tag} {attribute}="{text}">. Write {wanted}.')


def _number(element: Element, attribute: str, default: float | None = None, may_be_infinite: bool = False) -> float:
    return float(_numbers(element, attribute, 1, default, may_be_infinite)[0])


def _amount(element: Element, attribute: str, default: float | None = None) -> float:
    if (value := _number(element, attribute, default)) < 0:
        raise InputError(f'has <{element.tag} {attribute}="{element.get(attribute)}">, which cannot be negative.')
    return value
