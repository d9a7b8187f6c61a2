"""Joins a URDF's links into a tree, and refuses what is not one."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import Element

from rlspark.errors import InputError
from rlspark.sim.files.urdf.elements import Joint, Link, read_joint, read_link

MAX_LINKS = 1000

# Other programs' additions to URDF.
_LOOPS = ("loop", "loop_joint", "constraint", "drake:linear_bushing_rpy", "drake:ball_constraint")
_USE_MJCF = "Describe the robot in MJCF, where an <equality> closes a loop."


def read_tree(root: Element, path: object) -> list[Link]:
    """The links, depth first from the root, and siblings in the order of their joints."""
    for tag in ("link", "joint"):
        for name, count in Counter(element.get("name") for element in root.findall(tag)).items():
            if not name or count > 1:
                raise InputError(f"Each {tag} of {path} needs a name of its own, and {count} have {name or 'none'}.")
    if (count := len(root.findall("link"))) > MAX_LINKS:
        raise InputError(f"{path} has {count:,} links. The limit is {MAX_LINKS:,}.")
    for element in (each for each in root if each.tag in _LOOPS):
        raise InputError(f"{path} closes a loop with <{element.tag}>. {_USE_MJCF}")
    colours = {each.get("name"): each for each in root.iter("material") if each.find("color") is not None}
    links = {}
    for element in root.findall("link"):
        with _naming(element, path):
            links[element.attrib["name"]] = read_link(element, colours)
    for element in root.findall("joint"):
        with _naming(element, path):
            _connect(read_joint(element), links)
    return _depth_first(links, path)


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
        raise InputError(f"gives link {joint.child} a second parent, a closed loop. {_USE_MJCF}")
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
