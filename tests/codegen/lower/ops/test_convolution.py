import re

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from onnx2triton import CompileError
from support import assert_close, normal, parse
from support.devices import H100, compile_for


def reference(model, feed):
    return ReferenceEvaluator(model).run(None, feed)


def one_node(op, attributes, x, w, filters):
    """With the batch and every spatial dim dynamic."""
    dims = ",".join(["n", str(x[1]), *"dhw"[: len(x) - 2]])
    graph = f"(float[{dims}] x) => (y) {{ y = {op}<{attributes}>(x, weight, bias) }}"
    return parse(graph, weight=normal(*w), bias=normal(filters))


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 5, 141), (7, 5, 4), "strides=[3], dilations=[2], pads=[4,1]"),
        ((2, 1, 700), (18, 1, 64), "strides=[16]"),
        ((2, 9, 13, 11), (70, 9, 3, 3), "pads=[1,1,1,1], kernel_shape=[3,3]"),
        ((3, 6, 13, 10), (9, 2, 2, 4), 'group=3, strides=[2,3], auto_pad="SAME_LOWER"'),
        ((1, 4, 13, 10), (6, 4, 1, 3), 'strides=[3,2], auto_pad="SAME_UPPER"'),
        ((2, 3, 5, 7, 6), (5, 3, 2, 3, 2), 'strides=[1,2,1], dilations=[2,1,1], auto_pad="VALID"'),
        ((2, 5, 13, 11), (10, 1, 3, 3), "group=5, strides=[2,1], pads=[1,0,2,1]"),
        ((2, 5, 13, 11), (5, 1, 7, 7), "group=5, pads=[3,3,3,3]"),
    ],
)
def test_conv(build, x, w, attributes):
    model = build(one_node("Conv", attributes, x, w, w[0]))
    model.check(normal(*x))
    assert model(normal(0, *x[1:])).shape[:2] == (0, w[0])


@pytest.mark.parametrize(
    ("x", "w", "group", "attributes"),
    [
        ((2, 5, 41), (5, 7, 16), 1, "strides=[8], pads=[4,4]"),
        ((2, 5, 21), (5, 3, 4), 1, "strides=[6], dilations=[4], pads=[3,1]"),
        ((2, 6, 9, 7), (6, 5, 3, 3), 2, "strides=[2,3], dilations=[1,2], pads=[1,0,1,2], output_padding=[1,2]"),
        ((1, 3, 9, 7), (3, 5, 3, 4), 1, 'strides=[2,1], auto_pad="SAME_UPPER"'),
        ((1, 3, 9, 7), (3, 5, 3, 4), 1, "strides=[2,2], output_shape=[16,15]"),
        ((1, 3, 3, 4, 5), (3, 2, 2, 1, 3), 1, "strides=[2,2,1]"),
        ((2, 5, 33), (5, 1, 3), 5, "strides=[2], pads=[1,1], output_padding=[1]"),
    ],
)
def test_conv_transpose(build, x, w, group, attributes):
    build(one_node("ConvTranspose", f"group={group}, {attributes}", x, w, w[1] * group)).check(normal(*x))


@pytest.mark.parametrize(("name", "tolerance"), [("double", 1e-14), ("float16", 2e-3)])
def test_other_types_with_weights_of_dynamic_shape(build, name, tolerance):
    nodes = "y = Conv<group=2, pads=[1,1,1,1]>(x, w)  z = ConvTranspose<group=2, strides=[2,2]>(x, w)"
    model = build(f"({name}[n,6,h,7] x, {name}[6,3,k,2] w) => (y, z) {{ {nodes} }}")
    x, w = normal(2, 6, 9, 7, dtype=name), normal(6, 3, 3, 2, dtype=name)
    exact = torch.from_numpy(x).double(), torch.from_numpy(w).double()
    expected = torch.conv2d(*exact, padding=1, groups=2), torch.conv_transpose2d(*exact, stride=2, groups=2)
    for actual, wanted in zip(model(x, w), expected, strict=True):
        assert_close(actual, wanted.numpy().astype(name), tolerance)


def residual_block(dims):
    graph = f"""(float[{dims}] x) => (y) {{
        a = Conv(x, first)  skip = Relu(a)
        b = Conv<pads=[1,1,1,1]>(skip, middle, bias)
        c = BatchNormalization(b, gain, shift, mean, variance)  d = Add(c, skip)  e = Relu(d)
        y = Conv(e, last)
    }}"""
    vectors = {name: normal(32, seed=seed) for seed, name in enumerate(["bias", "gain", "shift", "mean"])}
    filters = {"first": normal(32, 3, 1, 1), "middle": normal(32, 32, 3, 3), "last": normal(8, 32, 1, 1)}
    return parse(graph, **vectors, **filters, variance=np.exp(normal(32)))


@pytest.mark.parametrize("dims", ["2,3,9,7", "n,3,h,w"])
def test_batch_norm_residual_and_relu_are_the_epilogue(build_tiled, dims):
    model = build_tiled(residual_block(dims))
    model.check(normal(2, 3, 9, 7))
    assert model.launchers == ["matmul"] * 3
    assert "sqrt" not in model.text("fused.py")


@pytest.mark.parametrize(("dims", "precision"), [("2,3,28,28", "fp32"), ("n,3,h,w", "fp16")])
def test_a_conv_between_convs_has_wide_pipelined_loads(build, dims, precision):
    model = build(residual_block(dims), precision=precision)
    _, middle, _ = compile_for(H100, model.package, normal(2, 3, 28, 28))
    copies = re.findall(r"cp\.async\.c[ag]\.shared\.global \[.*?\], \[.*?\], (\w+)", middle.asm["ptx"])
    assert set(copies) == {"0x10"}
    loop = middle.asm["ttgir"].partition("scf.for")[2].partition("scf.yield")[0]
    assert loop.count("async_copy_global_to_local") == 2


def test_an_infinity_reaches_only_the_outputs_under_its_window(build):
    graph = "(float[1,2,3] x, float[2,1,3] w) => (y) { y = ConvTranspose<strides=[2]>(x, w) }"
    x = np.array([[[1, np.inf, 1], [1, 1, 1]]], np.float32)
    y = build(graph)(x, np.ones((2, 1, 3), np.float32))
    assert y.ravel().tolist() == [2, 2, np.inf, np.inf, np.inf, 2, 2]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Conv<group=3>(x, w)", "equal groups"),
        ("Conv<group=2>(x, w)", "X's channels / group"),
        ("Conv<strides=[0,1]>(x, w)", "2 strides, each at least 1"),
        ("Conv<dilations=[3,1]>(x, w)", "no smaller than its kernel"),
        ("Conv<kernel_shape=[2,2]>(x, w)", "kernel_shape"),
        ("Conv(x, w, w)", "a value for each channel"),
        ('ConvTranspose<auto_pad="FULL">(x, w)', "auto_pad"),
    ],
)
def test_refusals(build, node, message):
    with pytest.raises(CompileError, match=message):
        build(f"(float[1,4,5,5] x, float[4,4,3,3] w) => (y) {{ y = {node} }}")


def test_an_input_smaller_than_the_window_is_an_error_at_the_call(build):
    model = build(one_node("Conv", "strides=[2]", (1, 2, 0), (3, 2, 5), 3))
    with pytest.raises(ValueError, match="no smaller than its kernel"):
        model(normal(1, 2, 4))


def test_deform_conv(build):
    inputs = "float[n,4,h,w] x, float[6,2,2,3] weight, float[n,24,p,q] offset, float[6] bias, float[n,12,p,q] mask"
    node = "DeformConv<group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,0,0,1]>"
    model = build(f"({inputs}) => (y) {{ y = {node}(x, weight, offset, bias, mask) }}")
    offset = 2 * normal(2, 24, 3, 4)
    offset[0, :2, 0, 0] = 1e6, -1e6
    model.check(normal(2, 4, 6, 7), normal(6, 2, 2, 3), offset, normal(6), normal(2, 12, 3, 4), oracle=reference)


def test_deform_conv_by_whole_steps_is_a_shifted_conv(build):
    model = build("(float[2,3,200] x, float[5,3,4] w, float[2,4,197] by) => (y) { y = DeformConv(x, w, by) }")
    x, w = normal(2, 3, 200), normal(5, 3, 4)
    expected = torch.conv1d(torch.from_numpy(np.pad(x[..., 2:], [(0, 0), (0, 0), (0, 2)])), torch.from_numpy(w))
    assert_close(model(x, w, np.full((2, 4, 197), 2, np.float32)), expected.numpy())


def test_col2im_with_run_time_shapes(build):
    node = "Col2Im<strides=[2,3], dilations=[2,1], pads=[1,0,2,1]>(x, image, block)"
    model = build(f"(float[n,rows,cols] x, int64[2] image, int64[2] block) => (y) {{ y = {node} }}")
    model.check(normal(2, 36, 56), np.array([17, 23]), np.array([3, 4]))
    model.check(normal(1, 4, 12), np.array([6, 7]), np.array([2, 1]))


def test_causal_conv_in_pieces_equals_the_whole(build):
    graph = '(float[n,37,t] x, float[n,37,3] past) => (y, state) { y, state = CausalConvWithState<activation="silu">'
    w, bias, x = normal(37, 1, 4), normal(37), normal(2, 37, 45)
    model = build(parse(graph + "(x, w, bias, past) }", opset=28, w=w, bias=bias))
    state, pieces = np.zeros((2, 37, 3), np.float32), []
    for piece in np.split(x, [1, 1, 3], axis=2):
        y, state = model(piece, state)
        pieces.append(y)
    whole = torch.conv1d(*map(torch.from_numpy, (x, w, bias)), padding=3, groups=37)[..., :45]
    assert_close(np.concatenate(pieces, axis=2), torch.nn.functional.silu(whole).numpy())
    assert_close(state, x[..., -3:], tolerance=0)


def test_terms_of_an_offset_may_overflow_and_cancel(build):
    """An output's phase is the slowest axis of the product, so its place is first multiplied by a whole phase."""
    graph = "(float[1,2,6000] x) => (y) { a = ConvTranspose<strides=[6], pads=[3,3]>(x, w)  y = Softmax<axis=1>(a) }"
    build(parse(graph, w=normal(2, 16, 12))).check(normal(1, 2, 6000))
