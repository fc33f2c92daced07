"""Which element Resize takes to be the nearest, where a float32 scale lands beside a whole number or a tie."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import torch

from support import parse

ROUNDINGS = {
    "round_prefer_floor": lambda at: math.ceil(at - Fraction(1, 2)),
    "round_prefer_ceil": lambda at: math.floor(at + Fraction(1, 2)),
    "floor": math.floor,
    "ceil": math.ceil,
}
TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric"]
ROUNDED_SCALES = [0.1, 0.2, 0.3, 1 / 3, 0.4, 0.6, 2 / 3, 0.8, 1 / 7, 1.2, 1.4, 64 / 26]


def ramp(length):
    return np.arange(length, dtype=np.float32)[None]


def resizing(transform, arguments, inputs="", opset=19, **weights):
    """A graph with an output for each nearest_mode."""
    options = f'coordinate_transformation_mode="{transform}", extrapolation_value=-1.0'
    nodes = " ".join(f'{name} = Resize<{options}, nearest_mode="{name}">(x, {arguments})' for name in ROUNDINGS)
    return parse(f"(float[b,n] x{inputs}) => ({', '.join(ROUNDINGS)}) {{ {nodes} }}", opset, **weights)


@pytest.mark.parametrize("scale", [0.2, 1 / 3, 0.1, 0.4, 0.8])
@pytest.mark.parametrize("length", ["300", "n"])
def test_what_torch_exports(build, scale, length):
    node = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", scales)'
    model = build(parse(f"(float[1,{length}] x) => (y) {{ y = {node} }}", scales=np.float32([1, scale])))
    expected = torch.nn.functional.interpolate(torch.from_numpy(ramp(300))[None], scale_factor=scale)[0]
    assert model.check(ramp(300), tolerance=0)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("transform", [*TRANSFORMS, "align_corners", "tf_half_pixel_for_nn"])
def test_scales_that_come_at_the_call(build, transform):
    model = build(resizing(transform, '"", scales', ", float[2] scales"))
    for scale, length in [*product(ROUNDED_SCALES, (30, 501)), (3000.7, 2)]:
        model.check(ramp(2 * length).reshape(2, length), np.float32([1, scale]), tolerance=0)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("scale", [0.2, 0.7, 1.2])
def test_fixed_scales_and_the_lengths_that_they_give(build, transform, scale):
    model = build(resizing(transform, '"", scales', scales=np.float32([1, scale])))
    for length in (10, 90, 100_000):
        model.check(ramp(length), tolerance=0)


@pytest.mark.parametrize(
    ("opset", "operator", "scales"), [(9, "Upsample", (1.2, 1.6)), (10, "Resize", (0.2, 0.7, 1.2))]
)
def test_early_opsets(build, opset, operator, scales):
    model = build(parse(f"(float[1,n] x, float[2] scales) => (y) {{ y = {operator}(x, scales) }}", opset))
    for scale in scales:
        model.check(ramp(200), np.float32([1, scale]), tolerance=0)


def test_a_crop_between_rounded_fractions(build):
    model = build(resizing("tf_crop_and_resize", 'roi, "", sizes', ", float[4] roi, int64[2] sizes"))
    for start, end, size in [(0.2, 0.8, 7), (0.1, 0.7, 13), (-0.2, 0.6, 9), (0.3, 0.5, 1)]:
        model.check(ramp(11), np.float32([0, start, 1, end]), np.array([1, size]), tolerance=0)


def test_exact_ties_stay_exact(build):
    """onnxruntime misses some, as it takes the ratio of the sizes in float32."""
    by_sizes = build(resizing("half_pixel", '"", "", sizes', ", int64[2] sizes", 13))
    by_scales = build(resizing("half_pixel_symmetric", '"", scales', ", float[2] scales"))
    assert by_sizes(ramp(20), [1, 6])[1].tolist() == [[1, 5, 8, 11, 15, 18]]
    for before, after in [(20, 6), (26, 64), (1001, 91), (700, 300)]:
        places = [Fraction((2 * x + 1) * before - after, 2 * after) for x in range(after)]
        assert_rounded(by_sizes(ramp(before), [1, after]), places, before)
    for scale in map(Fraction, (0.5, 0.75, 1.25)):
        after = math.floor(1001 * scale)
        places = [500 + (x - Fraction(after - 1, 2)) / scale for x in range(after)]
        assert_rounded(by_scales(ramp(1001), [1, float(scale)]), places, 1001)


def test_aligned_corners_rest_on_lengths_alone_and_so_are_exact(build):
    model = build(resizing("align_corners", '"", scales', scales=np.float32([1, 0.2])))
    assert_rounded(model(ramp(100_000)), [Fraction(x * 99_999, 19_999) for x in range(20_000)], 100_000)


def assert_rounded(outputs, places, length):
    for output, rounded in zip(outputs, ROUNDINGS.values(), strict=True):
        assert output[0].tolist() == [min(max(rounded(at), 0), length - 1) for at in places]


@pytest.mark.parametrize(("over", "under"), [(1, 5), (4, 5), (3, 4), (1, 1)])
def test_an_axis_too_long_for_float32_to_count(build, over, under):
    length = 2**25 + 3
    graph = """(int64 n, float[1] scales) => (y, count) {
        x = Range(zero, n, one)
        whole = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", scales)
        count = Size(whole)  y = Slice(whole, tail, end)
    }"""
    y, count = build(parse(graph, zero=0, one=1, tail=[-50], end=[2**62]))(length, [over / under])
    assert count == length * over // under
    assert y.tolist() == [x * under // over for x in range(count - 50, count)]
