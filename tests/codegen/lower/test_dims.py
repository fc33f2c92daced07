"""One package serves every size, and refuses the sizes that its graph cannot take."""

import numpy as np
import pytest

from support import normal, parse


@pytest.mark.parametrize(("left", "right"), [(5, 5), (1, 5), (5, 1), (1, 1), (0, 1), (0, 0)])
def test_differently_named_dims_broadcast_either_way(build, left, right):
    model = build("(float[a,3] x, float[b,3] y) => (z) { s = Add(x, y)  z = Mul(s, x) }")
    model.check(normal(left, 3), normal(right, 3, seed=1))


def test_dims_that_do_not_broadcast_are_named(build):
    model = build("(float[a] x, float[b] y) => (z) { [total] z = Add(x, y) }")
    with pytest.raises(ValueError, match=r"'total'.*x.shape\[0\] is 2 and y.shape\[0\] is 3"):
        model(normal(2), normal(3))


def test_one_name_may_stand_for_two_lengths_that_never_meet(build):
    model = build("(float[n] x, float[n] y) => (z) { z = Concat<axis=0>(x, y) }")
    model.check(normal(2), normal(7))


def test_a_reshape_that_does_not_divide_is_refused_at_the_call(build):
    model = build(parse("(float[n] x) => (y) { y = Reshape(x, shape) }", shape=[-1, 4]))
    model.check(normal(12))
    with pytest.raises(ValueError, match=r"as many elements.*x.shape\[0\] is 10"):
        model(normal(10))


@pytest.mark.parametrize("shape", [[4, 6], [-1, 8], [0, -1], [2, 0]])
def test_a_shape_given_at_run_time(build, shape):
    build("(float[2,12] x, int64[2] shape) => (y) { y = Reshape(x, shape) }").check(normal(2, 12), np.array(shape))


@pytest.mark.parametrize("bounds", [(1, 7, 2), (-3, 100, 1), (8, -100, -3), (5, 2, 1), (2**63 - 1, -(2**63), -1)])
def test_a_slice_given_at_run_time(build, bounds):
    graph = "(float[n] x, int64[1] start, int64[1] end, int64[1] step) => (y) { y = Slice(x, start, end, axes, step) }"
    build(parse(graph, axes=[0])).check(normal(10), *(np.array([bound]) for bound in bounds))


def test_a_length_that_depends_on_data_is_read_back(build):
    graph = """(float[n] x) => (y) {
        rounded = Ceil(x)  total = ReduceSum<keepdims=0>(rounded)  length = Cast<to=7>(total)
        places = Range(zero, length, one)  real = Cast<to=1>(places)  y = Mul(real, total)
    }"""
    model = build(parse(graph, zero=0, one=1))
    for values in ([1.5, 2.2], [0.0], [40.1, 3, 7]):
        model.check(np.array(values, np.float32))
    assert model.text("model.py").count("device.read") == 1


def test_a_cache_may_be_empty(build):
    model = build("(float[b,past,4] cache, float[b,s,4] new) => (y) { y = Concat<axis=1>(cache, new) }")
    for past in (0, 1, 6):
        model.check(normal(2, past, 4), normal(2, 3, 4))


def test_a_weight_that_is_also_an_input_is_optional(build):
    model = build(parse("(float[2] x, float[2] w) => (y) { y = Mul(x, w) }", w=np.array([2, 3], np.float32)))
    ones = np.ones(2, np.float32)
    assert [port.name for port in model.model.get_inputs()] == ["x"]
    assert model(ones).tolist() == [2, 3]
    assert model(ones, w=5 * ones).tolist() == [5, 5]


def test_an_empty_axis_may_be_a_divisor(build):
    graph = """(float[a,b] x, float[c,2] z) => (y) {
        rows = Shape<end=1>(z)  target = Concat<axis=0>(rest, rows)  split = Reshape<allowzero=1>(x, target)
        y = Neg(split)
    }"""
    model = build(parse(graph, rest=[-1]))
    model.check(normal(4, 3), normal(2, 2))
    with pytest.raises(ValueError, match="Reshape"):
        model(normal(4, 3), normal(0, 2))


def test_one_name_may_stand_for_a_length_and_a_longer_one_that_is_cut_to_it(build):
    graph = "(float[n] x, float[n] y) => (z) { length = Shape(x)  cut = Slice(y, zero, length)  z = Add(x, cut) }"
    build(parse(graph, zero=[0])).check(normal(2), normal(7))
