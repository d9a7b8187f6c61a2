"""Who sends which part of a vector to whom, so that every member ends with the sum.

Members form teams, first on each host and then across hosts. A team divides what its members hold among them, and
each adds up its own part. The parts then travel back the same way. So a member sends less than twice the vector and
receives as much, however many there are, and a host's link carries no more than one member's share.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

# A larger team takes more messages, and saves a round of waiting. The wait is longer between hosts.
_TEAM_ON_A_HOST, _TEAM_OF_HOSTS = 4, 8
_CHILDREN = 4
_USUAL_SIZE = 2**20

_Team: TypeAlias = "int | list[_Team]"


class Stage(NamedTuple):
    """One member's part in one team: the peers that add up its parts, and those whose parts it adds up."""

    gives: list[tuple[int, slice]]
    takes: list[tuple[int, slice]]


class _Part(NamedTuple):
    start: int
    owner: int


@lru_cache(maxsize=64)
def stages(hosts: tuple[str, ...], rank: int, size: int) -> list[Stage]:
    """Those of member `rank` for a vector of `size` elements. `hosts` has each member's."""
    by_host: dict[str, list[_Team]] = {}
    for member, host in enumerate(hosts):
        by_host.setdefault(host, []).append(member)
    everyone = _nested([_nested(members, _TEAM_ON_A_HOST) for members in by_host.values()], _TEAM_OF_HOSTS)
    found: list[Stage] = []
    _divide(everyone, size, rank, found)
    return found


def parent(rank: int) -> int:
    """In the tree down which orders go, and up which results come. Its root is member 0."""
    return (rank - 1) // _CHILDREN


def children(rank: int, members: int) -> range:
    return range(_CHILDREN * rank + 1, min(_CHILDREN * (rank + 1) + 1, members))


def neighbours(hosts: tuple[str, ...], rank: int) -> set[int]:
    """The members that this one usually talks to."""
    in_teams = {peer for stage in stages(hosts, rank, _USUAL_SIZE) for peer, _ in stage.gives + stage.takes}
    return in_teams | set(children(rank, len(hosts))) | ({parent(rank)} if rank else set())


def _nested(items: Sequence[_Team], largest: int) -> _Team:
    """Teams of teams, of sizes that are as even as can be and at most `largest`."""
    if len(items) <= largest:
        return items[0] if len(items) == 1 else list(items)
    edges = _even_edges(0, len(items), math.ceil(len(items) / largest))
    return _nested([_nested(items[start:stop], largest) for start, stop in pairwise(edges)], largest)


def _divide(team: _Team, size: int, rank: int, found: list[Stage]) -> list[_Part]:
    """Who holds which part of the team's sum, in order. The stages that `rank` takes part in are added to `found`."""
    if isinstance(team, int):
        return [_Part(0, team)]
    held = [_divide(each, size, rank, found) for each in team]
    parts, stage = [], Stage([], [])
    for first, last in pairwise(sorted({part.start for each in held for part in each} | {size})):
        holders = [each[bisect_right(each, first, key=lambda part: part.start) - 1].owner for each in held]
        for owner, (start, stop) in zip(holders, pairwise(_even_edges(first, last, len(holders))), strict=True):
            if start == stop:
                continue
            parts.append(_Part(start, owner))
            if owner == rank:
                stage.takes.extend((other, slice(start, stop)) for other in holders if other != rank)
            elif rank in holders:
                stage.gives.append((owner, slice(start, stop)))
    if stage.gives or stage.takes:
        found.append(stage)
    return parts


def _even_edges(start: int, stop: int, count: int) -> list[int]:
    return [start + (stop - start) * index // count for index in range(count + 1)]
