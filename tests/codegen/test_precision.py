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
