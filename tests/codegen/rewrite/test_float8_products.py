"""Layers between DequantizeLinear nodes of float8, which are multiplied as their codes."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support import assert_close, normal, parse
from support.devices import CHIPS, compile_for, kernels_of
from support.nodes import scales

E4M3 = ml_dtypes.float8_e4m3fn
PRECISIONS = [("fp32", "fp8_in_fp16", 2e-6), ("fp16", "fp8", 1e-3)]
"""Float8 tensor cores keep about as many bits of a block's sum as float16 has."""


def codes(*shape, seed=0):
    return (100 * normal(*shape, seed=seed)).clip(-448, 448).astype(E4M3)


def layer(x, nodes, w, *, axis=1, **weights):
    """`nodes` compute `y` from `a` and `b`, which stand for the quantized `x` and for the weights `w`."""
    graph = f"""({x} x) => (y) {{
        q = QuantizeLinear(x, x_scale, zero)  a = DequantizeLinear(q, x_scale, zero)
        b = DequantizeLinear<axis={axis}>(w, w_scale)  {nodes}
    }}"""
    w_scale = scales(w.shape[axis]) / 100
    return parse(graph, w=w, w_scale=w_scale, x_scale=np.float32(0.009), zero=np.array(0, E4M3), **weights)


@pytest.mark.parametrize(("precision", "dot", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("depth", [130, 400])
def test_a_product_at_any_number_of_rows(build_tiled, precision, dot, tolerance, depth):
    model = build_tiled(layer(f"float[b, n, {depth}]", "y = MatMul(a, b)", codes(depth, 70)), precision=precision)
    for shape in [(2, 137), (1, 1), (0, 3)]:
        model.check(normal(*shape, depth), tolerance=tolerance)
    assert model.dots == [dot]


@pytest.mark.parametrize(("precision", "dot", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("group", [1, 2])
def test_a_padded_convolution(build_tiled, precision, dot, tolerance, group):
    nodes, w = f"y = Conv<pads=[1, 2, 1, 0], strides=[1, 2], group={group}>(a, b, bias)", codes(12, 32 // group, 3, 3)
    model = build_tiled(layer("float[n, 32, h, w]", nodes, w, axis=0, bias=normal(12)), precision=precision)
    model.check(normal(2, 32, 9, 11), tolerance=tolerance)
    assert model.dots == [dot]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-3)])
def test_the_error_of_a_long_sum_does_not_grow(build_for_gpu, precision, tolerance):
    """If tensor cores kept the whole sum, it would swallow these terms, which all have one sign."""
    w = np.abs(codes(8192, 256))
    model = build_for_gpu(layer("float[256, 8192]", "y = MatMul(a, b)", w), precision=precision)
    x = np.abs(normal(256, 8192))
    real = (x / np.float32(0.009)).clip(0, 448).astype(E4M3).astype(np.float64) * np.float32(0.009)
    exact = real @ w.astype(np.float64) * (scales(256) / 100)
    assert_close(model(x), exact.astype(np.float32), tolerance)


def test_sums_that_are_stored_are_not_narrowed_before_they_are_scaled(build):
    nodes = "p = MatMul(a, b)  t = Transpose(p)  y = Add(p, t)"
    build(layer("float[96, 400]", nodes, codes(400, 96)), precision="fp16").check(normal(96, 400), tolerance=2e-3)


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_a_float16_file_with_float_weights_that_it_quantizes(build, precision):
    """As NVIDIA's ModelOpt writes them. Their results have 16 bits, so no precision asks for more."""
    graph = """(float16[n, 64] x) => (float16[n, 48] y) {
        q = QuantizeLinear(x, s, zero)  a = DequantizeLinear(q, s, zero)
        r = QuantizeLinear(w, t, zero)  b = DequantizeLinear(r, t, zero)  y = MatMul(a, b)
    }"""
    w, zero = normal(64, 48, dtype=np.float16), np.array(0, E4M3)
    model = build(parse(graph, w=w, s=np.float16(2**-7), t=np.float16(2**-6), zero=zero), precision=precision)
    model.check(normal(9, 64, dtype=np.float16), tolerance=2e-3, oracle=lambda m, x: ReferenceEvaluator(m).run(None, x))
    assert model.dots == ["fp8"]


def test_a_gated_unit_is_one_product(build_tiled):
    nodes = """c = DequantizeLinear(v, x_scale)  gate = MatMul(a, b)  up = MatMul(a, c)
        open = Sigmoid(gate)  y = Mul(open, up)"""
    model = build_tiled(layer("float[n, 64]", nodes, codes(64, 96), v=codes(64, 96, seed=1)), precision="fp16")
    model.check(normal(70, 64), tolerance=2e-3)
    assert model.dots == ["fp8"]


def test_a_gated_unit_stores_only_its_codes(build_tiled):
    nodes = """c = DequantizeLinear(v, x_scale)  gate = MatMul(a, b)  up = MatMul(a, c)
        open = Relu(gate)  unit = Mul(open, up)  z = QuantizeLinear(unit, step, none)  y = Cast<to=1>(z)"""
    weights = {"v": codes(64, 96, seed=1), "step": np.float32(0.3), "none": np.array(0, E4M3)}
    source = layer("float[n, 64]", nodes, codes(64, 96), **weights)
    model, x = build_tiled(source), normal(70, 64)
    (expected,) = ReferenceEvaluator(source).run(None, {"x": x})
    assert (model(x) != expected).mean() < 1e-3
    (product,) = (each for each in model.launches if each["launcher"] == "matmul")
    assert [buffer["stored_as"] for buffer in product["writes"]] == ["float8_e4m3fn"]


def test_float8_by_integers_stays_real(build):
    model = build(layer("float[n, 40]", "y = MatMul(a, b)", (50 * normal(40, 24)).astype(np.int8)))
    model.check(normal(9, 40))
    assert model.dots == ["tf32x3"]


@pytest.mark.parametrize("chip", CHIPS)
def test_tensor_cores_take_the_codes_from_sm_89_on(build, chip):
    model = build(layer("float[2048, 512]", "y = MatMul(a, b)", codes(512, 1024)), precision="fp16")
    _, product = compile_for(CHIPS[chip], model.package, normal(2048, 512))
    instructions = " ".join(re.findall(r"\S*mma\S*", product.asm["ptx"]))
    assert bool(re.search("e4m3|f8f6f4", instructions)) == (chip != "sm_80")
    assert "mma" in instructions


@pytest.mark.parametrize("rows", [16, 256, 4096])
def test_no_tile_leaves_more_than_128_terms_to_tensor_cores(build_for_gpu, rows):
    model = build_for_gpu(layer(f"float[{rows}, 1024]", "y = MatMul(a, b)", codes(1024, 64)), precision="fp16")
    *_, product = kernels_of(model.model, normal(rows, 1024))
    assert {re.search(r"\bk=(\d+)", tile)[1] for tile in product.choice.candidates} == {"128"}
