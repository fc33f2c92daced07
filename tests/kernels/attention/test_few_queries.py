"""Attention whose keys are split among programs, and whose grouped heads share them."""

import numpy as np
import pytest

from onnx2triton.kernels.attention.few_queries import candidates
from onnx2triton.kernels.core.launch import Target
from support import assert_close, normal, parse
from support.devices import CHIPS, H100, compile_for, kernels_of, tiles_in_turn


def attention(heads, kv_heads, depth=16, dtype="float", attributes="", mask=""):
    given = f"{dtype}[b,{heads},s,{depth}] q, {dtype}[b,{kv_heads},t,{depth}] k, {dtype}[b,{kv_heads},t,{depth}] v"
    node = f"y = Attention{attributes}(q, k, v{', mask' * bool(mask)})"
    return parse(f"({given}{f', {mask}[b,1,s,t] mask' * bool(mask)}) => (y) {{ {node} }}", 23)


def inputs(heads, kv_heads, batch, queries, keys, depth=16):
    return normal(batch, heads, queries, depth), *(normal(batch, kv_heads, keys, depth, seed=seed) for seed in (1, 2))


def is_split(model, *given):
    return "few_queries_kernel" in [launch.kernel.__name__ for launch in kernels_of(model.model, *given)]


@pytest.mark.parametrize(("heads", "kv_heads", "queries"), [(1, 1, 1), (6, 2, 1), (4, 1, 3), (2, 2, 16)])
def test_groups_and_queries(build_for_gpu, heads, kv_heads, queries):
    model = build_for_gpu(attention(heads, kv_heads))
    for keys in 1030, 513:
        model.check(*(given := inputs(heads, kv_heads, 2, queries, keys)))
        assert is_split(model, *given)
    assert (f"group={heads // kv_heads}" in model.text("model.py")) == (heads > kv_heads)


def test_each_tile_gives_the_same_bits_every_time(build_for_gpu):
    model, given = build_for_gpu(attention(4, 2, depth=80)), inputs(4, 2, 1, 1, 700, depth=80)
    for _ in tiles_in_turn(model.model, dict(zip("qkv", given, strict=True)), str):
        (first,) = model.check(*given)
        assert_close(model(*given), first, tolerance=0)


def test_a_causal_mask_ends_each_query_s_keys(build_for_gpu):
    model = build_for_gpu(attention(4, 2, attributes="<is_causal=1>"))
    model.check(*(given := inputs(4, 2, 1, 5, 900)))
    assert is_split(model, *given)


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_only_the_visible_keys_are_split_unless_a_query_sees_none(build_for_gpu, hidden):
    model, keys = build_for_gpu(attention(8, 2, mask="float")), np.arange(1100)
    q, k, v = inputs(8, 2, 4, 1, len(keys))
    visible = np.array([(keys >= first) & (keys < end) for first, end in ((0, 3), (400, 950), (1099, 1100), (0, 0))])
    y = model(q, k, v, mask := np.where(visible, 0, hidden).astype(np.float32)[:, None, None])
    weights = np.exp(np.einsum("bhsd,bhtd->bhst", q, k.repeat(4, 1)) / 4) * visible[:, None, None]
    weights[3] = np.isfinite(hidden)
    expected = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ v.repeat(4, 1)
    assert_close(y, expected.astype(np.float32))
    assert is_split(model, q, k, v, mask)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(("dtype", "depth"), [("float16", 128), ("float", 256)])
def test_it_fits_each_chip(build, chip, dtype, depth):
    given = [each.astype(np.float16 if depth == 128 else np.float32) for each in inputs(32, 8, 8, 2, 2000, depth)]
    (kernel,) = compile_for(CHIPS[chip], build(attention(32, 8, depth, dtype)).package, *given)
    assert kernel.name == "few_queries_kernel"


@pytest.mark.parametrize("groups", [1, 8, 16, 50, 128, 200])
def test_long_caches_leave_no_program_for_a_second_wave(groups):
    target = Target(**H100)
    tile = candidates(target, groups, keys=32768, row_bytes=256, loaded_bytes=256)[0]
    assert min(64, 0.9 * target.num_sms) <= groups * tile.splits <= 2 * target.num_sms


def test_an_empty_cache_still_gets_its_launch(build_for_gpu):
    model, given = build_for_gpu(attention(32, 2)), inputs(32, 2, 5, 1, 0)
    assert is_split(model, *given)
    assert_close(model(*given), np.zeros((5, 32, 1, 16), np.float32), tolerance=0)
