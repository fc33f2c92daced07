"""Layers between DequantizeLinear nodes, which are multiplied in int8 wherever that means the same."""

import numpy as np
import pytest

from support import assert_close, normal, parse
from support.nodes import integers, scales


def layer(x, nodes, w, *, axis=1, x_zero=7, asymmetric=False, **weights):
    """`nodes` compute `y` from the real `a` and `b`, which the input `x` and the weights `w` stand for."""
    graph = f"""({x} x) => (y) {{
        a = DequantizeLinear(x, x_scale, x_zero)  b = DequantizeLinear<axis={axis}>(w, w_scale, w_zero)  {nodes}
    }}"""
    w_zero = integers(w.dtype, w.shape[axis]) * asymmetric
    x_zero = np.array(x_zero, x.partition("[")[0])
    return parse(graph, w=w, w_scale=scales(w.shape[axis]), w_zero=w_zero, x_scale=scales(), x_zero=x_zero, **weights)


@pytest.mark.parametrize(
    ("left", "x_zero", "right", "asymmetric"),
    [
        ("int8", 0, "int8", False),
        ("uint8", 128, "uint8", True),
        ("int8", -9, "uint8", True),
        ("uint8", 0, "int8", False),
    ],
)
def test_every_kind_of_zero_point(build_tiled, left, x_zero, right, asymmetric):
    w = integers(right, 130, 70)
    model = build_tiled(layer(f"{left}[b, n, 130]", "y = MatMul(a, b)", w, x_zero=x_zero, asymmetric=asymmetric))
    for shape in [(2, 37), (1, 1), (0, 3)]:
        model.check(integers(left, *shape, 130), tolerance=1e-6)
    assert model.dots == ["int8"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_sum_is_exact_where_float32_would_lose_it(build, precision):
    x = np.int8([[127] * 2001 + [1] + [-127] * 2001] * 2)
    graph = "(int8[n, 4003] x) => (y) { a = DequantizeLinear(x, s)  b = DequantizeLinear(w, s)  y = MatMul(a, b) }"
    model = build(parse(graph, w=np.full((4003, 3), 127, np.int8), s=np.float32(0.1)), precision=precision)
    assert_close(model(x), np.full((2, 3), 127 * np.float32(0.1) ** 2), tolerance=0)


@pytest.mark.parametrize(
    ("shape", "nodes", "axis"),
    [
        ((9, 40), "y = Gemm<transB=1, alpha=0.5>(a, b, bias)", 0),
        ((1, 40), "y = Gemm<transB=1>(a, b)", 0),
        ((9, 40), "t = Transpose(b)  y = MatMul(a, t)", 0),
        ((3, 40, 9), "y = MatMul(b, a)", 0),
        ((9, 24), 'y = Einsum<equation="ik,kj->ji">(a, b)', 1),
    ],
)
def test_every_spelling_of_a_product(build, shape, nodes, axis):
    w = integers("int8", 24, 40)
    model = build(layer(f"uint8{list(shape)}", nodes, w, axis=axis, asymmetric=True, bias=normal(24)))
    model.check(integers("uint8", *shape), tolerance=1e-6)
    assert model.dots == ["int8"]


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize(("dtype", "group"), [("int8", 1), ("uint8", 1), ("uint8", 2)])
def test_a_convolution_is_padded_with_its_zero_point(build_tiled, dtype, group, asymmetric):
    nodes = f"y = Conv<pads=[1, 2, 1, 0], strides=[1, 2], group={group}>(a, b, bias)"
    w = integers("int8", 12, 16 // group, 3, 3)
    model = build_tiled(layer(f"{dtype}[n, 16, h, w]", nodes, w, axis=0, asymmetric=asymmetric, bias=normal(12)))
    model.check(integers(dtype, 2, 16, 9, 11), tolerance=1e-6)
    assert model.dots == ["int8"]


@pytest.mark.parametrize(
    ("shape", "nodes", "axis"),
    [
        ((12, 3, 3, 3), "y = Conv<pads=[1, 1, 1, 1]>(a, b)", 0),
        ((8, 12, 3, 3), "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 0, 0]>(a, b)", 1),
        ((12, 8, 3, 3), "p = Pad(a, pads)  y = Conv<pads=[1, 1, 1, 1]>(p, b)", 0),
        ((12, 8, 3, 3), "p = Pad(a, pads, half)  y = Conv(p, b)", 0),
    ],
)
def test_other_windows_keep_their_meaning(build, shape, nodes, axis):
    channels, extras = shape[1 - axis], {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "half": np.float32(0.5)}
    model = build(layer(f"uint8[n, {channels}, 6, 7]", nodes, integers("int8", *shape), axis=axis, **extras))
    model.check(integers("uint8", 2, channels, 6, 7), tolerance=1e-6)


def test_a_scale_and_a_zero_point_that_come_from_the_data(build):
    graph = """(float[n, 40] x) => (y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        a = DequantizeLinear(q, scale, zero)  b = DequantizeLinear(w, s, z)  y = MatMul(a, b)
    }"""
    model = build(parse(graph, w=integers("uint8", 40, 24), s=scales(), z=np.uint8(100)))
    model.check(normal(9, 40), tolerance=1e-6)
    assert model.dots == ["int8"]


def test_a_layer_in_a_branch(build):
    arms = "then_branch = one () => (float[n, 24] p) { p = MatMul(a, b) }, else_branch = other () => (float[n, 24] q)"
    nodes = (
        f"sum = ReduceSum<keepdims=0>(a)  c = Greater(sum, zero)  y = If(c) <{arms} {{ t = Neg(a)  q = MatMul(t, b) }}>"
    )
    model = build(layer("uint8[n, 40]", nodes, integers("int8", 40, 24), x_zero=128, zero=np.float32(0)))
    for x in (integers("uint8", 9, 40) // 2, integers("uint8", 9, 40) | 128):
        model.check(x, tolerance=1e-6)
    assert sorted(model.dots) == ["int8", "tf32x3"]


@pytest.mark.parametrize(
    ("nodes", "axis"),
    [
        ("y = MatMul(a, b)", 0),
        ("r = Relu(a)  y = MatMul(r, b)", 1),
        ("f = Cast<to=1>(x)  r = Sub(f, half)  y = MatMul(r, b)", 1),
        ("f = Cast<to=1>(x)  r = Sub(half, f)  y = MatMul(r, b)", 1),
    ],
    ids=["a scale along the sum", "a map between", "a zero point between two codes", "codes that are subtracted"],
)
def test_what_is_no_product_of_codes_stays_real(build, nodes, axis):
    model = build(layer("uint8[n, 40]", nodes, integers("int8", 40, 24), axis=axis, half=np.float32(0.5)))
    model.check(integers("uint8", 9, 40))
    assert model.dots == ["tf32x3"]


def test_a_sum_that_would_overflow_stays_real(build):
    model = build(layer("uint8[n, 40000]", "y = MatMul(a, b)", np.full((40000, 2), 255, np.uint8), x_zero=0))
    model.check(np.full((2, 40000), 255, np.uint8), tolerance=1e-4)
    assert "int8" not in model.dots


def stored_types(model):
    return [buffer["stored_as"] for launch in model.launches for buffer in launch["writes"]]


REQUANTIZED = "q = QuantizeLinear(p, step, zero)  d = DequantizeLinear(q, step, zero)"
STEP = {"step": np.float32(0.37), "zero": np.int8(3)}


@pytest.mark.parametrize(
    ("shape", "w", "axis", "nodes"),
    [
        ([70, 64], (64, 48), 1, f"p = MatMul(a, b)  {REQUANTIZED}  y = Softmax(d)"),
        ([2, 16, 9, 9], (16, 16, 1, 1), 0, f"p = Conv(a, b)  {REQUANTIZED}  y = MaxPool<kernel_shape=[3, 3]>(d)"),
    ],
    ids=["a norm", "a window"],
)
def test_a_quantized_result_is_stored_as_its_codes(build_tiled, shape, w, axis, nodes):
    model = build_tiled(layer(f"int8{shape}", nodes, integers("int8", *w), axis=axis, x_zero=0, **STEP))
    model.check(integers("int8", *shape), tolerance=1e-5)
    assert stored_types(model) == ["int8", "float32"]


def test_what_lies_between_quantizers_is_narrowed_under_fp16(build):
    nodes = f"""o = MatMul(a, b)  p = LayerNormalization(o, gain)  {REQUANTIZED}  e = MatMul(d, b)
        sum = Add(e, p)  y = LayerNormalization(sum, gain)"""
    source = layer("int8[n, 64]", nodes, integers("int8", 64, 64), x_zero=0, gain=normal(64), **STEP)
    exact, narrowed = (build(source, precision=precision) for precision in ("fp32", "fp16"))
    assert "float16" not in stored_types(exact) and "without_fma" in exact.text("fused.py")
    assert sorted(set(stored_types(narrowed)[:-1])) == ["float16", "int8"]
    assert "without_fma" not in narrowed.text("fused.py")
    x = integers("int8", 9, 64)
    # A code may round the other way, which moves one row.
    assert np.median(np.abs(narrowed(x) - exact.check(x)[0]).max(1)) < 5e-3


def test_integer_sums_are_not_narrowed_before_they_are_scaled(build):
    graph = """(uint8[40, 600] x) => (y) {
        sums = MatMulInteger(x, w)  real = Cast<to=1>(sums)  other = Transpose(real)
        both = Add(real, other)  y = Mul(both, scale)
    }"""
    model = build(parse(graph, w=integers("uint8", 600, 40), scale=np.float32(1e-7)), precision="fp16")
    model.check(integers("uint8", 40, 600))


@pytest.mark.parametrize("scale_shape", [(), (24,)], ids=["one scale", "a scale for each column"])
def test_projections_of_one_input_merge_with_their_scales(build_tiled, scale_shape):
    graph = """(int8[n, 40] x) => (y) {
        a = DequantizeLinear(x, x_scale)  b = DequantizeLinear(v, v_scale)  c = DequantizeLinear(w, w_scale)
        p = MatMul(a, b)  q = Add(p, bias)  k = MatMul(a, c)  t = Transpose(k)  y = MatMul(q, t)
    }"""
    weights = {"v": integers("int8", 40, 24), "w": integers("int8", 40, 24, seed=1), "bias": normal(24)}
    steps = {"x_scale": scales(), "v_scale": scales(*scale_shape), "w_scale": 3 * scales(*scale_shape)}
    model = build_tiled(parse(graph, **weights, **steps))
    model.check(integers("int8", 9, 40))
    assert model.dots == ["int8", "tf32x3"]


@pytest.mark.parametrize("zeros", [(0, 0), (3, 3), (-5, 8)])
@pytest.mark.parametrize("steps", [(0.5, 2), (0.37, 0.37), (0.3, 1.7), (-0.5, 1e-30)])
def test_projections_whose_results_are_quantized_merge_and_keep_their_own_steps(build_tiled, steps, zeros):
    """The sums are whole numbers, so a step of 2 leaves many ties."""
    graph = """(int8[n, 8] x) => (y) {
        a = DequantizeLinear(x, one)  b = DequantizeLinear(v, one)  c = DequantizeLinear(w, one)
        p = MatMul(a, b)  q = QuantizeLinear(p, step, zero)  d = DequantizeLinear(q, step, zero)  e = Add(d, bias)
        k = MatMul(a, c)  r = QuantizeLinear(k, other, shift)  f = DequantizeLinear(r, other, shift)
        y = Concat<axis=1>(e, f)
    }"""
    x, v, w = (integers("int8", *shape, seed=seed) // 16 for seed, shape in enumerate([(70, 8), (8, 24), (8, 40)]))
    steps = dict(zip(("one", "step", "other"), np.float32([1, *steps]), strict=True))
    zeros = dict(zip(("zero", "shift"), np.int8(zeros), strict=True))
    model = build_tiled(parse(graph, v=v, w=w, bias=normal(24), **steps, **zeros))
    model.check(x, tolerance=1e-6)
    assert model.dots == ["int8"]


def test_quantized_queries_are_finished_by_their_projection(build):
    graph = f"""(int8[1, 2, 9, 32] x, float[1, 2, 9, 32] k) => (y) {{
        a = DequantizeLinear(x, step)  b = DequantizeLinear(w, small)  p = MatMul(a, b)  {REQUANTIZED}
        e = Add(d, bias)  y = Attention(e, k, k)
    }}"""
    model = build(parse(graph, 23, w=integers("int8", 32, 32), small=np.float32(1e-3), bias=normal(32), **STEP))
    model.check(integers("int8", 1, 2, 9, 32), normal(1, 2, 9, 32), tolerance=1e-4)
    assert model.launchers == ["matmul", "attention"] and "q=Hook" not in model.text("model.py")
