import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

from onnx2triton import CompileError
from support import parse

FLOATS = "float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float6e2m3 float6e3m2 float4e2m1".split()
INTEGERS = ["int4", "uint4", "int2", "uint2"]

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in cast")


def code_of(name):
    return getattr(TensorProto, name.upper())


def numpy_type(name):
    return onnx.helper.tensor_dtype_to_np_dtype(code_of(name))


def every_value(name):
    info = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(numpy_type(name))
    return np.arange(2**info.bits, dtype=np.uint8).view(numpy_type(name))


def assert_same(actual, expected):
    """Equal values with equal signs, and NaN for NaN."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def hard_floats():
    """Every float32 with five bits of mantissa, which takes in every tie, and the neighbours of each."""
    bits = np.arange(2**14, dtype=np.uint32) << 18
    return np.concatenate([bits, bits + 1, bits - 1]).view(np.float32)


@pytest.mark.parametrize("name", FLOATS)
def test_floats_convert_bit_for_bit(build, name):
    graph = f"""(float[n] x, {name}[m] codes) => ({name}[n] plain, {name}[n] saturated, float[m] decoded) {{
        plain = Cast <to = {code_of(name)}, saturate = 0> (x)
        saturated = Cast <to = {code_of(name)}> (x)
        decoded = Cast <to = 1> (codes)
    }}"""
    x, codes, largest = hard_floats(), every_value(name), float(ml_dtypes.finfo(numpy_type(name)).max)
    x = x if name.startswith("float8") else x[~np.isnan(x)]
    plain, saturated, decoded = build(parse(graph, 28))(x, codes)
    assert_same(plain, x.astype(codes.dtype))
    assert_same(saturated, x.clip(-largest, largest).astype(codes.dtype))
    assert_same(decoded, codes.astype(np.float32))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_and_saturate(build, mode):
    graph = f"""(float[n] x) => (float[n] saturated, float8e8m0[n] plain) {{
        power = Cast <to = 24, round_mode = "{mode}"> (x)
        saturated = Cast <to = 1> (power)
        plain = Cast <to = 24, round_mode = "{mode}", saturate = 0> (x)
    }}"""
    x = np.abs(hard_floats())
    inside = x.astype(np.float64).clip(2.0**-127, 2.0**127)
    fraction, exponent = np.frexp(inside)
    carry = {"up": fraction > 0.5, "down": 0, "nearest": fraction >= 0.75}[mode]
    expected = np.where(np.isnan(x), np.nan, 2.0 ** (exponent - 1 + carry))
    saturated, plain = build(parse(graph, 24))(x)
    assert_same(saturated, expected.astype(np.float32))
    assert_same(plain, np.where(inside == x, expected, np.nan).astype(ml_dtypes.float8_e8m0fnu))


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap_and_floats_truncate(build, name):
    graph = f"""(int64[n] whole, float16[m] real, {name}[k] codes) => ({name}[n] a, {name}[m] b, double[k] c) {{
        a = CastLike (whole, codes)
        b = CastLike (real, codes)
        c = Cast <to = 11> (codes)
    }}"""
    whole, codes = np.arange(-300, 300), every_value(name)
    real = (codes.astype(np.float32) * 1.03).astype(np.float16)
    a, b, c = build(parse(graph, 25))(whole, real, codes)
    np.testing.assert_array_equal(a.view(np.uint8), whole % len(codes))
    assert_same(b, codes)
    assert_same(c, codes.astype(np.float64))


@pytest.mark.parametrize("name", ["float8e5m2", "float8e8m0", "int4"])
def test_movement_keeps_every_code(build, name):
    graph = f"""({name}[n, 4] x) => ({name}[4, n] turned, {name}[?, 4] padded, {name}[?] filled) {{
        turned = Transpose (x)
        padded = Pad (x, pads)
        shape = Shape <end = 1> (x)
        filled = ConstantOfShape (shape)
    }}"""
    x = every_value(name).reshape(-1, 4)
    source = parse(graph, 25, pads=[1, 0, 2, 0])
    source.graph.node[-1].attribute.append(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(x[2, 1:2])))
    model, bits = build(source), x.view(np.uint8)
    for actual, expected in zip(model(x), (bits.T, np.pad(bits, [(1, 2), (0, 0)]), [9] * len(x)), strict=True):
        assert actual.dtype == x.dtype
        np.testing.assert_array_equal(actual.view(np.uint8), expected)
    assert model.model.get_inputs()[0].type == f"tensor({name})"


def test_weights_stay_narrow_or_fold_to_the_same_values(build):
    graph = """(int64[n] rows) => (float[n, 256] picked, float8e5m2[256] folded, bool[256] nan) {
        real = Cast <to = 1> (table)
        picked = Gather (real, rows)
        folded = Cast <to = 19, saturate = 0> (codes)
        nan = IsNaN (codes)
    }"""
    codes = every_value("float8e4m3fn")
    table = np.random.default_rng(0).choice(codes, (40, 256))
    model = build(parse(graph, table=table, codes=codes))
    picked, folded, nan = model(np.array([3, -1, 17]))
    assert_same(picked, table[[3, -1, 17]].astype(np.float32))
    assert_same(folded, codes.astype(np.float32).astype(ml_dtypes.float8_e5m2))
    np.testing.assert_array_equal(nan, np.isnan(codes))
    assert "decode_e4m3" in model.text("fused.py")


@pytest.mark.parametrize(
    ("source", "target"),
    [("float16", "int16"), ("uint16", "bfloat16"), ("int8", "float8e4m3fn"), ("float4e2m1", "int4"), ("uint8", "bool")],
)
def test_bit_cast_keeps_the_bits(build, source, target):
    graph = f"""({source}[n] x) => ({target}[n] y, {target}[n] folded) {{
        y = BitCast <to = {code_of(target)}> (x)
        folded = BitCast <to = {code_of(target)}> (w)
    }}"""
    x = (np.arange(50) % 2 if target == "bool" else np.arange(-99, 5000, 7)).astype(numpy_type(source))
    x = x[~np.isnan(x.view(numpy_type(target)))]
    for actual in build(parse(graph, 26, w=x))(x):
        assert_same(actual, x.view(numpy_type(target)))


def test_bit_cast_refuses_another_width(build):
    with pytest.raises(CompileError, match="the same width, not int4 and int8"):
        build(parse("(int4[2] x) => (int8[2] y) { y = BitCast <to = 3> (x) }", 26))
