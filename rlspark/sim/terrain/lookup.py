"""The ground in tables that each lane of a kernel reads at its own place. All worlds share them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rlspark.sim.algebra import join
from rlspark.sim.compiler import (
    Condition,
    Constants,
    Scalar,
    Vector,
    clip,
    maximum,
    minimum,
    select,
    variable,
    vector,
    while_any,
)
from rlspark.sim.compiler.values import nearest_integer
from rlspark.sim.simulation import Array
from rlspark.sim.terrain.ground import Boxes, HeightField

_MOST_CELLS = 2**20
# More than float32 rounds a position by, a kilometre from the origin.
_SLACK_METRES = 1e-3
_FAR_METRES = 1e6


def cell_of(place: Scalar, last: int) -> Scalar:
    """The whole number below a place, from 0 to `last`."""
    return clip(nearest_integer(place - 0.5), 0.0, float(last))


class Box(NamedTuple):
    centre: Vector
    half: Vector
    axes: Vector

    def height_at(self, x: Scalar, y: Scalar) -> Scalar:
        """Where a vertical line leaves it, or minus infinity if the line misses it."""
        enter, leave = -np.inf, np.inf
        starts = vector(x - self.centre[0], y - self.centre[1], 0.0) @ self.axes
        for start, run, side in zip(starts, self.axes[2], self.half, strict=True):
            pace = 1 / select(abs(run) > 1e-12, run, 1e-12)
            # An edge belongs to the box, so that no line slips between two that are flush.
            reach = (side + select(abs(run) > 1e-12, 0.0, 1e-5)) * abs(pace)
            enter, leave = maximum(-start * pace - reach, enter), minimum(-start * pace + reach, leave)
        return select(enter <= leave, self.centre[2] + leave, -np.inf)


class BoxLists:
    """For each of `reaches` and each cell of a grid, a linked list of the boxes that near, from the highest down.

    Lists share their tails, so there are hardly more links than places where boxes meet.
    """

    def __init__(self, boxes: Boxes, reaches: Sequence[float], cell_metres: float) -> None:
        lowest, highest = boxes.bounds
        self._corner, span = lowest[:, :2].min(axis=0), highest[:, :2].max(axis=0) - lowest[:, :2].min(axis=0)
        self._cell = max(cell_metres, math.sqrt(span.prod() * len(reaches) / _MOST_CELLS), span.max() / 2**12)
        self._counts = (span // self._cell).astype(int) + 1
        heads = np.zeros((len(reaches), *self._counts), int)
        tails, listed = [0], [0]
        for layer, reach in zip(heads, reaches, strict=True):
            firsts = self._cells(lowest[:, :2] - reach - _SLACK_METRES)
            ends = self._cells(highest[:, :2] + reach + _SLACK_METRES) + 1
            for box in np.argsort(highest[:, 2], kind="stable"):
                cells = layer[firsts[box, 0] : ends[box, 0], firsts[box, 1] : ends[box, 1]]
                before = np.unique(cells)
                cells[:] = len(tails) + np.searchsorted(before, cells)
                tails += before.tolist()
                listed += [box] * len(before)
        axes = boxes.axes.reshape(-1, 9).round(12)
        links = np.column_stack([tails, np.hstack([highest[:, 2:], boxes.centres, boxes.halves, axes])[listed]])
        # Link 0 ends every list, with a box that is too deep to touch.
        links[0, [1, 4]] = -_FAR_METRES
        self._heads, self._links, self._longest = Constants(heads.reshape(-1, 1)), Constants(links), len(lowest)

    def near(self, point: Vector, layer: Scalar, level: Callable[[], Scalar]) -> Iterator[Box]:
        """A loop over the boxes near a point whose tops are above `level()`. A lane may get lower ones too."""
        rows, columns = self._counts.tolist()
        places = (point[:2] - self._corner.astype(object)) * (1 / self._cell)
        cell = (layer * float(rows) + cell_of(places[0], rows - 1)) * float(columns) + cell_of(places[1], columns - 1)
        link = variable(*self._heads.gather(cell))

        def has_more(_: object) -> Condition:
            return self._links.gather(link[0])[1] > level()

        with while_any(has_more, self._longest, masked=False):
            numbers = self._links.gather(link[0])
            yield Box(numbers[2:5], numbers[5:8], numbers[8:].reshape(3, 3))
            link[0] = numbers[0]

    def _cells(self, points: Array) -> Array:
        return np.asarray(((points - self._corner) // self._cell).astype(int).clip(0, self._counts - 1))


class FieldTable:
    """A height field. Its methods take points in its own frame, measured from its first corner."""

    def __init__(self, field: HeightField) -> None:
        self.depth, self.axes = field.depth, field.axes.round(12).astype(object)
        self.spacing = (2 * field.halves / (np.array(field.heights.shape[::-1]) - 1)).astype(object)
        self._size = (2 * field.halves).tolist()
        self._corner = (field.position - field.axes[:, :2] @ field.halves).astype(object)
        # A patch of two cells by two must fit.
        self.heights = np.pad(field.heights, [(0, max(3 - count, 0)) for count in field.heights.shape], "edge")
        self._table = Constants(self.heights.reshape(-1, 1))

    def local(self, point: Vector) -> Vector:
        return join((point - self._corner) @ self.axes)

    def covers(self, point: Vector, reach: Scalar = 0.0) -> Condition:
        (x, y), (length, width) = point[:2], self._size
        return (x >= -reach) & (x <= length + reach) & (y >= -reach) & (y <= width + reach)

    def triangle(self, point: Vector) -> tuple[Scalar, Vector]:
        """The height and the gradient under a point. MuJoCo splits a cell from its least x and y to its greatest."""
        first, (u, v) = self._first_vertex(point, 1)
        columns, is_lower = float(self.heights.shape[1]), u > v
        start, middle, end = (self._height(first + step) for step in (0.0, select(is_lower, 1.0, columns), columns + 1))
        rises = select(is_lower, vector(middle - start, end - middle), vector(end - middle, middle - start))
        return start + rises[0] * u + rises[1] * v, join(rises * (1 / self.spacing))

    def patch(self, point: Vector) -> Vector:
        """[3, 3, 3]: the vertices of the four cells round a point, by x and by y, measured from that point."""
        first, place = self._first_vertex(point, 2)
        columns = self.heights.shape[1]

        def vertex(i: int, j: int) -> Vector:
            height = self._height(first + float(j * columns + i))
            return join((vector(float(i), float(j)) - place) * self.spacing, height - point[2])

        return vector(*([vertex(i, j) for j in range(3)] for i in range(3)))

    def _first_vertex(self, point: Vector, cells: int) -> tuple[Scalar, Vector]:
        """Its row of the table, and the point's place from there, in cells."""
        place, (rows, columns) = point[:2] * (1 / self.spacing), self.heights.shape
        i = cell_of(place[0] - (cells - 1) / 2, columns - 1 - cells)
        j = cell_of(place[1] - (cells - 1) / 2, rows - 1 - cells)
        return j * float(columns) + i, place - vector(i, j)

    def _height(self, vertex: Scalar) -> Scalar:
        return self._table.gather(vertex)[0]
