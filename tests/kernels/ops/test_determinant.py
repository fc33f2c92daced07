import numpy as np
import pytest

from support import assert_close, normal

GRAPH = "({0}[b,n,n] x) => (y) {{ y = Det(x) }}"


@pytest.mark.parametrize(("count", "n"), [(70, 3), (1, 67), (2, 1), (2, 0), (0, 3)])
def test_any_size(build_tiled, count, n):
    x = normal(count, n, n, dtype=np.float64)
    assert_close(build_tiled(GRAPH.format("double"))(x), np.linalg.det(x), 1e-11)


def test_pivoting_singular_matrices_and_nan(build):
    swap, tiny = np.eye(3)[[1, 0, 2]], [[1e-20, 1, 1], [1, 1, 2], [1, 2, 1]]
    wide, unknown = np.diag([1e30, 1e30, 1e-30]), np.diag([1, np.nan, 1])
    x = np.float32([swap, tiny, np.ones((3, 3)), np.zeros((3, 3)), wide, unknown])
    np.testing.assert_allclose(build(GRAPH.format("float"))(x), [-1, 2, 0, 0, 1e30, np.nan], rtol=1e-6)
