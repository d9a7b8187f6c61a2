"""The convex hulls of meshes, prepared before compiling."""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.simulation import Array

MOST_COARSE_VERTICES = 64
_COARSE_ENOUGH_METRES = 1e-4
_DIRECTIONS = 1000


class CoarseHull(NamedTuple):
    """Some of a hull's vertices. It lies inside the mesh's own, so it never makes a contact that is not there."""

    vertices: Array
    shortfall: float
    """About how far inside, at most, in metres."""


class Face(NamedTuple):
    """A face at one vertex of a hull."""

    normal: Array
    others: list[int]
    """Up to three more of its vertices, which touch the floor with that one."""


def mesh_vertices(model: mujoco.MjModel, mesh: int) -> Array:
    return np.asarray(model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]], float)


def hull_numbers(model: mujoco.MjModel, mesh: int) -> Array:
    """Which of the mesh's vertices are on its hull."""
    if model.mesh_graphadr[mesh] < 0:
        return np.arange(model.mesh_vertnum[mesh])
    graph = model.mesh_graph[model.mesh_graphadr[mesh] :]
    return np.asarray(graph[2 + graph[0] :][: graph[0]])


def coarse_hull(model: mujoco.MjModel, mesh: int) -> CoarseHull:
    """Grows by the farthest vertex in the direction in which it falls shortest."""
    vertices = mesh_vertices(model, mesh)[hull_numbers(model, mesh)]
    normals = model.mesh_polynormal[model.mesh_polyadr[mesh] :][: model.mesh_polynum[mesh]]
    directions = np.vstack([_even_directions(), normals[:: 1 + len(normals) // _DIRECTIONS]])
    # Only the farthest in some direction can be chosen. The heights of all would take gigabytes for a scanned mesh.
    parts = np.array_split(directions, 32)
    vertices = vertices[np.unique(np.concatenate([_heights(part, vertices).argmax(axis=1) for part in parts]))]
    heights = _heights(directions, vertices)
    farthest, reaches = heights.argmax(axis=1), heights.max(axis=1)
    chosen = [farthest[0]]
    shortfalls = reaches - heights[:, chosen[0]]
    while len(chosen) < MOST_COARSE_VERTICES and shortfalls.max() > _COARSE_ENOUGH_METRES:
        chosen.append(farthest[shortfalls.argmax()])
        shortfalls = np.minimum(shortfalls, reaches - heights[:, chosen[-1]])
    return CoarseHull(vertices[chosen], float(shortfalls.max()))


def _heights(directions: Array, vertices: Array) -> Array:
    """With no BLAS, so that every CPU chooses the same vertices."""
    return np.asarray(np.einsum("dx,xv->dv", directions, np.ascontiguousarray(vertices.T)))


def _even_directions() -> Array:
    """A Fibonacci lattice on the sphere."""
    heights = np.linspace(-1, 1, _DIRECTIONS)
    angles, radii = np.arange(_DIRECTIONS) * np.pi * (3 - 5**0.5), np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights]).round(9)


def clusters(vertices: Array, numbers: Array, size: int) -> Iterator[Array]:
    """Splits the numbered vertices into groups of neighbours. One repeats its last vertex to be of the size."""
    if len(numbers) <= size:
        yield np.pad(numbers, (0, size - len(numbers)), "edge")
        return
    points = vertices[numbers]
    ordered = numbers[np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")]
    half = -(-len(numbers) // (2 * size)) * size
    yield from clusters(vertices, ordered[:half], size)
    yield from clusters(vertices, ordered[half:], size)


def faces_by_vertex(model: mujoco.MjModel, mesh: int) -> dict[int, list[Face]]:
    vertices = mesh_vertices(model, mesh)
    first_vertex, first_polygon = model.mesh_vertadr[mesh], model.mesh_polyadr[mesh]
    polygons = [_Polygon(model, first_polygon + number, vertices) for number in range(model.mesh_polynum[mesh])]
    starts, counts, polygon_map = model.mesh_polymapadr, model.mesh_polymapnum, model.mesh_polymap
    faces = {}
    for vertex in hull_numbers(model, mesh).tolist():
        around = polygon_map[starts[first_vertex + vertex] :][: counts[first_vertex + vertex]]
        faces[vertex] = [polygons[number].face_at(vertex) for number in around.tolist()]
    return faces


class _Polygon:
    def __init__(self, model: mujoco.MjModel, number: int, vertices: Array) -> None:
        start = model.mesh_polyvertadr[number]
        self._ring = model.mesh_polyvert[start : start + model.mesh_polyvertnum[number]].tolist()
        self._normal = model.mesh_polynormal[number]
        if len(self._ring) > 4:
            points = vertices[self._ring]
            self._crosses = np.einsum("ax,bx->ab", np.cross(self._normal, points), points).tolist()

    def face_at(self, vertex: int) -> Face:
        # A vertex may lie within a face that was merged from several.
        anchor = self._ring.index(vertex) if vertex in self._ring else 0
        corners = [anchor + step for step in range(min(len(self._ring), 4))]
        if len(self._ring) > 4:
            while self._widen(corners, 3):
                for corner in (2, 1):
                    while self._widen(corners, corner):
                        pass
        return Face(self._normal, [self._ring[corner % len(self._ring)] for corner in corners[1:]])

    def _widen(self, corners: list[int], corner: int) -> bool:
        """Moves a corner of a quadrilateral to the next vertex, if that makes it larger."""
        before = self._area(corners)
        corners[corner] += 1
        if self._area(corners) > before:
            return True
        corners[corner] -= 1
        return False

    def _area(self, corners: list[int]) -> float:
        """Twice the area, as the cross product of the diagonals."""
        (a, b, c, d), crosses = [corner % len(self._ring) for corner in corners], self._crosses
        return float(abs(crosses[a][b] - crosses[a][d] - crosses[c][b] + crosses[c][d]))
