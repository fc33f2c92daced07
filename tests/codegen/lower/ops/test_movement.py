import numpy as np
import pytest

from onnx2triton import CompileError
from support import assert_close, normal, parse

CONSTANTS = {"zero": [0], "one": [1], "back": [-1], "far": [2**63 - 1], "sizes": [2, 3, 1], "repeats": [2, 1, 3]}


@pytest.mark.parametrize(
    "body",
    [
        "y = Flatten<axis=2>(x)",
        "u = Unsqueeze(x, one)  t = Transpose<perm=[3,1,0,2]>(u)  y = Squeeze(t, one)",
        "y = Tile(x, repeats)",
        "y = Slice(x, one, far, back)",
        "y = Slice(x, zero, back, zero)",
        "p, q, r = Split<axis=1>(x, sizes)  y = Concat<axis=1>(r, x, p, q)",
        "p, q = Split<axis=2, num_outputs=2>(x)  y = Concat<axis=2>(q, p)",
        "s = Shape(x)  row = Slice(x, zero, one, one)  y = Expand(row, s)",
        "s = Shape<start=1>(x)  c = ConstantOfShape<value=float[1] {2.5}>(s)  y = Add(x, c)",
        "n = Size(x)  y = Cast<to=1>(n)",
        "y = Identity(x)",
    ],
)
def test_views_at_several_sizes(build, body):
    model = build(parse(f"(float[a,6,c] x) => (y) {{ {body} }}", **CONSTANTS))
    for shape in [(5, 6, 37), (1, 6, 3)]:
        model.check(normal(*shape), tolerance=1e-7)


def test_a_backward_slice_reaches_the_front(build):
    graph = "(int64[n] x) => (y) { y = Slice(x, start, end, axes, step) }"
    model = build(parse(graph, start=[4], end=[-(2**63)], axes=[0], step=[-1]))
    assert model(np.arange(10)).tolist() == [4, 3, 2, 1, 0]


def test_gather_nd_with_a_batch(build):
    indices = np.random.default_rng(0).integers(-4, 4, (3, 20, 2))
    graph = "(float[b,4,5,c] x, int64[b,n,2] i) => (y) { y = GatherND<batch_dims=1>(x, i) }"
    build(graph).check(normal(3, 4, 5, 6), indices)


def test_an_exact_tie_in_resize_does_not_fall_to_rounding(build):
    graph = '(float[20] x) => (y) { y = Resize<nearest_mode="round_prefer_ceil">(x, "", "", sizes) }'
    assert build(parse(graph, sizes=[6]))(np.arange(20, dtype=np.float32)).tolist() == [1, 5, 8, 11, 15, 18]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("transform", ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"])
def test_resize_with_dynamic_dims(build, mode, transform):
    node = f'y = Resize<mode="{mode}", coordinate_transformation_mode="{transform}">(x, "", scales)'
    model = build(parse(f"(float[1,2,h,w] x) => (y) {{ {node} }}", scales=np.array([1, 1, 3, 0.5], np.float32)))
    model.check(normal(1, 2, 11, 24))


def test_a_slice_to_the_end_of_int64_needs_no_check(build):
    graph = """(float[n, m] x) => (y) {
        flat = Reshape(x, minus_one)  y = Slice(flat, one, end)
    }"""
    model = build(parse(graph, minus_one=[-1], one=[1], end=[2**63 - 1]))
    model.check(normal(3, 5))
    assert "an axis of at most" not in model.text("model.py")


@pytest.mark.parametrize(("shape", "axis"), [((0, 5), 0), ((5, 0), -1), ((0, 0), 1), ((0, 1, 1), 0), ((0,), -1)])
def test_concat_ignores_an_empty_input_of_another_shape(build, shape, axis):
    graph = f"(float[n,3] x) => (y, z) {{ y = Concat<axis={axis}>(empty, x)  z = Concat<axis={axis}>(x, empty, x) }}"
    x = normal(2, 3)
    assert_close([*build(parse(graph, empty=normal(*shape)))(x)], [x, np.concatenate([x, x], axis)])


def test_concat_refuses_an_empty_input_that_would_leave_a_gap(build):
    with pytest.raises(CompileError, match="inputs of equal size on axis 0"):
        build(parse("(float[2,3] x) => (y) { y = Concat<axis=1>(x, empty) }", empty=normal(0, 5)))


@pytest.mark.parametrize("values", [[], [0, 1]])
@pytest.mark.parametrize("node", ["CumSum(x, given)", "CumProd(x, given)", "Range(one, given, one)"])
def test_an_axis_or_a_limit_must_be_a_single_value(build, node, values):
    source = parse(
        f"(float[2,3] x) => (y) {{ y = {node} }}", opset=26, given=np.array(values, np.int64), one=np.array(1)
    )
    with pytest.raises(CompileError, match="a single value in 'given'"):
        build(source)
