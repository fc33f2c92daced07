"""Extents that the graph computes, and that turn out to be 1 where they broadcast."""

import numpy as np
import pytest

from support import normal, parse

PYRAMID = """(float[1,4,h,w] x) => (y) {
    fine = Conv<strides=[2,2]>(x, k)  coarse = Conv<strides=[4,4]>(x, k)
    up = Resize(coarse, "", twice)  y = Add(fine, up)
}"""


def test_a_pooled_gate_stretches(build):
    model = build("(float[1,2,h,w] x) => (y) { t = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)  y = Mul(x, t) }")
    model.check(normal(1, 2, 4, 7))
    with pytest.raises(ValueError, match="shapes that broadcast"):
        model(normal(1, 2, 8, 8))


@pytest.mark.parametrize(
    "node", ["Add(x, r)", "Sub(r, x)", "Expand(r, shape)", "Where(positive, r, x)", "Sum(x, r, x)"]
)
def test_a_slice_stretches_if_it_has_one_row(build, node):
    graph = f"""(float[n,4] x, int64[1] a, int64[1] b) => (y) {{
        r = Slice(x, a, b)  shape = Shape(x)  positive = Greater(x, zero)  y = {node}
    }}"""
    model = build(parse(graph, zero=np.float32(0)))
    for rows, start, end in ((3, 1, 2), (3, 0, 3), (3, -1, 9), (1, 0, 0)):
        model.check(normal(rows, 4), np.int64([start]), np.int64([end]))
    with pytest.raises(ValueError, match="shapes that broadcast"):
        model(normal(3, 4), np.int64([0]), np.int64([2]))


def test_either_of_two_found_sizes_stretches(build):
    model = build("(float[6] x, bool[6] a, bool[6] b) => (y) { p = Compress(x, a)  q = Compress(x, b)  y = Sub(p, q) }")
    for left, right in ((3, 3), (1, 4), (4, 1), (1, 0), (0, 0)):
        model.check(normal(6), np.arange(6) < left, np.arange(6)[::-1] < right)


def test_a_computed_batch_stretches_in_a_product(build):
    graph = "(float[n,3,4] a, float[m,4,5] b) => (y) { rest = Slice(b, one, end)  y = MatMul(a, rest) }"
    model = build(parse(graph, one=[1], end=[2**62]))
    for left, right in ((3, 2), (3, 4), (1, 4)):
        model.check(normal(left, 3, 4), normal(right, 4, 5))


def test_the_levels_of_a_pyramid_are_summed_in_an_epilogue(build):
    model = build(parse(PYRAMID, k=normal(4, 4, 1, 1), twice=np.float32([1, 1, 2, 2])))
    model.check(normal(1, 4, 12, 8))
    assert any(
        "Conv" in ops and "Add" in ops
        for ops in ({node["op_type"] for node in each["nodes"]} for each in model.launches)
    )
    with pytest.raises(ValueError, match="shapes that broadcast"):
        model(normal(1, 4, 1, 1))


def test_an_extent_that_is_1_at_every_other_size_broadcasts(build):
    graph = """(float[n] x) => (y) {
        count = Shape(x)  odd = Mod(count, two)  all = Mul(count, odd)
        first = Slice(x, zero, odd)  whole = Slice(x, zero, all)  y = Sub(whole, first)
    }"""
    model = build(parse(graph, two=[2], zero=[0]))
    for count in 1, 4, 7:
        model.check(normal(count))
