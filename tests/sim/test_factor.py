import numpy as np
import pytest

from rlspark.sim.compiler import Buffer, Kernel
from rlspark.sim.factor import Factor
from rlspark.sim.tiles import TiledFactor, TiledMatrix


@pytest.mark.parametrize("size", [1, 3, 8, 19])
@pytest.mark.parametrize(
    "factorise",
    [Factor, lambda matrix: TiledFactor(TiledMatrix(max(matrix)[0] + 1, matrix.items()))],
    ids=["sparse", "tiled"],
)
def test_a_factor_solves_a_sparse_system(factorise, size):
    random = np.random.default_rng(size)
    places = [(i, j) for i in range(size) for j in range(i + 1) if i == j or random.random() < 0.3]
    matrix = np.zeros((size, size))
    for i, j in places:
        matrix[i, j] = matrix[j, i] = size if i == j else random.uniform(-1, 1)
    right = random.normal(size=size)
    buffer = Buffer()
    entries, given, half, whole = (buffer.reserve(count) for count in (len(places), size, size, size))

    def solve():
        factor = factorise(dict(zip(places, entries.load(), strict=True)))
        half.store(factor.solve_transposed(given.load()))
        whole.store(factor.solve(half.load()))

    array = buffer.zeros(1, 4)
    array[0, : given.span.stop] = np.r_[[matrix[place] for place in places], right][:, None]
    Kernel(solve, [buffer], 4)(1, array.ctypes.data)
    expected = np.linalg.solve(matrix, right)
    np.testing.assert_allclose(array[0, whole.span, 0], expected, atol=1e-6)
    assert np.square(array[0, half.span, 0]).sum() == pytest.approx(right @ expected, rel=1e-5)
