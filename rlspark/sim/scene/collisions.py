"""Which of the robot's links hit each other. Links that are welded together count as one part."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

import mujoco

from rlspark.errors import InputError
from rlspark.sim.outlines import solid_geoms
from rlspark.sim.scene.draft import Draft, find_links
from rlspark.sim.scene.settings import SceneSettings
from rlspark.sim.simulation import Array

_MASK_BITS = 15

Pair = tuple[int, int]


def filter_collisions(draft: Draft, settings: SceneSettings, qpos: Array, was_floating: bool) -> None:
    excluded = list(named_pairs(draft, settings.exclude_collisions))
    if not (draft.is_mjcf if settings.self_collision is None else settings.self_collision):
        if excluded:
            raise InputError(f"No links of {draft.name} collide, so none can be excluded. Give self_collision=True.")
        _turn_off(draft)
    elif draft.is_mjcf:
        # MuJoCo lets a link pass through its parent only if that parent moves.
        bolted = [pair for pair in _neighbours(draft) if was_floating and draft.model.body_weldid[pair[1]] == 0]
        _exclude(draft, excluded + bolted)
    else:
        _exclude(draft, [*excluded, *_neighbours(draft)])
        draft.compile()
        _exclude_overlaps(draft, qpos)


def _turn_off(draft: Draft) -> None:
    """Moves the robot's affinities to higher bits of its types, which only the scene's geoms have an affinity for."""
    model, is_ours = draft.model, draft.is_robot_geom
    if ((model.geom_contype | model.geom_conaffinity) >> _MASK_BITS).any():
        raise InputError(f"For self_collision=False, each contype and conaffinity must be below {2**_MASK_BITS}.")
    for geom in draft.spec.geoms:
        if is_ours[geom.id]:
            geom.contype, geom.conaffinity = geom.contype | geom.conaffinity << _MASK_BITS, 0
        else:
            geom.conaffinity |= geom.contype << _MASK_BITS
    _delete_pairs(draft, set(product(draft.links, draft.links)) if model.npair else set())


def named_pairs(draft: Draft, patterns: Iterable[tuple[str, str]]) -> Iterator[Pair]:
    names = [draft.model.body(link).name for link in draft.links]
    for pair in patterns:
        first, second = ([draft.links[place] for place in find_links(draft.name, names, each)] for each in pair)
        yield from product(first, second)


def _parts(draft: Draft) -> dict[int, list[int]]:
    """The links with collision shapes, by the body that they are welded to."""
    model, parts = draft.model, defaultdict(list)
    for link in sorted(set(model.geom_bodyid[solid_geoms(model) & draft.is_robot_geom].tolist())):
        parts[int(model.body_weldid[link])].append(link)
    return dict(parts)


def _carriers(model: mujoco.MjModel, body: int) -> Iterator[int]:
    """The parts that a body hangs on, nearest first."""
    part = int(model.body_weldid[body])
    while part:
        part = int(model.body_weldid[model.body_parentid[part]])
        yield part


def _neighbours(draft: Draft) -> Iterator[Pair]:
    """Each part with the one that it hangs on. In a URDF, a link with no shape between two joints parts nothing."""
    parts = _parts(draft)
    for part in parts:
        carriers = (each for each in _carriers(draft.model, part) if each in parts or draft.is_mjcf)
        if (carrier := next(carriers, None)) is not None:
            yield part, carrier


def _exclude_overlaps(draft: Draft, qpos: Array) -> None:
    """A URDF has no filters, and its shapes often reach past the next link into the one after."""
    model, data, is_ours = draft.model, draft.posed(qpos), draft.is_robot_geom
    mujoco.mj_collision(model, data)
    geoms = data.contact.geom[(data.contact.dist < 0) & is_ours[data.contact.geom].all(axis=1)]
    overlaps = sorted({(min(pair), max(pair)) for pair in model.geom_bodyid[geoms].tolist()})
    in_line = [pair for pair in overlaps if model.body_weldid[pair[0]] in _carriers(model, pair[1])]
    _exclude(draft, in_line)
    notes = {
        "These links overlap at the start and one carries the other, so they pass through each other": in_line,
        "These links overlap at the start and push apart, unless they are in exclude_collisions": [
            pair for pair in overlaps if pair not in in_line
        ],
    }
    for text, pairs in notes.items():
        if pairs:
            named = (f"{model.body(first).name} and {model.body(second).name}" for first, second in pairs)
            draft.repairs.append(f"{text}: {', '.join(named)}.")


def _exclude(draft: Draft, pairs: Iterable[Pair]) -> None:
    model, parts = draft.model, _parts(draft)
    welded = {(int(model.body_weldid[first]), int(model.body_weldid[second])) for first, second in pairs}
    links = {
        (min(pair), max(pair))
        for first, second in welded
        if first != second
        for pair in product(parts.get(first, ()), parts.get(second, ()))
    }
    for first, second in sorted(links):
        draft.spec.add_exclude(bodyname1=model.body(first).name, bodyname2=model.body(second).name)
    if draft.is_mjcf:
        _delete_pairs(draft, links)


def _delete_pairs(draft: Draft, links: set[Pair]) -> None:
    """An MJCF file's explicit pairs pass every filter."""
    for pair in list(draft.spec.pairs):
        first, second = sorted(int(draft.model.geom(name).bodyid[0]) for name in (pair.geomname1, pair.geomname2))
        if (first, second) in links:
            draft.spec.delete(pair)
