"""The specification's examples, with their data as run-time inputs."""

import numpy as np
import pytest

from support import normal, parse


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def test_gather_rows(build):
    model = build("(float[2,2] x, int64[3] i) => (y) { y = Gather<axis=0>(x, i) }")
    (y,) = model.check(f32([[1, 2], [3, 4]]), i64([0, 1, 0]))
    assert y.tolist() == [[1, 2], [3, 4], [1, 2]]
    assert model.launchers == ["gather"]


def test_gather_from_a_table(build):
    model, table = build("(float[1000,512] x, int64[3] i) => (y) { y = Gather(x, i) }"), normal(1000, 512)
    np.testing.assert_array_equal(model(table, i64([5, 10, 15])), table[[5, 10, 15]], strict=True)
    assert model.launchers == ["gather"]


def test_gather_elements(build):
    model = build("(float[2,2] x, int64[2,2] i) => (y) { y = GatherElements<axis=1>(x, i) }")
    assert model(f32([[1, 2], [3, 4]]), i64([[0, 0], [1, 0]])).tolist() == [[1, 1], [4, 3]]


def test_top_k_of_a_vector(build):
    model = build(parse("(float[5] x) => (v, i) { v, i = TopK(x, k) }", k=[3]))
    values, indices = model.check(f32([1, 5, 3, 9, 2]))
    assert (values.tolist(), indices.tolist()) == ([9, 5, 3], [3, 1, 2])
    assert model.launchers == ["topk"]


def test_top_k_of_each_row(build):
    model = build(parse("(float[2,5] x) => (v, i) { v, i = TopK<axis=1>(x, k) }", k=[2]))
    assert model.check(normal(2, 5))[0].shape == (2, 2)
    assert model.launchers == ["topk"]


def test_non_zero(build):
    assert build("(float[5] x) => (y) { y = NonZero(x) }").check(f32([0, 1, 0, 2, 0]))[0].tolist() == [[1, 3]]


def test_where(build):
    model = build("(bool[3] c, float[3] a, float[3] b) => (y) { y = Where(c, a, b) }")
    assert model(np.array([True, False, True]), f32([1, 2, 3]), f32([4, 5, 6])).tolist() == [1, 5, 3]


def test_one_hot(build):
    model = build(parse("(int64[3] i, float[2] values) => (y) { y = OneHot(i, depth, values) }", depth=3))
    assert model(i64([0, 2, 1]), f32([0, 1])).tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_cum_sum(build):
    model = build(parse("(float[4] x) => (y) { y = CumSum(x, axis) }", axis=0))
    assert model(f32([1, 2, 3, 4])).tolist() == [1, 3, 6, 10]


@pytest.mark.parametrize(("a", "b", "shape"), [([3, 4], [4, 5], (3, 5)), ([2, 3, 4], [2, 4, 5], (2, 3, 5))])
def test_matmul(build, a, b, shape):
    model = build(f"(float{a} a, float{b} b) => (y) {{ y = MatMul(a, b) }}")
    assert model.check(normal(*a), normal(*b))[0].shape == shape
    assert model.launchers == ["matmul"]


@pytest.mark.parametrize(("a", "transposed"), [([3, 4], 0), ([4, 3], 1)])
def test_gemm(build, a, transposed):
    model = build(f"(float{a} a, float[4,5] b, float[5] c) => (y) {{ y = Gemm<transA={transposed}>(a, b, c) }}")
    assert model.check(normal(*a), normal(4, 5), normal(5))[0].shape == (3, 5)
    assert model.launchers == ["matmul"]


def test_resize_nearest(build):
    graph = '(float[1,3,224,224] x) => (y) { y = Resize<mode="nearest">(x, "", scales) }'
    (y,) = build(parse(graph, scales=f32([1, 1, 2, 2]))).check(normal(1, 3, 224, 224), tolerance=0)
    assert y.shape == (1, 3, 448, 448)


def test_resize_linear(build):
    graph = '(float[1,3,224,224] x) => (y) { y = Resize<mode="linear">(x, "", "", sizes) }'
    (y,) = build(parse(graph, sizes=[1, 3, 112, 112])).check(normal(1, 3, 224, 224))
    assert y.shape == (1, 3, 112, 112)


def test_casts(build):
    model = build("(float[3] x, int32[3] n) => (y, z) { y = Cast<to=7>(x) z = Cast<to=1>(n) }")
    y, z = model.check(f32([1.5, 2.7, 3.2]), np.array([1, 2, 3], np.int32))
    assert (y.tolist(), z.tolist()) == ([1, 2, 3], [1.0, 2.0, 3.0])
