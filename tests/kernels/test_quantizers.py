"""A quantizer divides by multiplying, and must give a true division's code all the same."""

import ml_dtypes
import numpy as np
import pytest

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
