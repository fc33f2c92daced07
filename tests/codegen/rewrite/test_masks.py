"""Attention skips the tiles of keys that a mask hides wholly, and keeps the graph's answer for a masked row."""

import numpy as np
import pytest

from support import assert_close, normal, parse
from support.devices import CHIPS, compile_for

LEAST = np.finfo(np.float32).min
PLACES = """size = Shape<start=2, end=3>(k)  count = Squeeze(size)  key = Range(zero, count, one)
    query = Unsqueeze(key, last)  ahead = Sub(key, query)  apart = Abs(ahead)"""
PADDING = "given = Unsqueeze(mask, middle)  real = Cast<to=9>(given)"
MASKS = {
    "padding, chosen": f"{PADDING}  s = Where(real, a, least)",
    "padding, added": f"{PADDING}  off = Sub(unit, given)  m = Mul(off, least)  s = Add(a, m)",
    "padding, infinite": f"{PADDING}  m = Where(real, nought, infinite)  s = Add(m, a)",
    "window": f"{PLACES}  near = Less(apart, reach)  s = Where(near, a, least)",
    "window and padding": f"""{PLACES}  {PADDING}  near = Less(apart, reach)  both = And(near, real)
        m = Where(both, nought, least)  s = Add(a, m)""",
    "causal and padding": f"""{PLACES}  {PADDING}  past = LessOrEqual(key, query)  both = And(past, real)
        s = Where(both, a, least)""",
}
CONSTANTS = {"zero": np.int64(0), "one": np.int64(1), "reach": np.int64(20), "last": [1], "middle": [1, 2]}
CONSTANTS |= {"least": LEAST, "unit": np.float32(1), "nought": np.float32(0), "infinite": np.float32(-np.inf)}


def attention(masking, length="t", layers=1):
    shape = f"float[n,4,{length},16]"
    nodes = f"kt = Transpose<perm=[0,1,3,2]>(k)  a = MatMul(q, kt)  {masking}  p = Softmax(s)  y = MatMul(p, v)"
    if layers == 2:
        nodes += "  b = MatMul(y, kt)  c = Add(b, m)  d = Softmax(c)  z = MatMul(d, v)"
    graph = f"({shape} q, {shape} k, {shape} v, float[n,{length}] mask) => ({'yz'[layers - 1]}) {{ {nodes} }}"
    return parse(graph, **CONSTANTS)


def inputs(length, *ranges):
    mask = np.stack([(start <= np.arange(length)) & (np.arange(length) < end) for start, end in ranges])
    return *(normal(len(ranges), 4, length, 16, seed=seed) for seed in range(3)), mask.astype(np.float32)


@pytest.mark.parametrize(("name", "layers"), [*((name, 1) for name in MASKS), ("padding, added", 2)])
def test_the_answer_is_the_graphs(build_for_gpu, name, layers):
    model = build_for_gpu(attention(MASKS[name], layers=layers))
    scans = layers == 1 and name.split(",")[0] in ("padding", "causal and padding")
    assert ("visible=" if scans else "first_key=") in model.text("model.py")
    model.check(*inputs(260, (100, 170), (0, 0)))
    model.check(*inputs(9, (0, 5)))


@pytest.mark.parametrize("name", ["padding, added", "window"])
def test_hidden_tiles_are_not_read(build_for_gpu, name):
    model, (q, k, v, mask) = build_for_gpu(attention(MASKS[name])), inputs(400, (130, 250))
    expected = model(q, k, v, mask)
    v[:, :, [0, -1]] = np.nan
    assert_close(model(q, k, v, mask)[:, :, 192:256], expected[:, :, 192:256], tolerance=0)


def test_layers_share_one_pass_over_their_mask(build):
    model = build(attention(MASKS["padding, added"], layers=2))
    model.check(*inputs(300, (7, 200)))
    assert model.launchers == ["loop_rows", "attention", "attention"]


@pytest.mark.parametrize("queries", [2, 40])
def test_a_lone_attention_scans_a_padding_mask_itself(build_for_gpu, queries):
    nodes = f"kt = Transpose<perm=[0,1,3,2]>(k)  a = MatMul(q, kt)  {MASKS['padding, added']}  p = Softmax(s)"
    given = "float[n,4,m,16] q, float[n,4,t,16] k, float[n,4,t,16] v, float[n,t] mask"
    model = build_for_gpu(parse(f"({given}) => (y) {{ {nodes}  y = MatMul(p, v) }}", **CONSTANTS))
    q, k, v, mask = inputs(1600, (300, 1100), (1030, 1031), (0, 0))
    (expected,) = model.check(q := q[:, :, :queries], k, v, mask)
    v[:, :, [0, -1]] = np.nan
    assert_close(model(q, k, v, mask)[:2], expected[:2], tolerance=0)
    assert model.launchers == ["attention"]


def test_few_keys_or_a_plain_diagonal_need_no_such_pass(build):
    causal = f"{PLACES}  past = LessOrEqual(key, query)  s = Where(past, a, least)"
    for model in map(build, [attention(MASKS["padding, added"], 128), attention(causal)]):
        assert model.launchers == ["attention"]


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", ["causal and padding", "window and padding"])
def test_skipping_compiles(build, chip, name):
    model = build(attention(MASKS[name]), precision="fp16")
    assert compile_for(CHIPS[chip], model.package, *inputs(600, (0, 5)))[-1].name == "attention_kernel"


def test_a_mask_of_sizes_alone_compiles(build):
    graph = """(float[n,t,96] x) => (y) {
        n = Shape<end=1>(x)  t = Shape<start=1, end=2>(x)  last = Sub(t, one)  each = Expand(last, n)
        lasts = Cast<to=6>(each)  count = Squeeze(t)  total = Cast<to=6>(count)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, "", "", "", "", lasts, total)
    }"""
    model = build(parse(graph, one=[1]), precision="fp16")
    assert compile_for(CHIPS["sm_90"], model.package, normal(3, 300, 96))[-1].name == "attention_kernel"
