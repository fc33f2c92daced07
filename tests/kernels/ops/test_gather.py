import numpy as np
import pytest

from support import normal, parse


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_any_axis_with_negative_indices(build_tiled, axis, index_type):
    model = build_tiled(f"(float[a,b,c] x, {index_type}[m,n] i) => (y) {{ y = Gather<axis={axis}>(x, i) }}")
    x = normal(7, 9, 50)
    indices = np.random.default_rng(0).integers(-x.shape[axis], x.shape[axis], (3, 5), index_type)
    model.check(x, indices, tolerance=0)
    assert model.launchers == ["gather"]


@pytest.mark.parametrize("tail", ["y = Identity(rows)", "y = Relu(rows)"], ids=["alone", "fused"])
@pytest.mark.parametrize("bad", [4, -5, 2**32, -(2**63)])
def test_a_bad_index_raises_and_the_next_call_works(build, tail, bad):
    model = build(parse(f"(int64[n] i) => (y) {{ [lookup] rows = Gather(table, i)  {tail} }}", table=normal(4, 3)))
    for _ in range(3):
        with pytest.raises(IndexError, match=f"'lookup'.*index {bad} is out of range"):
            model(np.array([0, bad]))
        model.check(np.array([0, -1]))


def test_an_index_in_a_lane_that_a_guard_drops_is_not_an_error(build_tiled):
    graph = """(float[4] x, int64[n] i, float[m] rest) => (y) {
        shifted = Sub(i, hundred)  picked = Gather(x, shifted)  y = Concat<axis=0>(rest, picked)
    }"""
    build_tiled(parse(graph, hundred=100)).check(normal(4), np.array([100, 103, 99]), normal(6))


def test_an_empty_axis_has_no_index(build):
    model = build("(float[n,2] x, int64[m] i) => (y) { y = Gather(x, i) }")
    assert model(normal(0, 2), np.zeros(0, np.int64)).shape == (0, 2)
    with pytest.raises(ValueError, match="non-empty axis"):
        model(normal(0, 2), np.zeros(1, np.int64))
