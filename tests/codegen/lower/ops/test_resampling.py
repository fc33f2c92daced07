import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support import normal, parse


def reference(model, feed):
    return ReferenceEvaluator(model).run(None, feed)


def graph_of(inputs, nodes):
    """One graph with an output for each node."""
    outputs = [f"y{place}" for place in range(len(nodes))]
    return f"({inputs}) => ({', '.join(outputs)}) {{ {' '.join(map('{} = {}'.format, outputs, nodes))} }}"


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_filters_with_dynamic_sizes(build, mode):
    options = ["antialias=0", "antialias=1", "exclude_outside=1", "antialias=1, exclude_outside=1, cubic_coeff_a=-0.5"]
    nodes = [f'Resize<mode="{mode}", axes=[2,3], {each}>(x, "", "", sizes)' for each in options]
    model = build(graph_of("float[1,2,h,w] x, int64[2] sizes", nodes))
    for sizes in [(9, 50), (1, 17)]:
        model.check(normal(1, 2, 37, 41), np.array(sizes), oracle=reference)


def test_antialiasing_by_fixed_scales(build):
    graph = graph_of("float[n,3,45,w] x", ['Resize<mode="linear", antialias=1>(x, "", scales)'])
    build(parse(graph, scales=floats(1, 1, 0.25, 0.6))).check(normal(2, 3, 45, 35))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_the_aspect_ratio_is_kept(build, policy):
    node = f'Resize<mode="linear", antialias=1, axes=[1,2], keep_aspect_ratio_policy="{policy}">(x, "", "", sizes)'
    model = build(parse(graph_of("float[2,h,w] x", [node]), sizes=[16, 16]))
    for shape in [(2, 40, 25), (2, 7, 30)]:
        model.check(normal(*shape), oracle=reference)


def test_a_crop_extrapolates_beyond_the_image(build):
    crop = 'coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0, axes=[1,2]'
    nodes = [f'Resize<mode="{mode}", {crop}>(x, roi, "", sizes)' for mode in ("nearest", "linear", "cubic")]
    model = build(parse(graph_of("float[2,20,w] x, float[4] roi", nodes), sizes=[20, 33]))
    model.check(normal(2, 20, 17), floats(-0.21, 0.3, 0.9, 1.4), oracle=reference)


def test_integers_round_and_saturate(build):
    model = build(parse(graph_of("uint8[h,w] x", ['Resize<mode="cubic">(x, "", scales)']), scales=floats(2, 2)))
    model.check(np.random.default_rng(0).choice(np.array([0, 255], np.uint8), (13, 19)), oracle=reference)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, 'Upsample<mode="{}", scales=[1.0, 1.0, 2.0, 1.5]>(x)'),
        (9, 'Upsample<mode="{}">(x, up)'),
        (10, 'Resize<mode="{}">(x, mixed)'),
    ],
)
def test_early_opsets(build, opset, node):
    graph = graph_of("float[1,2,h,w] x", [node.format(mode) for mode in ("nearest", "linear")])
    build(parse(graph, opset, up=floats(1, 1, 3, 1.25), mixed=floats(1, 1, 0.75, 2.5))).check(normal(1, 2, 13, 22))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("axes", "modes"), [(2, ["nearest", "linear", "cubic"]), (3, ["linear"])])
def test_grids_that_reach_past_the_image(build, padding, axes, modes):
    nodes = [
        f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align}>(x, grid)'
        for mode in modes
        for align in (0, 1)
    ]
    space, points = ",".join("hwd"[:axes]), ",".join("pqr"[:axes])
    model = build(graph_of(f"float[n,3,{space}] x, float[n,{points},{axes}] grid", nodes))
    model.check(normal(2, 3, *(9, 14, 5)[:axes]), 1.5 * normal(2, *(11, 13, 2)[:axes], axes), tolerance=3e-5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_points_stay_inside_the_image(build, padding):
    model = build(graph_of("float[1,1,5] x, float[1,n,1] grid", [f'GridSample<padding_mode="{padding}">(x, grid)']))
    y = model(np.ones((1, 1, 5), np.float32), floats(np.inf, -1e30, np.nan).reshape(1, 3, 1))
    np.testing.assert_array_equal(y[0, 0], [padding != "zeros"] * 2 + [np.nan])


def test_affine_grids(build):
    nodes = [f"AffineGrid<align_corners={align}>(theta, size)" for align in (0, 1)]
    build(graph_of("float[n,2,3] theta, int64[4] size", nodes)).check(normal(3, 2, 3), np.array([3, 1, 17, 23]))


def test_rois_of_every_size(build_tiled):
    options = ["sampling_ratio=0", 'mode="max"', 'sampling_ratio=2, coordinate_transformation_mode="output_half_pixel"']
    nodes = [f"RoiAlign<output_height=3, output_width=5, spatial_scale=0.5, {each}>(x, rois, at)" for each in options]
    model = build_tiled(graph_of("float[n,c,h,w] x, float[r,4] rois, int64[r] at", nodes))
    rois = floats([1.3, 2.2, 17.1, 9.4], [-5.2, -4.1, 12.3, 14.6], [3, 3, 3, 3], [6.1, -170.3, 9.2, 40.9])
    x = normal(2, 37, 6, 11)
    model.check(x, rois, np.array([1, 0, 0, 1]), tolerance=1e-4)
    assert model(x, rois[:0], np.zeros(0, np.int64))[0].shape == (0, 37, 3, 5)
    with pytest.raises(IndexError, match="RoiAlign"):
        model(x, rois[2:3], np.array([2]))


def test_a_boundless_roi_ends(build):
    model = build(graph_of("float[1,1,2,2] x, float[r,4] rois, int64[r] at", ["RoiAlign(x, rois, at)"]))
    rois = floats([0, 0, 1e15, 1e15], [0, 0, np.inf, 1], [np.nan, 0, 1, 1])
    np.testing.assert_allclose(model(normal(1, 1, 2, 2), rois, np.zeros(3, np.int64)), 0, atol=1e-20)
