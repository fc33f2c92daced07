import re

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

from support import assert_close, normal, parse

MLP = "(float[n,128] x) => (y) { h = MatMul(x, up)  b = Add(h, bias)  g = Gelu(b)  y = MatMul(g, down) }"


@pytest.mark.parametrize(
    ("precision", "stored", "tolerance"),
    [
        ("fp32", torch.float32, 2e-6),
        ("tf32", torch.float32, 4e-3),
        ("fp16", torch.float16, 2e-3),
        ("bf16", torch.bfloat16, 2e-2),
    ],
)
def test_each_precision_keeps_the_signature_and_its_accuracy(build, precision, stored, tolerance):
    model = build(parse(MLP, up=normal(128, 200), bias=normal(200), down=normal(200, 64)), precision=precision)
    model.check(normal(37, 128), tolerance=tolerance)
    weights = safetensors.torch.load_file(model.folder / "weights.safetensors")
    assert {name: w.dtype for name, w in weights.items()} == {"up": stored, "down": stored, "bias": torch.float32}
    assert f'dot="{"tf32x3" if precision == "fp32" else precision}"' in model.text("model.py")


def test_angles_stay_exact_in_fp16(build):
    graph = "(float[n,1] position) => (y, z) { angle = MatMul(position, rates)  y = Sin(angle)  z = Cos(angle) }"
    model = build(parse(graph, rates=np.abs(normal(1, 16))), precision="fp16")
    model.check(np.arange(4000, 4100, dtype=np.float32)[:, None], tolerance=1e-5)


def test_a_huge_mask_on_stored_scores_does_not_overflow_in_fp16(build):
    graph = """(float[4,16] x) => (p, total) {
        scores = MatMul(x, w)  masked = Add(scores, lowest)  p = Softmax(masked)  total = ReduceMax(masked)
    }"""
    model = build(parse(graph, w=normal(16, 8), lowest=np.finfo(np.float32).min), precision="fp16")
    assert model.check(normal(4, 16))[0].tolist() == [[0.125] * 8] * 4


def test_a_weight_beyond_fp16_is_not_narrowed(build):
    model = build(parse("(float[4,16] x) => (y) { y = MatMul(x, w) }", w=1e6 * normal(16, 8)), precision="fp16")
    model.check(normal(4, 16))


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_an_explicit_cast_rounds_to_nearest_even(build, code, dtype):
    x = np.concatenate([normal(500), np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, np.inf, np.nan], np.float32)])
    narrow, back = build(
        f"(float[n] x) => (y, z) {{ y = Cast<to={code}>(x)  t = Cast<to={code}>(x)  z = Cast<to=1>(t) }}"
    )(x)
    assert_close(narrow, x.astype(dtype), tolerance=0)
    assert_close(back, x.astype(dtype).astype(np.float32), tolerance=0)


def test_a_float16_norm_does_not_overflow(build):
    model = build(parse("(float16[1,2] x) => (y) { y = LayerNormalization(x, g) }", g=np.ones(2, np.float16)))
    assert model(np.array([[300, -300]], np.float16)).tolist() == [[1, -1]]


def test_a_floored_quotient_is_exact(build):
    whole = np.arange(1, 3000, dtype=np.float32)
    model = build("(float[n] x, float[n] d) => (y) { q = Div(x, d)  y = Floor(q) }")
    assert set(model(whole * 7, whole).tolist()) == {7}


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
@pytest.mark.parametrize(
    "body",
    [
        "m = MatMul(x, w)  y = Sin(m)",
        "m = Gemm(x, w)  turns = Mul(m, half)  y = Cos(turns)",
        'a = Abs(x)  t = Transpose(a)  m = Einsum<equation="ki,kj->ij">(t, w)  y = Sin(m)',
        "h = MatMul(x, w)  r = Relu(h)  m = MatMul(r, v)  y = Sin(m)",
        "u = Unsqueeze(x, last)  k = Unsqueeze(w, last)  m = Conv(u, k)  y = Sin(m)",
    ],
    ids=["matmul", "gemm", "einsum", "two layers", "conv"],
)
def test_an_angle_from_a_product_keeps_its_digits(build, precision, body):
    weights = {"w": normal(16, 16), "v": normal(16, 16) / 4, "half": np.float32(0.5), "last": [2]}
    model = build(parse(f"(float[n,16] x) => (y) {{ {body} }}", **weights), precision=precision)
    model.check(normal(8, 16) * 100, tolerance=1e-3)
    assert f'dot="{precision}"' not in model.text("model.py")


@pytest.mark.parametrize("last", ["Cast<to=7>(m)", "Round(m)", "Mod<fmod=1>(m, seven)"])
def test_a_whole_number_from_a_product_is_exact(build, last):
    weights = {"w": np.arange(3001, 3033, dtype=np.float32)[:, None], "seven": np.float32(7)}
    model = build(parse(f"(float[n,32] x) => (y) {{ m = MatMul(x, w)  y = {last} }}", **weights), precision="fp16")
    model.check(np.eye(32, dtype=np.float32), tolerance=0)


def test_a_deep_network_is_narrowed_though_its_result_is_rounded(build):
    layers = "  ".join(f"p{layer} = MatMul(h{layer}, w)  h{layer + 1} = Tanh(p{layer})" for layer in range(6))
    graph = f"(float[n,16] h0) => (y) {{ {layers}  y = Round(h6) }}"
    assert build(parse(graph, w=normal(16, 16)), precision="fp16").dots == ["fp16"] * 6


def deep(body, **weights):
    """`a` is an activation that equals the input, after too many products for any to be kept in float32."""
    layers = "  ".join(f"h{layer + 1} = MatMul(h{layer}, eye)" for layer in range(4))
    graph = f"(float[n,16] h0) => (y, z) {{ {layers}  a = MatMul(h4, eye)  {body} }}"
    constants = {name: np.float32(value) if isinstance(value, float) else value for name, value in weights.items()}
    return parse(graph, eye=np.eye(16, dtype=np.float32), rows=[0], cols=[1], **constants)


def halves(scale):
    return (normal(4, 16) * scale).astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("last", ["Log(t)", "Reciprocal(t)", "Pow(t, power)"])
def test_an_epsilon_is_not_flushed(build, last):
    body = f"b = Relu(a)  c = Add(b, tiny)  t = Transpose(c)  y = {last}  z = MatMul(c, eye)"
    build(deep(body, tiny=1e-9, power=-0.5), precision="fp16").check(halves(1), tolerance=1e-3)


@pytest.mark.parametrize("squash", ["Softmax", "Sigmoid"])
def test_a_small_probability_keeps_its_logarithm(build, squash):
    body = f"p = {squash}(a)  t = Transpose(p)  y = Log(t)  z = MatMul(p, eye)"
    x = np.linspace(-30, 1, 64).astype(np.float16).astype(np.float32).reshape(16, 4).T
    expected = x - (np.logaddexp.reduce(x, 1, keepdims=True) if squash == "Softmax" else np.logaddexp(x, 0))
    assert_close(build(deep(body), precision="fp16")(x)[0], expected.T)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize(
    "scaled",
    ["c = Mul(a, k)", "c = Div(a, inverse)", "b = Mul(a, root)  c = Mul(b, root)", "c = MatMul(a, matrix)"],
    ids=["product", "quotient", "two steps", "weight"],
)
def test_values_that_constants_take_out_of_range(build, scaled, factor):
    body = f"{scaled}  y = ReduceMax(c, rows)  p = MatMul(c, eye)  q = MatMul(p, eye)  z = Transpose(q)"
    constants = {"k": factor, "inverse": 1 / factor, "root": factor**0.5, "matrix": normal(16, 16) * factor}
    build(deep(body, **constants), precision="fp16").check(halves(1), tolerance=1e-3)


@pytest.mark.parametrize(
    ("grown", "scale"),
    [("Mul(a, a)", 300), ("Pow(a, three)", 50), ("Exp(a)", 10), ("Mul(a, thousand)", 300)],
)
def test_what_outgrows_the_activations_is_not_narrowed_for_a_second_reader(build, grown, scale):
    body = f"s = {grown}  y = ReduceMean(s, cols)  z = ReduceMean(s, rows)"
    build(deep(body, three=3.0, thousand=1000.0), precision="fp16").check(halves(scale))


@pytest.mark.parametrize(
    "activation",
    [
        "s = Sigmoid(a)  g = Mul(a, s)  c = Mul(g, a)  z = Neg(a)",
        "c = LayerNormalization(a, gain)  z = ReduceMax(c, rows)",
        "c = HardSwish(a)  z = ReduceMax(c, rows)",
        "c = LeakyRelu(a)  z = ReduceMax(c, rows)",
    ],
    ids=["gated", "norm", "hard swish", "leaky"],
)
def test_ordinary_activations_are_narrowed(build, activation):
    model = build(deep(f"{activation}  y = MatMul(c, eye)", gain=normal(16)), precision="fp16")
    model.check(halves(1), tolerance=2e-3)
    assert not re.search(r"recorder\.buffer\(.*float32", model.text("model.py"))
