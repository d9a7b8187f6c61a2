"""A URDF's links and joints as checked values. What is missing, impossible or no number is refused by name."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from rlspark.core.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.sim.files.bundle import Contact

MAX_LINKS = 1000

SINGLE_AXIS = ("revolute", "continuous", "prismatic")
_JOINT_KINDS = (*SINGLE_AXIS, "fixed", "floating", "planar", "spherical")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.ASCII | re.IGNORECASE)


class Pose(NamedTuple):
    position: Array
    quaternion: Array  # In MuJoCo's order: w, x, y, z.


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
    """`inertia` is the matrix about `centre`, in the link's axes. The root has no `joint`."""

    name: str
    mass: float
    centre: Array
    inertia: Array
    collisions: list[Shape]
    visuals: list[Shape]
    contact: Contact
    joint: Joint | None = None
    children: list["Link"] = field(default_factory=list)


def read_tree(root: Element, path: object) -> list[Link]:
    """The links, depth first from the root, and siblings in the order of their joints."""
    for tag in ("link", "joint"):
        for name, count in Counter(element.get("name") for element in root.findall(tag)).items():
            if not name or count > 1:
                raise InputError(f"Each {tag} of {path} needs a name of its own, and {count} have {name or 'none'}.")
    if (count := len(root.findall("link"))) > MAX_LINKS:
        raise InputError(f"{path} has {count:,} links. The limit is {MAX_LINKS:,}.")
    colours = {each.get("name"): each for each in root.iter("material") if each.find("color") is not None}
    links = {}
    for element in root.findall("link"):
        with _naming(element, path):
            links[element.attrib["name"]] = _link(element, colours)
    for element in root.findall("joint"):
        with _naming(element, path):
            _connect(_joint(element), links)
    ordered = _depth_first(links, path)
    _check_mimics({link.joint.name: link.joint for link in ordered if link.joint}, path)
    return ordered


@contextmanager
def _naming(element: Element, path: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{element.tag.capitalize()} {element.get('name')} of {path} {error}") from None


def _connect(joint: Joint, links: dict[str, Link]) -> None:
    for name in (joint.parent, joint.child):
        if name not in links:
            raise InputError(f"names the link {name}, which the file does not have.")
    if links[joint.child].joint:
        raise InputError(
            f"gives link {joint.child} a second parent, a closed loop. Describe the robot in MJCF, with an <equality>."
        )
    links[joint.child].joint = joint
    links[joint.parent].children.append(links[joint.child])


def _depth_first(links: dict[str, Link], path: object) -> list[Link]:
    waiting = [link for link in links.values() if link.joint is None]
    if len(waiting) != 1:
        roots = ", ".join(link.name for link in waiting) or "none"
        raise InputError(f"{path} needs one link with no parent, and has {roots}.")
    ordered = []
    while waiting:
        ordered.append(waiting.pop())
        waiting += reversed(ordered[-1].children)
    if ring := links.keys() - {link.name for link in ordered}:
        raise InputError(f"These links of {path} hang on each other in a closed loop: {', '.join(sorted(ring))}.")
    return ordered


def _check_mimics(joints: dict[str, Joint], path: object) -> None:
    for first in joints.values():
        joint, seen = first, {first.name}
        while joint.mimic:
            subject = f"Joint {joint.name} of {path} mimics {joint.mimic.leader}"
            if joint.mimic.leader not in joints or joints[joint.mimic.leader].kind not in SINGLE_AXIS:
                raise InputError(f"{subject}, and the file has no joint of that name that turns or slides.")
            if joint.mimic.leader in seen:
                raise InputError(f"{subject}, which follows it in turn. Remove one <mimic>.")
            joint = joints[joint.mimic.leader]
            seen.add(joint.name)


def _link(element: Element, colours: dict[str | None, Element]) -> Link:
    mass, frame, inertia = 0.0, _pose(None), np.zeros((3, 3))
    if (inertial := _only(element, "inertial")) is not None:
        mass, frame = _amount(_needed(inertial, "mass"), "value"), _pose(inertial)
        moments = _needed(inertial, "inertia")
        xx, yy, zz = (_number(moments, name) for name in ("ixx", "iyy", "izz"))
        xy, xz, yz = (_number(moments, name, 0) for name in ("ixy", "ixz", "iyz"))
        mujoco.mju_quat2Mat((rotation := np.empty((3, 3))).reshape(9), frame.quaternion)
        inertia = rotation @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ rotation.T
    visuals = []
    for visual in element.findall("visual"):
        with suppress(InputError):  # Training needs no visual shape.
            visuals.append(_shape(visual)._replace(colour=_colour(visual, colours)))
    tags = {name: element.find(f"contact/{name}") for name in Contact._fields}
    return Link(
        name=element.attrib["name"],
        mass=mass,
        centre=frame.position,
        inertia=inertia,
        collisions=[_shape(collision) for collision in element.findall("collision")],
        visuals=visuals,
        contact=Contact(**{name: _amount(tag, "value") for name, tag in tags.items() if tag is not None}),
    )


def _shape(element: Element) -> Shape:
    if len(geometry := _needed(element, "geometry")) != 1:
        raise InputError(f"has a <geometry> with {len(geometry)} shapes. Give each <{element.tag}> one.")
    shape = geometry[0]
    match shape.tag:
        case "mesh":
            scale = _numbers(shape, "scale", 3, 1)
            if not scale.all():
                raise InputError(f'has <mesh scale="{shape.get("scale")}">, which leaves nothing of the mesh.')
            return Shape("mesh", _pose(element), scale, tuple(shape.get("filename", "").split()))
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


def _joint(element: Element) -> Joint:
    if (kind := element.get("type")) not in _JOINT_KINDS:
        raise InputError(f"has the type {kind}. The types are {', '.join(_JOINT_KINDS)}.")
    axis = np.array([1.0, 0, 0])
    if kind in (*SINGLE_AXIS, "planar") and (given := _only(element, "axis")) is not None:
        axis = _numbers(given, "xyz", 3)
        if not axis.any():
            raise InputError("has an <axis> of 0 0 0. Give its direction.")
    mimic = None
    if kind in SINGLE_AXIS and (given := _only(element, "mimic")) is not None:
        mimic = Mimic(given.get("joint", ""), _number(given, "multiplier", 1), _number(given, "offset", 0))
    lower, upper, effort, velocity = _limits(element, kind, is_driven=mimic is None)
    dynamics = _only(element, "dynamics")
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
    lower, upper = -math.inf, math.inf
    has_range = kind in ("revolute", "prismatic")
    limit = _needed(joint, "limit") if has_range else _only(joint, "limit")
    if limit is None or kind not in SINGLE_AXIS:
        return lower, upper, math.inf, math.inf
    if has_range:
        lower, upper = (_number(limit, name, 0, may_be_infinite=True) for name in ("lower", "upper"))
    effort, velocity = (abs(_number(limit, name, math.inf, may_be_infinite=True)) for name in ("effort", "velocity"))
    zeros = {"lower and upper": lower == upper == 0, "effort": effort == 0, "velocity": velocity == 0}
    if is_driven and any(zeros.values()):
        names = ", ".join(name for name, is_zero in zeros.items() if is_zero)
        raise InputError(
            f"cannot move, because its <limit> has 0 for {names}, as exporters leave it. "
            'Fill in the true values, or give the joint type="fixed".'
        )
    if lower >= upper:
        lower, upper = -math.inf, math.inf
    return lower, upper, effort or math.inf, velocity or math.inf


def _pose(element: Element | None) -> Pose:
    if element is None or (origin := _only(element, "origin")) is None:
        return Pose(np.zeros(3), np.array([1.0, 0, 0, 0]))
    mujoco.mju_euler2Quat(quaternion := np.empty(4), _numbers(origin, "rpy", 3, 0), "XYZ")
    return Pose(_numbers(origin, "xyz", 3, 0), quaternion)


def _only(element: Element, tag: str) -> Element | None:
    return element.find(tag)


def _needed(element: Element, tag: str) -> Element:
    if (found := _only(element, tag)) is None:
        raise InputError(f"needs a <{tag}> in its <{element.tag}>.")
    return found


def _numbers(
    element: Element, attribute: str, count: int, default: float | None = None, may_be_infinite: bool = False
) -> Array:
    if (text := element.get(attribute)) is None:
        if default is None:
            raise InputError(f"needs {attribute} in its <{element.tag}>.")
        return np.full(count, default, float)
    words = text.split()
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
