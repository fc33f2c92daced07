"""Each exporter's spelling of attention is one launch, and keeps its own meaning."""

import numpy as np
import pytest

from support import assert_close, normal, parse

CONSTANTS = {
    "scale": np.float32(0.3),
    "zero": np.float32(0),
    "lowest": np.finfo(np.float32).min,
    "minus_infinity": np.float32(-np.inf),
}
TRANSPOSED = "kt = Transpose<perm=[0,1,3,2]>(k)"
SPELLINGS = {
    "scaled scores, finite mask": f"""{TRANSPOSED}  raw = MatMul(q, kt)  scores = Div(raw, scale)
        added = Where(mask, zero, lowest)  logits = Add(scores, added)  p = Softmax(logits)""",
    "scaled operands, infinite mask, guard": f"""{TRANSPOSED}  qs = Mul(q, scale)  ks = Mul(scale, kt)
        scores = MatMul(qs, ks)  added = Where(mask, zero, minus_infinity)  logits = Add(scores, added)
        raw = Softmax(logits)  bad = IsNaN(raw)  p = Where(bad, zero, raw)""",
    "infinite mask, no guard": f"""{TRANSPOSED}  scores = MatMul(q, kt)
        logits = Where(mask, scores, minus_infinity)  p = Softmax(logits)""",
    "decomposed softmax, map on the weights": f"""{TRANSPOSED}  scores = MatMul(q, kt)  peak = ReduceMax(scores, last)
        shifted = Sub(scores, peak)  e = Exp(shifted)  total = ReduceSum(e, last)  raw = Div(e, total)
        squared = Mul(raw, raw)  p = Where(mask, squared, zero)""",
}


def attention(body, depth=15, value_depth=24, outputs="y"):
    inputs = f"float[b,3,m,{depth}] q, float[b,3,n,{depth}] k, float[b,3,n,{value_depth}] v, bool[b,1,m,n] mask"
    return parse(f"({inputs}) => ({outputs}) {{ {body}  y = MatMul(p, v) }}", last=[-1], **CONSTANTS)


def inputs(batch, queries, keys, depth=15, value_depth=24):
    mask = normal(batch, 1, queries, keys) > -0.5
    mask[:1, 0, 0] = False
    mask[1:, :, :, : keys // 2] = False
    return normal(batch, 3, queries, depth), normal(batch, 3, keys, depth), normal(batch, 3, keys, value_depth), mask


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_attention_is_one_launch(build_tiled, spelling):
    model = build_tiled(attention(SPELLINGS[spelling]))
    model.check(*inputs(2, 19, 70))
    model.check(*inputs(1, 1, 3))
    assert model.launchers == ["attention"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_attention_over_no_keys_is_zero(build, spelling):
    assert_close(build(attention(SPELLINGS[spelling]))(*inputs(2, 3, 0)), np.zeros((2, 3, 3, 24), np.float32))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-5), ("tf32", 2e-2), ("fp16", 1e-2), ("bf16", 8e-2)])
@pytest.mark.parametrize("depth", [64, 256])
def test_wide_heads_in_each_precision(build, precision, tolerance, depth):
    model = build(attention(SPELLINGS["scaled operands, infinite mask, guard"], depth, depth), precision=precision)
    model.check(*inputs(12, 200, 130, depth, depth), tolerance=tolerance)


def test_weights_with_a_second_reader_are_stored(build):
    model = build(attention(SPELLINGS["scaled scores, finite mask"], outputs="y, p"))
    model.check(*inputs(2, 5, 9))
    assert model.launchers == ["matmul", "loop_rows", "matmul"]


def test_a_softmax_over_the_queries_is_not_attention(build):
    model = build(attention(f"{TRANSPOSED}  scores = MatMul(q, kt)  p = Softmax<axis=2>(scores)"))
    model.check(*inputs(2, 6, 6))
    assert "attention" not in model.launchers


def test_grouped_heads_and_a_causal_mask_built_from_ranges(build_tiled):
    graph = """(float[b,4,s,8] q, float[b,2,s,8] kv) => (y) {
        shape = Shape(q)  length = Gather(shape, two)  places = Range(start, length, one)
        rows = Unsqueeze(places, second)  visible = LessOrEqual(places, rows)
        paired = Unsqueeze(kv, third)  repeated = Expand(paired, twice)  k = Reshape(repeated, shape)
        kt = Transpose<perm=[0,1,3,2]>(k)  scores = MatMul(q, kt)  logits = Where(visible, scores, lowest)
        p = Softmax(logits)  mixed = MatMul(p, k)  y = Transpose<perm=[0,2,1,3]>(mixed)
    }"""
    constants = {"start": 0, "one": 1, "two": 2, "second": [1], "third": [2], "twice": [1, 1, 2, 1, 1]}
    model = build_tiled(parse(graph, **constants, **CONSTANTS))
    model.check(normal(2, 4, 21, 8), normal(2, 2, 21, 8))
    assert model.launchers == ["attention"]
    assert "diagonal=0" in model.text("model.py")


@pytest.mark.parametrize("cached", [0, 90])
def test_tiles_past_a_causal_diagonal_are_skipped_unless_a_query_sees_nothing(build_for_gpu, cached):
    keys = 60 + cached
    graph = f"""(float[2,60,8] q, float[2,8,{keys}] k, float[2,{keys},8] v, bool[2,1,{keys}] real) => (y) {{
        visible = And(causal, real)  scores = MatMul(q, k)  logits = Where(visible, scores, lowest)
        p = Softmax(logits)  y = MatMul(p, v)
    }}"""
    model = build_for_gpu(parse(graph, causal=np.tri(60, keys, cached, bool), **CONSTANTS))
    real = np.arange(keys) >= np.reshape([0, cached + 3], (2, 1, 1))
    model.check(normal(2, 60, 8), normal(2, 8, keys), normal(2, keys, 8), real)
    assert f"diagonal={cached}" in model.text("model.py")


def test_a_mask_that_is_sliced_to_the_keys(build_tiled):
    graph = """(float[b,2,m,8] q, float[b,2,8,n] k, float[b,2,n,8] v, float[b,1,1,all] mask) => (y) {
        keys = Shape<start=3>(k)  cut = Slice(mask, start, keys, last)
        scores = MatMul(q, k)  logits = Add(scores, cut)  p = Softmax(logits)  y = MatMul(p, v) }"""
    model = build_tiled(parse(graph, start=[0], last=[3]))
    for keys, length in (1, 1), (1, 4), (70, 70), (70, 90):
        model.check(normal(2, 2, 5, 8), normal(2, 2, 8, keys), normal(2, 2, keys, 8), normal(2, 1, 1, length))
    assert model.launchers == ["attention"]


def test_values_that_come_first(build_tiled):
    model = build_tiled("""(float[b,2,m,8] q, float[b,2,8,n] k, float[b,2,24,n] v) => (y) {
        scores = MatMul(q, k)  p = Softmax(scores)  turned = Transpose<perm=[0,1,3,2]>(p)
        mixed = MatMul(v, turned)  y = Relu(mixed) }""")
    model.check(normal(2, 2, 19, 8), normal(2, 2, 8, 70), normal(2, 2, 24, 70))
    assert model.launchers == ["attention"]


@pytest.mark.parametrize(
    ("depth", "softmax", "outputs", "reason"),
    [
        (300, "Softmax", "y", "its head size is dynamic, or over 256"),
        (8, "Softmax<axis=2>", "y", "its softmax is not along the axis that its second product sums over"),
        (8, "Softmax", "y, p", "its scores or their softmax are needed elsewhere too"),
    ],
)
def test_the_report_says_why_an_attention_is_not_fused(build, depth, softmax, outputs, reason):
    model = build(f"""(float[b,2,m,{depth}] q, float[b,2,{depth},n] k, float[b,2,n,8] v) => ({outputs}) {{
        scores = MatMul(q, k)  p = {softmax}(scores)  y = MatMul(p, v) }}""")
    assert model.launches[0]["stored_because"] == f"this attention is not one kernel, as {reason}"
