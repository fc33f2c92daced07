import numpy as np
import pytest

from support import assert_close, normal, parse

GEOMETRIES = [
    ((2, 3, 141), "kernel_shape=[4], strides=[3], pads=[2,1], ceil_mode=1"),
    ((2, 3, 14, 11), "kernel_shape=[3,2], strides=[2,2], dilations=[2,3], pads=[1,1,2,0]"),
    ((2, 3, 14, 11), "kernel_shape=[2,2], strides=[3,2], pads=[0,1,1,1], ceil_mode=1"),
    ((2, 3, 14, 11), 'kernel_shape=[6,5], strides=[3,2], auto_pad="SAME_LOWER"'),
    ((1, 2, 5, 7, 6), "kernel_shape=[2,1,3], strides=[1,2,2], pads=[1,0,1,0,0,1]"),
]


@pytest.mark.parametrize(("shape", "geometry"), GEOMETRIES)
def test_windows_with_every_dim_dynamic(build, shape, geometry):
    graph = f"""(float[{",".join("ncdhw"[: len(shape)])}] x) => (peak, rows, cols, inner, padded, norm) {{
        peak, rows = MaxPool<{geometry}>(x)
        unused, cols = MaxPool<{geometry}, storage_order=1>(x)
        inner = AveragePool<{geometry}>(x)
        padded = AveragePool<{geometry}, count_include_pad=1>(x)
        norm = LpPool<{geometry}, p=3>(x)
    }}"""
    # Whole numbers make ties, which go to the first place.
    build(graph).check((2 * normal(*shape)).round())


def test_the_overhang_of_ceil_mode_is_not_padding(build):
    node = "AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)"
    model = build(parse(f"(float[1,1,5] x) => (y) {{ y = {node} }}", opset=19))
    assert model(np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)).ravel().tolist() == [1.5, 3.5, 5]


def test_max_pool_keeps_nan_and_never_picks_padding(build):
    model = build("(float[1,1,5] x) => (y, at) { y, at = MaxPool<kernel_shape=[2], strides=[2], pads=[1,0]>(x) }")
    y, at = model(np.array([[[-np.inf, 1, np.nan, np.inf, 2]]], np.float32))
    np.testing.assert_array_equal(y.ravel(), [-np.inf, np.nan, np.inf])
    assert at.ravel().tolist() == [0, 2, 3]


@pytest.mark.parametrize("name", ["int8", "uint8", "float16", "double"])
def test_max_pool_of_other_types(build, name):
    model = build(f"({name}[n,3,h,w] x) => (y) {{ y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x) }}")
    model.check((20 * normal(2, 3, 9, 12) - 30).astype(np.int64).astype(name), tolerance=0)


def test_global_pools(build):
    nodes = "a = GlobalMaxPool(x)  b = GlobalAveragePool(x)  c = GlobalLpPool(x)  d = GlobalLpPool<p=1>(x)"
    model = build(f"(float[n,c,h,w] x) => (a, b, c, d) {{ {nodes} }}")
    model.check(normal(2, 5, 37, 19))
    assert [y.shape for y in model(normal(0, 5, 3, 3))] == [(0, 5, 1, 1)] * 4


def test_half_precision_averages_add_up_in_single(build):
    nodes = "a = GlobalAveragePool(x)  b = AveragePool<kernel_shape=[3,3]>(x)"
    for y in build(f"(float16[1,2,3,3] x) => (a, b) {{ {nodes} }}")(np.full((1, 2, 3, 3), 60000, np.float16)):
        assert_close(y, np.full((1, 2, 1, 1), 60000, np.float16), tolerance=0)


def test_max_roi_pool(build):
    node = "MaxRoiPool<pooled_shape=[3,4], spatial_scale=0.5>(x, rois)"
    model = build(f"(float[n,5,h,w] x, float[r,5] rois) => (y) {{ y = {node} }}")
    x = normal(2, 5, 19, 23)
    rois = np.array(
        [[0, 1, 3, 30, 25], [1, -9, -5, 70, 20], [1, 8, 8, 8, 8], [0, 20, 9, 4, 2], [1, 90, 0, 99, 9]], "f4"
    )
    model.check(x, rois, tolerance=0)
    assert model(x, rois[:0]).shape == (0, 5, 3, 4)
    with pytest.raises(IndexError, match="MaxRoiPool"):
        model(x[:1], rois)


def test_max_unpool_puts_each_maximum_back(build):
    geometry = "kernel_shape=[2,3], strides=[2,3]"
    graph = f"""(float[n,3,h,w] x) => (y) {{
        peaks, places = MaxPool<{geometry}>(x)  shape = Shape(x)  y = MaxUnpool<{geometry}>(peaks, places, shape)
    }}"""
    build(graph).check(normal(2, 3, 21, 20), tolerance=0)


def test_max_unpool_infers_its_shape_and_checks_its_indices(build):
    node = "MaxUnpool<kernel_shape=[3], strides=[2], pads=[1,1]>(x, places)"
    model = build(f"(float[n,2,t] x, int64[n,2,t] places) => (y) {{ y = {node} }}")
    x, places = normal(3, 2, 5), np.random.default_rng(0).permutation(54)[:30].reshape(3, 2, 5)
    model.check(x, places, tolerance=0)
    with pytest.raises(IndexError, match="MaxUnpool"):
        model(x, places + 54)


def test_indices_do_not_rest_on_a_rounded_maximum(build):
    nodes = "square = Mul(x, x)  y, at = MaxPool<kernel_shape=[2], strides=[2]>(square)"
    _, at = build(f"(float16[1,1,4] x) => (y, at) {{ {nodes} }}")(np.float16([[[1.1, 0.3, 0.2, 0.7]]]))
    assert at.ravel().tolist() == [0, 3]
