"""Whatever is compared, sorted or rounded has the same bits wherever it is computed or stored."""

import re

import ml_dtypes
import numpy as np
import pytest

from support import normal, parse
from support.devices import H100, compile_for

MIX = "u = Mul(x, p)  v = Mul(b, q)  s = Add(u, v)"
FACTORS = {"p": np.float32(0.7), "q": np.float32(0.3)}
DECISIONS = {
    "Equal": "m = ReduceMin(s, first)  y = Equal(s, m)  z = Neg(m)",
    "ArgMax": "y = ArgMax<axis=2>(s)  z = Neg(s)",
    "Floor": "y = Floor(s)  z = Neg(s)",
    "Cast": "t = Transpose(s)  y = Cast<to=7>(t)  z = Identity(s)",
    "TopK": "y, z = TopK(s, two)",
}


def mixed(tail):
    return parse(f"(float[4,3,t] x, float[t] b) => (y, z) {{ {MIX}  {tail} }}", first=[0], two=[2], **FACTORS)


@pytest.mark.parametrize("tail", DECISIONS.values(), ids=DECISIONS)
def test_no_kernel_merges_a_decided_product_into_its_sum(build, tail):
    model, inputs = build(mixed(tail)), (normal(4, 3, 640), normal(640))
    model.check(*inputs, tolerance=0)
    assembly = "".join(kernel.asm["ptx"] for kernel in compile_for(H100, model.package, *inputs))
    # ptxas may merge a product and a sum too, unless they name their rounding.
    assert "mul.rn.f32" in assembly and "fma." not in assembly and "mul.f32" not in assembly


def test_other_arithmetic_may_still_merge(build):
    model = build(mixed("y = LeakyRelu(s)  z = IsNaN(s)"))
    assert "without_fma" not in model.text("fused.py")


SHIFTS = {
    "Softmax": "y = Softmax(s)",
    "LogSoftmax": "y = LogSoftmax(s)",
    "ReduceLogSumExp": "y = ReduceLogSumExp(s, last)",
    "spelled out": "m = ReduceMax(s, last)  d = Sub(s, m)  y = Exp(d)",
    "negated": "m = ReduceMax(s, last)  n = Neg(m)  d = Add(n, s)  y = Exp(d)",
    "whole tensor": "m = ReduceMax(s)  d = Sub(s, m)  y = Exp(d)",
    "minimum": "m = ReduceMin(s, last)  y = Sub(m, s)",
    "attention": "p = Softmax(s)  y = MatMul(p, x)",
    "attention with a hook on its weights": "p = Softmax(s)  r = Sqrt(p)  y = MatMul(r, x)",
}


@pytest.mark.parametrize("tail", SHIFTS.values(), ids=SHIFTS)
def test_a_scaled_logit_is_rounded_before_its_maximum_is_taken_from_it(build, tail):
    graph = f"""(float[2,128,16] x, float[2,16,128] k, float[128,1] mask) => (y) {{
        a = MatMul(x, k)  b = Add(a, mask)  s = Mul(b, scale)  {tail}
    }}"""
    model = build(parse(graph, scale=np.float32(0.2), last=[2]))
    mask = np.where(np.arange(128)[:, None] < 3, np.finfo(np.float32).min, 0).astype(np.float32)
    inputs = normal(2, 128, 16), normal(2, 16, 128), mask
    model.check(*inputs)
    scale = "0f[3B]E4CCCCD"  # 0.2, with either sign.
    for kernel in compile_for(H100, model.package, *inputs):
        products = re.findall(rf"mul\.f32\s+(%\w+),.*{scale}", ptx := kernel.asm["ptx"])
        # ptxas may merge a product and a sum too, unless one names its rounding.
        addends = re.findall(r"%\w+", " ".join(re.findall(r"\b(?:add|sub)\.f32.*", ptx)))
        assert not re.search(rf"fma.*{scale}", ptx) and set(products).isdisjoint(addends)


def test_a_quotient_is_exact_though_another_kernel_rounds_it(build):
    whole = np.arange(1, 3000, dtype=np.float32)
    model = build("(float[n] x, float[n] d) => (y, q) { q = Div(x, d)  y = Floor(q) }")
    assert set(model(whole * 7, whole)[0].tolist()) == {7}
    assert "div_rn" in model.text("fused.py")


EXTREMES = {
    "maximum": "m = ReduceMax(a, last)",
    "minimum": "m = ReduceMin(a, last)",
    "top": "m, place = TopK(a, single)",
    "pool": "m = MaxPool<kernel_shape=[3], pads=[1,1]>(a)",
    "gathered": "i = ArgMax<axis=2>(a)  m = GatherElements<axis=2>(a, i)",
}
TESTS = {"equal": "y = Equal(a, m)", "difference": "d = Sub(a, m)  y = Equal(d, zero)"}


@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
@pytest.mark.parametrize("extreme", EXTREMES.values(), ids=EXTREMES)
@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_a_16_bit_value_is_rounded_before_it_meets_its_extreme(build, name, dtype, extreme, test):
    graph = f"({name}[2,4,n] x) => (y, m) {{ a = Mul(x, k)  {extreme}  {test} }}"
    k, x = np.array(0.7, dtype), normal(2, 4, 50, dtype=dtype)
    found, extremes = build(parse(graph, 24, k=k, zero=np.zeros((), dtype), last=[2], single=[1]))(x)
    np.testing.assert_array_equal(found, x * k == extremes)
    assert found.any(2).all()


@pytest.mark.parametrize("shift", ["y = Sub(a, m)", "n = Neg(m)  y = Add(n, a)"])
@pytest.mark.parametrize("extreme", ["ReduceMax(a, last)", "ReduceMin(a, first)", "ReduceMax(a)"])
@pytest.mark.parametrize(
    ("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16), ("float", np.float32)]
)
def test_a_value_less_its_own_extreme_is_zero(build, name, dtype, extreme, shift):
    graph = f"({name}[2,4,n] x) => (y, m) {{ a = Mul(x, k)  m = {extreme}  {shift} }}"
    model = build(parse(graph, 24, k=np.array(0.7, dtype), last=[2], first=[0]))
    x = np.full((2, 4, 50), -60000, dtype)
    assert not model(x)[0].any()
    subtracting = compile_for(H100, model.package, x)[-1]
    assert "fma." not in subtracting.asm["ptx"] and not subtracting.metadata.enable_fp_fusion


def test_a_16_bit_product_is_rounded_before_an_epilogue_compares_it(build):
    graph = "(float16[n,2] x) => (y) { p = MatMul(x, w)  y = Equal(p, one) }"
    model = build(parse(graph, w=np.float16([[1], [2**-13]]), one=np.float16(1)))
    assert model(np.float16([[1, 1], [1, 64]])).tolist() == [[True], [False]]


def test_a_16_bit_value_is_rounded_before_it_is_floored(build):
    x = np.arange(1, 2000).astype(np.float16)
    model = build(parse("(float16[n] x) => (y) { a = Mul(x, k)  y = Floor(a) }", k=np.float16(0.1)))
    np.testing.assert_array_equal(model(x), np.floor(x * np.float16(0.1)))


@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
@pytest.mark.parametrize("extreme", EXTREMES.values(), ids=EXTREMES)
@pytest.mark.parametrize("source", ["a = Identity(x)", "c = MatMul(x, w)  a = Sigmoid(c)"], ids=["input", "activation"])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_an_extreme_that_a_product_reads_too_is_not_narrowed(build, precision, source, extreme, test):
    graph = f"""(float[2,4,16] x) => (y, a, z) {{
        {source}  {extreme}  {test}  t = Transpose<perm=[0,2,1]>(m)  z = MatMul(t, head)
    }}"""
    weights = {"w": normal(16, 16) / 4, "head": normal(4, 8), "zero": np.float32(0), "last": [2], "single": [1]}
    model = build(parse(graph, **weights), precision=precision)
    assert model(normal(2, 4, 16))[0].any(2).all()
    assert f'dot="{precision}"' in model.text("model.py")


def test_a_large_table_that_is_compared_is_not_narrowed(build):
    table = normal(128, 128)
    model = build(parse("(float[128,128] x) => (y) { y = Equal(x, table) }", table=table), precision="fp16")
    assert model(table).all()
