import numpy as np
import pytest

from support import assert_close, normal, parse

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
REDUCTIONS = ["none", *UFUNCS]
TYPES = {"float": np.float32, "double": np.float64, "int8": np.int8, "uint64": np.uint64, "bool": np.bool_}


def numpy_scatter(data, index, updates, reduction):
    out = data.copy()
    if reduction == "none":
        out[index] = updates
    else:
        with np.errstate(invalid="ignore"):
            UFUNCS[reduction].at(out, index, updates)
    return out


def every_reduction(signature, node):
    nodes = " ".join(f'y_{name} = {node}reduction="{name}">(x, i, u)' for name in REDUCTIONS)
    return f"({signature}) => ({', '.join(f'y_{name}' for name in REDUCTIONS)}) {{ {nodes} }}"


@pytest.mark.parametrize("name", TYPES)
def test_slices_with_duplicates_in_every_reduction(build, name):
    rng, dtype = np.random.default_rng(0), TYPES[name]
    data, updates = (
        rng.uniform(0, 2.5, shape).astype(np.int64 if name == "bool" else dtype).astype(dtype)
        for shape in [(9, 7, 13), (3, 30, 13)]
    )
    indices = rng.integers(-7, 7, (3, 30, 2))
    model = build(every_reduction(f"{name}[a,b,c] x, int64[m,n,2] i, {name}[m,n,c] u", "ScatterND<"))
    for reduction, actual in zip(REDUCTIONS, model(data, indices, updates), strict=True):
        assert_close(actual, numpy_scatter(data, (indices[..., 0], indices[..., 1]), updates, reduction))


@pytest.mark.parametrize("updated", ["m,n", "2,3"])
def test_elements_keep_their_nans(build_tiled, updated):
    model = build_tiled(
        every_reduction(f"float[a,b] x, int32[{updated}] i, float[{updated}] u", "ScatterElements<axis=1, ")
    )
    data = normal(21, 50)
    for shape in [(20, 45), (0, 3)] if updated == "m,n" else [(2, 3)]:
        indices, updates = np.random.default_rng(0).integers(-50, 50, shape, np.int32), normal(*shape)
        updates[:1, :2], data[1] = [np.nan, -np.nan], np.nan
        index = np.arange(shape[0])[:, None], indices
        for reduction, actual in zip(REDUCTIONS, model(data, indices, updates), strict=True):
            assert_close(actual, numpy_scatter(data, index, updates, reduction))


@pytest.mark.parametrize("count", ["n", "2"])
def test_a_bad_index_raises_and_names_the_node(build, count):
    model = build(f"(float[5,3] x, int64[{count},1] i, float[{count},3] u) => (y) {{ [put] y = ScatterND(x, i, u) }}")
    for bad in (5, -6, 2**40):
        with pytest.raises(IndexError, match=f"put.*{bad}"):
            model(normal(5, 3), np.array([[1], [bad]]), normal(2, 3))
    model.check(normal(5, 3), np.array([[1], [-1]]), normal(2, 3))


def test_a_scatter_into_a_shape_needs_no_launch(build):
    graph = """(float[a,b,4] x) => (y) {
        shape = Shape(x)  last = Shape<end=1>(x)  first = Shape<start=2>(x)  ends = Concat<axis=0>(first, last)
        swapped = ScatterElements(shape, places, ends)  r = Reshape(x, swapped)  y = Neg(r)
    }"""
    model = build(parse(graph, places=[0, -1]))
    model.check(normal(3, 5, 4))
    assert model.launchers == ["elementwise"]


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_a_cache_takes_a_run_of_places(build, mode):
    graph = f'(float[b,2,m,8] x, float[b,2,n,8] u, int64[b] i) => (y) {{ y = TensorScatter<mode="{mode}">(x, u, i) }}'
    model = build(parse(graph, opset=24))
    past, update, starts = normal(3, 2, 37, 8), normal(3, 2, 5, 8), np.array([0, 32, 11 if mode == "linear" else 72])
    expected = past.copy()
    for sample, start in enumerate(starts):
        expected[sample][:, (start + np.arange(5)) % 37] = update[sample]
    np.testing.assert_array_equal(model(past, update, starts), expected)
    if mode == "linear":
        with pytest.raises(IndexError, match="TensorScatter"):
            model(past, update, np.array([0, 33, 0]))
