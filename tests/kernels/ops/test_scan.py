import numpy as np
import pytest

from support import assert_close, normal, parse


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize(("shape", "axis"), [((3, 5000), 1), ((300, 40), 0)])
def test_running_sums(build_tiled, shape, axis, exclusive, reverse):
    graph = f"(int64[a,b] x) => (y) {{ y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis) }}"
    build_tiled(parse(graph, axis=axis)).check((1e12 * normal(*shape)).astype(np.int64))


def test_pointwise_nodes_fuse_as_prologue_and_epilogue(build):
    model = build(parse("(float[a,b] x) => (y) { e = Exp(x)  s = CumSum(e, axis)  y = Log(s) }", axis=-1))
    model.check(normal(5, 77))
    assert model.launchers == ["scan"]


def test_running_products(build_tiled):
    x = 1 + normal(300, 3) / 100
    model = build_tiled(parse("(float[a,b] x) => (y) { y = CumProd(x, axis) }", opset=26, axis=0))
    assert_close(model(x), np.cumprod(x, 0))


@pytest.mark.parametrize(("shape", "axis"), [((2, 70_001), 1), ((3001, 5), 0)])
def test_a_few_long_rows_are_cut_into_stretches(build_for_gpu, shape, axis):
    graph = "(int64[a,b] x, double[a,b] z) => (y, w) { y = CumSum(x, axis)  w = CumProd(z, axis) }"
    x, z = (100 * normal(*shape)).astype(np.int64), 1 + normal(*shape, dtype=np.float64) / 1000
    sums, products = build_for_gpu(parse(graph, opset=26, axis=axis))(x, z)
    assert_close([sums, products], [x.cumsum(axis), z.cumprod(axis)], 1e-10)
