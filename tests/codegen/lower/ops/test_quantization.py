import re

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support import assert_close, normal, parse
from support.devices import H100, compile_for
from support.nodes import integers, scales


def reference(model, feed):
    return ReferenceEvaluator(model).run(None, feed)


@pytest.mark.parametrize(
    ("dtype", "attributes", "shape"),
    [
        (np.uint8, "axis = 1", ()),
        (np.int16, "axis = -2", (70,)),
        (ml_dtypes.int4, "axis = 1, block_size = 32", (3, 3, 45)),
    ],
)
def test_round_trip_at_each_granularity(build, dtype, attributes, shape):
    graph = f"""(float[b, n, 45] x) => (float[b, n, 45] y) {{
        q = QuantizeLinear <{attributes}> (x, scale, zero)
        y = DequantizeLinear <{attributes}> (q, scale, zero)
    }}"""
    model = build(parse(graph, scale=scales(*shape), zero=integers(dtype, *shape)))
    model.check(normal(3, 70, 45), oracle=reference, tolerance=0)
    assert len(model.launchers) == 1
    if shape:
        with pytest.raises(ValueError, match="QuantizeLinear"):
            model(normal(3, 100, 45))


@pytest.mark.filterwarnings("error:overflow encountered in cast")
def test_float16_scales_along_an_axis_compile_without_a_warning(build):
    graph = "(float16[n, 3] x) => (int8[n, 3] y) { y = QuantizeLinear (x, scale, zero) }"
    model = build(parse(graph, scale=np.array([0.5, 1, 2], np.float16), zero=np.zeros(3, np.int8)))
    assert model(np.full((1, 3), 4, np.float16)).tolist() == [[8, 4, 2]]


def test_ties_go_to_even_and_extremes_saturate(build):
    model = build("(float[n] x, float s, int8 z) => (int8[n] y) { y = QuantizeLinear (x, s, z) }")
    x = np.array([1.5, 4.5, -1.5, -4.5, 1e30, np.inf, -np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(model(x, 3.0, 1), [1, 3, 1, -1, 127, 127, -128, -128])


def test_the_division_has_the_precision_asked_for(build):
    graph = """(float[n] x, float16 s) => (int16[n] half, int16[n] single) {
        half = QuantizeLinear <output_dtype = 5> (x, s)
        single = QuantizeLinear <output_dtype = 5, precision = 1> (x, s)
    }"""
    half, single = build(parse(graph, 23))(np.array([2049, 4099], np.float32), 1.0)
    assert (half.tolist(), single.tolist()) == ([2048, 4100], [2049, 4099])


def test_microscaled_weights_are_decoded_as_a_product_loads_them(build):
    graph = """(float[n, 96] x) => (float[n, 50] y) {
        real = DequantizeLinear <axis = 0, block_size = 32, output_dtype = 1> (w, scale)
        y = MatMul (x, real)
    }"""
    w, scale = normal(96, 50, dtype=ml_dtypes.float4_e2m1fn), scales(3, 50).astype(ml_dtypes.float8_e8m0fnu)
    model, x = build(parse(graph, 24, w=w, scale=scale)), normal(7, 96)
    assert_close(model(x), x @ (w.astype(np.float32) * scale.astype(np.float32).repeat(32, 0)))
    assert model.launchers == ["matmul"]


@pytest.mark.parametrize("operator", ["Add", "Sub"])
def test_sums_of_codes_that_land_on_ties(build, operator):
    """With twice the step, half of them do, and the last bit of each product decides."""
    graph = f"""(int8[m, 1] a, int8[n] b) => (int8[m, n] y) {{
        p = DequantizeLinear(a, step)  q = DequantizeLinear(b, step)  sum = {operator}(p, q)
        y = QuantizeLinear(sum, twice, zero)
    }}"""
    model = build(parse(graph, step=np.float32(0.1), twice=np.float32(0.2), zero=np.int8(0)))
    codes = np.arange(-128, 128).astype(np.int8)
    model.check(codes[:, None], codes)
    (kernel,) = compile_for(H100, model.package, codes[:, None], codes)
    ptx = kernel.asm["ptx"]
    assert not re.search(r"\bmul\.f32", ptx)  # The assembler would merge a bare mul.
    assert ptx.count("fma.") == 2 * ptx.count("max.f32") > 0  # A quantizer saturates once, and divides with two.


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_a_product_is_rounded_before_the_sum_that_is_floored(build, name, dtype):
    graph = f"({name}[n] x, {name}[n] b) => (y) {{ p = Mul(x, tenth)  m = Neg(p)  d = Add(b, m)  y = Floor(d) }}"
    model, x = build(parse(graph, tenth=dtype(0.1))), np.arange(0, 5000, 10).astype(dtype)
    assert_close(model(x, x * dtype(0.1)), np.zeros_like(x), tolerance=0)


def test_dynamic_quantization(build):
    model = build("(float[n, 37] x) => (uint8[n, 37] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear (x) }")
    for x in (normal(301, 37), np.abs(normal(1, 37))):
        model.check(x, oracle=reference, tolerance=0)
    # Before onnx 1.24, its reference gave an empty range another scale than onnxruntime's 1.
    assert model.check(np.zeros((2, 37), np.float32), tolerance=0)[1] == 1


@pytest.mark.parametrize(
    ("left", "right", "a_shape", "b_shape", "a_zero_shape", "b_zero_shape"),
    [
        ("uint8", "int8", (2, 70, 300), (300, 75), (), (75,)),
        ("int8", "uint8", (70, 9), (9, 5), (70,), ()),
        ("uint8", "uint8", (2, 1, 5, 40), (3, 40, 6), (2, 1, 5, 1), (3, 1, 6)),
        ("uint8", "int8", (4, 1), (1,), (), (1,)),
    ],
)
def test_integer_products_are_exact(build_tiled, left, right, a_shape, b_shape, a_zero_shape, b_zero_shape):
    def declared(dtype, name, shape):
        dims = ", ".join(f"{name}{axis}" for axis in range(len(shape)))
        return f"{dtype}[{dims}] {name}" if shape else f"{dtype} {name}"

    ports = [(left, "a", a_shape), (right, "b", b_shape), (left, "za", a_zero_shape), (right, "zb", b_zero_shape)]
    graph = f"""({", ".join(declared(*port) for port in ports)}) => (int32[] y, int32[] raw) {{
        y = MatMulInteger (a, b, za, zb)
        raw = MatMulInteger (a, b)
    }}"""
    model, inputs = build_tiled(graph), [integers(dtype, *shape) for dtype, _, shape in ports]
    a, b, za, zb = (each.astype(np.int32) for each in inputs)
    y, raw = model(*inputs)
    assert_close(y, (a - (za[:, None] if za.ndim == 1 else za)) @ (b - zb))
    assert_close(raw, a @ b)
    assert "matmul" in model.launchers


def test_sums_too_large_for_a_float_stay_exact(build):
    graph = """(int8[n, 2001] x) => (int32[n, 3] y, int32[3, 3] folded) {
        y = MatMulInteger (x, w)
        rows = Transpose (w)
        folded = MatMulInteger (rows, w)
    }"""
    for result in build(parse(graph, w=np.full((2001, 3), 127, np.int8)))(np.full((2, 2001), 127, np.int8)):
        assert (result == 2001 * 127 * 127).all()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_dynamically_quantized_layers(build, precision):
    graph = """(float[b, n, 64] x) => (int32[b, n, 80] y) {
        q, scale, zero = DynamicQuantizeLinear (x)
        one = MatMulInteger (q, v, zero, symmetric)
        two = MatMulInteger (q, w, zero, symmetric)
        y = Concat <axis = -1> (one, two)
    }"""
    weights = {"v": integers(np.int8, 64, 30), "w": integers(np.int8, 64, 50), "symmetric": np.int8(0)}
    model = build(parse(graph, **weights), precision=precision)
    model.check(normal(2, 19, 64), oracle=reference)
    assert 'dot="int8"' in model.text("model.py")


def test_products_of_one_input_merge(build):
    graph = """(int8[n, 64] x) => (int32[n, 80] y) {
        one = MatMulInteger (x, v)
        two = MatMulInteger (x, w)
        y = Concat <axis = -1> (one, two)
    }"""
    model = build(parse(graph, v=integers(np.int8, 64, 30), w=integers(np.int8, 64, 50)))
    model.check(integers(np.int8, 19, 64), oracle=reference)
    assert model.launchers.count("matmul") == 1


def test_a_quantized_product_is_requantized_by_column(build_tiled):
    graph = "(uint8[n, 130] a) => (uint8[n, 70] y) { y = QLinearMatMul (a, sa, za, b, sb, zb, sy, zy) }"
    zeros = {"za": np.uint8(120), "zb": integers(np.int8, 70) // 8, "zy": np.uint8(100)}
    steps = {"sa": np.float32(0.02), "sb": scales(70), "sy": np.float32(0.7)}
    model = build_tiled(parse(graph, b=integers(np.int8, 130, 70), **zeros, **steps))
    a = integers(np.uint8, 67, 130)
    total = (a.astype(np.int32) - 120) @ (integers(np.int8, 130, 70).astype(np.int32) - zeros["zb"])
    expected = np.rint(total.astype(np.float32) * (steps["sa"] * steps["sb"] / steps["sy"])) + 100
    assert_close(model(a), expected.clip(0, 255).astype(np.uint8))


def test_a_product_of_float8(build):
    graph = """(float8e4m3fn[n, 20] a) => (float8e5m2[n, 9] y) { y = QLinearMatMul (a, s, z, b, s, z, s, zy) }"""
    a, b = ((integers(np.int8, *shape) // 16).astype(ml_dtypes.float8_e4m3fn) for shape in ((5, 20), (20, 9)))
    zeros = {"z": np.zeros((), a.dtype), "zy": np.zeros((), ml_dtypes.float8_e5m2)}
    model = build(parse(graph, b=b, s=np.float32(0.5), **zeros))
    assert_close(model(a), (a.astype(np.float32) @ b.astype(np.float32) / 2).astype(ml_dtypes.float8_e5m2), 0)
