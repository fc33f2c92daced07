"""A quantizer divides by multiplying, and must give a true division's code all the same."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support import normal, parse
from support.devices import CHIPS, compile_for
from support.sass import machine_code

E4M3 = ml_dtypes.float8_e4m3fn
ALL_ONES = np.nextafter(np.float32(0.125), np.float32(0))
"""The hardest divisor for a method that starts from the reciprocal."""
ORDINARY = [0.1, 0.3, 1 / 3, 0.040194556, 7e-6, 3e4, 0.25, ALL_ONES]
ODD = [-0.1, 0, 1e-41, 1e-25, 1e30, np.inf, np.nan]


def quantizers(scales, dtype, zero_point):
    """An input and an output for each scale."""
    places = range(len(scales))
    graph = f"""({", ".join(f"float[n] x{n}" for n in places)}) => ({", ".join(f"y{n}" for n in places)}) {{
        {" ".join(f"y{n} = QuantizeLinear(x{n}, scale{n}, zero)" for n in places)}
    }}"""
    return parse(graph, zero=np.array(zero_point, dtype), **{f"scale{n}": np.float32(scales[n]) for n in places})


def around(ties, scale):
    """The floats nearest to each tie, on both sides, and those that are special."""
    middles = (ties * np.float64(np.float32(scale))).astype(np.float32)
    near = (middles.view(np.int32)[:, None] + np.arange(-4, 5, dtype=np.int32)).view(np.float32)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-45, -1e-45, 1, -1]
    return np.concatenate([near.ravel(), np.float32(special)])


@np.errstate(all="ignore")
@pytest.mark.parametrize("scales", [ORDINARY, ODD], ids=["ordinary", "odd"])
@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, 0), (np.int8, -7), (np.uint8, 131), (np.int16, 3)])
def test_integers_beside_every_tie(build, scales, dtype, zero_point):
    limits = np.iinfo(dtype)
    inputs = [around(np.arange(limits.min - 3, limits.max + 3) - zero_point + 0.5, scale) for scale in scales]
    for x, scale, y in zip(inputs, scales, build(quantizers(scales, dtype, zero_point))(*inputs), strict=True):
        steps = np.rint(x / np.float32(scale)) + zero_point
        np.testing.assert_array_equal(y, np.where(np.isnan(steps), limits.min, steps.clip(limits.min, limits.max)))


@np.errstate(all="ignore")
@pytest.mark.parametrize("scales", [ORDINARY, ODD], ids=["ordinary", "odd"])
@pytest.mark.parametrize("dtype", [E4M3, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz])
def test_floats_beside_every_tie(build, scales, dtype):
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    inputs = [around(np.append((values[1:] + values[:-1]) / 2, 1.1 * values[[0, -1]]), scale) for scale in scales]
    for x, scale, y in zip(inputs, scales, build(quantizers(scales, dtype, 0))(*inputs), strict=True):
        expected = (x / np.float32(scale)).clip(values[0], values[-1]).astype(np.float32).astype(dtype)
        is_nan = np.isnan(expected)
        assert np.isnan(y[is_nan]).all()
        np.testing.assert_array_equal(y[~is_nan].view(np.uint8), expected[~is_nan].view(np.uint8))


@np.errstate(all="ignore")
def test_integers_beside_every_tie_with_a_scale_for_each_column(build):
    scales = np.float32([*ORDINARY, *np.exp(normal(248) * 5)])
    x = np.stack([around(np.arange(-131, 130) + 0.5, scale) for scale in scales], 1)
    graph = "(float[n,256] x) => (y) { y = QuantizeLinear(x, scales, zeros) }"
    model = build(parse(graph, scales=scales, zeros=np.zeros(256, np.int8)))
    steps = np.rint(x / scales)
    np.testing.assert_array_equal(model(x), np.where(np.isnan(steps), -128, steps.clip(-128, 127)))
    assert "div_rn" not in model.text("fused.py")


@pytest.mark.parametrize("zero", [np.int8(-3), np.uint8(40), np.array(0, E4M3)], ids=["int8", "uint8", "float8"])
def test_after_a_quick_gelu_a_code_is_at_most_one_off_and_still_saturates(build, zero):
    graph = """(float[n,16] x) => (y) {
        p = MatMul(x, w)  g = Gelu(p)  q = QuantizeLinear(g, step, zero)  y = DequantizeLinear(q, step, zero)
    }"""
    source = parse(graph, w=np.eye(16, dtype=np.float32), step=np.float32(0.013), zero=zero)
    model, x = build(source, precision="fp16"), (normal(999, 16) * 4).astype(np.float16).astype(np.float32)
    (expected,), actual = ReferenceEvaluator(source).run(None, {"x": x}), model(x)
    assert (actual != expected).mean() < 0.01 and actual.max() == expected.max() < x.max()
    np.testing.assert_allclose(actual, expected, rtol=0.13 * (zero.dtype == E4M3), atol=0.0131)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_every_byte_is_converted_by_additions(build, dtype):
    x = np.arange(4096).astype(dtype)
    graph = f"({x.dtype}[4096] x) => (y) {{ d = Cast<to=1>(x)  y = QuantizeLinear(d, one, zero) }}"
    model = build(parse(graph, one=np.float32(1), zero=dtype(0)))
    np.testing.assert_array_equal(model(x), x)
    (kernel,) = compile_for(CHIPS["sm_90"], model.package, x)
    assert not {"F2I", "I2F", "I2FP"} & {each.opcode.split(".")[0] for each in machine_code(kernel)}


def test_every_float8_code_is_decoded(build):
    codes = np.arange(256, dtype=np.uint8).view(E4M3)
    model = build("(float8e4m3fn[n] x) => (float[n] y) { y = Cast<to=1>(x) }")
    np.testing.assert_array_equal(model(codes), codes.astype(np.float32))


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, 0), (np.uint8, 131)])
def test_there_and_back_takes_no_branch_and_no_conversion(build, dtype, zero_point):
    graph = "(float[4096] x) => (y) { q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero) }"
    model, x = build(parse(graph, scale=np.float32(0.013), zero=dtype(zero_point))), normal(4096)
    model.check(x, tolerance=0)
    (kernel,) = compile_for(CHIPS["sm_90"], model.package, x)
    assert not {"CALL", "F2I", "I2F", "I2FP", "FRND"} & {each.opcode.split(".")[0] for each in machine_code(kernel)}


@pytest.mark.parametrize("chip", CHIPS)
def test_float8_is_rounded_once_by_the_chips_that_can(build, chip):
    """By way of float16, it would be rounded twice."""
    (kernel,) = compile_for(CHIPS[chip], build(quantizers([0.1], E4M3, 0)).package, normal(4096))
    assert ("cvt.rn.satfinite.e4m3x2.f32" in kernel.asm["ptx"]) == (chip != "sm_80")
    assert "f16" not in kernel.asm["ptx"]


@pytest.mark.parametrize("axes", ["", "<keepdims=0>"])
@pytest.mark.parametrize("length", [1, 500])
def test_a_lone_value_is_quantized_to_float8(build, axes, length):
    nodes = f"m = ReduceMax{axes}(x)  q = QuantizeLinear(m, step, zero)  y = Cast<to=1>(q)"
    model = build(parse(f"(float[1,{length}] x) => (y) {{ {nodes} }}", step=np.float32(0.25), zero=np.array(0, E4M3)))
    assert compile_for(CHIPS["sm_90"], model.package, x := np.full((1, length), 5.3, np.float32))
    assert model(x).item() == 22
