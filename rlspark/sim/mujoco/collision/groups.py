"""Pairs of geoms, in tables that a kernel goes through first by bodies and then by geoms."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

import mujoco

from rlspark.sim.algebra import join
from rlspark.sim.compiler import Constants, Index, Scalar, lookup, loop
from rlspark.sim.mujoco.collision.pairs import Pair, Surface, condim_of, surface_of, types_of


class Groups:
    """The pairs of a group have the same two bodies.

    With `on_ground`, the first geom of each pair is ground, and each of these bodies has a group, which may be empty.
    """

    def __init__(
        self, model: mujoco.MjModel, pairs: list[Pair], friction: Scalar, on_ground: Sequence[int] = ()
    ) -> None:
        def bodies_of(pair: Pair) -> tuple[int, int]:
            first, second = model.geom_bodyid[list(pair.geoms)].tolist()
            return (0, second) if on_ground else (min(first, second), max(first, second))

        self.pairs = sorted(pairs, key=lambda pair: (bodies_of(pair), types_of(model, pair)))
        self._sizes = Counter({(0, body): 0 for body in on_ground})
        self._sizes.update(map(bodies_of, self.pairs))
        self.bodies = list(self._sizes)
        self.condims = [condim_of(model, pair) for pair in self.pairs]
        surfaces = [surface_of(model, pair) for pair in self.pairs]
        self._surfaces, self._friction = Constants([surface.numbers for surface in surfaces]), friction
        self.widest_margin = max(surface.margin for surface in surfaces)

    def numbers(self, group: Index) -> Iterator[Index]:
        """A loop over the places of the group's pairs."""
        sizes = list(self._sizes.values())
        with loop(lookup(sizes, group)) as turn:
            yield lookup(list(accumulate(sizes, initial=0)), group) + turn

    def surface(self, number: Index) -> Surface:
        surface = Surface.from_numbers(self._surfaces.row(number))
        return surface._replace(frictions=join(surface.frictions[:2] * self._friction, surface.frictions[2:]))
