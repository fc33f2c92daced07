"""Long rows are split among programs when they are few, and a variance takes no pass of its own."""

import numpy as np
import pytest

from support import assert_close, normal, parse
from support.devices import CHIPS, compile_for, kernels_of

LAYER_NORM = "(float[r,n] x, float[n] g) => (y) { y = LayerNormalization(x, g) }"


def splits(model, *inputs):
    return [launch.options["SPLITS"] for launch in kernels_of(model.model, *inputs)]


@pytest.mark.parametrize("operator", ["ReduceMax", "ReduceMin", "ReduceSum", "ReduceLogSumExp", "ReduceL2"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 150_001), 1), ((9000, 3), 0)])
def test_few_long_rows_are_split(build_for_gpu, operator, shape, axis):
    model = build_for_gpu(parse(f"(float[a,b] x) => (y) {{ y = {operator}(x, axes) }}", axes=[axis]))
    assert_close(*model.check(x := normal(*shape) + 1, tolerance=2e-5), model(x), tolerance=0)
    assert len(model.launchers) == 1 and max(splits(model, x)) > 1


@pytest.mark.parametrize(("name", "dtype"), [("int64", "int64"), ("int8", "int8"), ("bool", "bool"), ("double", "f8")])
def test_split_rows_of_other_types(build_for_gpu, name, dtype):
    x = np.zeros((2, 200_000), dtype)
    x[0, 123_456] = 1
    model = build_for_gpu(parse(f"({name}[a,b] x) => (y) {{ y = ReduceMax(x, axes) }}", axes=[1]))
    assert_close(model(x), x.max(1, keepdims=True), tolerance=0)
    assert max(splits(model, x)) > 1


def test_the_number_of_splits_follows_the_bucket(build_for_gpu):
    model = build_for_gpu("(float[r,n] x) => (y) { y = Softmax(x) }")
    assert splits(model, normal(3, 100)) == splits(model, np.zeros((4096, 5000), np.float32)) == [1]
    assert len(splits(model, normal(2, 150_000))) == 5
    for length in (150_000, 131_073, 7):
        model.check(normal(2, length))


def test_a_split_row_keeps_its_nan_and_its_first_maximum(build_for_gpu):
    x = normal(3, 150_000)
    x[0, 70_000], x[1, [9, 140_000]] = np.nan, 9
    assert build_for_gpu("(float[r,n] x) => (y) { y = ArgMax<axis=1>(x) }")(x).ravel().tolist() == x.argmax(1).tolist()


@pytest.mark.parametrize("length", [1, 17, 5000, 150_001])
def test_mean_and_variance_take_one_stable_pass(build_for_gpu, length):
    x = normal(2, length) + 1000
    x[1, 0] = 0  # A pivot that is far from the mean.
    model, wide = build_for_gpu(LAYER_NORM), x.astype(np.float64)
    y = model(x, np.ones(length, np.float32)).astype(np.float64)
    # The mean is rounded to float32, which shifts a whole row. Its spread shows the variance alone.
    np.testing.assert_allclose(y.std(1), wide.std(1) / np.sqrt(wide.var(1) + 1e-5), rtol=1e-4)
    np.testing.assert_allclose(y.mean(1), 0, atol=1e-3)
    assert model.text("fused.py").count("for start in") == 2


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_every_pass_compiles(build, chip):
    kernels = compile_for(CHIPS[chip], build(LAYER_NORM).package, normal(2, 200_000), normal(200_000))
    assert len(kernels) == 3


def test_a_kernel_whose_reduction_is_never_read_still_stores_its_rows(build_tiled):
    graph = """(float[1,256] x, float[n] like) => (y) {
        count = Shape(like)  shape = Concat<axis=0>(count, one)  copies = Expand(x, shape)
        at = ArgMin<axis=0>(copies)  y = GatherElements<axis=0>(copies, at)
    }"""
    model, x = build_tiled(parse(graph, one=[1])), normal(1, 256)
    for count in 1, 3:
        assert_close(model(x, normal(count)), x, tolerance=0)
