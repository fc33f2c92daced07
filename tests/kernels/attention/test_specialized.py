"""Warp-specialized attention compiles for sm_90 anywhere. On that chip, it gives the exact answer's 16 bits."""

import ml_dtypes
import numpy as np
import pytest

from support import RunsOn, assert_close, normal, parse
from support.devices import H100, built_for, launches_for, tiles_in_turn
from support.sass import barriers_keep_their_memory, machine_code

KERNELS = ["pack_keys_kernel", "specialized_attention_kernel"]


def attention(depth, value_depth, group=1, dtype="float16", options=""):
    shapes = f"[b,{2 * group},m,{depth}] q", f"[b,2,n,{depth}] k", f"[b,2,n,{value_depth}] v"
    return parse(f"({', '.join(dtype + each for each in shapes)}) => (y) {{ y = Attention{options}(q, k, v) }}", 23)


def inputs_of(model, batch, queries, keys, dtype=np.float16):
    ports, lengths = model.model.get_inputs(), (queries, keys, keys)
    return [
        normal(batch, port.shape[1], length, port.shape[3], seed=seed).astype(dtype)
        for seed, (port, length) in enumerate(zip(ports, lengths, strict=True))
    ]


def exact(q, k, v):
    q, k, v = (np.repeat(each.astype(np.float64), q.shape[1] // each.shape[1], 1) for each in (q, k, v))
    scores = q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return (weights / weights.sum(3, keepdims=True) @ v).astype(np.float32)


def specialized_results(model, inputs):
    kinds = tiles_in_turn(model.model, dict(zip("qkv", inputs, strict=True)), lambda tile: "consumers" in tile and tile)
    results = [[model(*inputs).astype(np.float32) for _ in range(3)] for kind in kinds if kind]
    assert results and all(np.array_equal(first, each, equal_nan=True) for first, *again in results for each in again)
    return [first for first, *_ in results]


@pytest.mark.parametrize(
    ("depth", "value_depth", "group", "dtype", "tolerance"),
    [
        (40, 40, 1, np.float16, 2e-3),
        (128, 128, 3, np.float16, 2e-3),
        (20, 70, 1, np.float16, 2e-3),
        (64, 64, 2, ml_dtypes.bfloat16, 2e-2),
    ],
)
def test_each_tile_compiles_and_is_right(build, depth, value_depth, group, dtype, tolerance):
    model = build(attention(depth, value_depth, group, np.dtype(dtype).name))
    for tile in ["consumers=2", "consumers=3"][: 1 + (max(depth, value_depth) <= 64)]:
        kernels = built_for(H100, launches_for(H100, model.package, *inputs_of(model, 1, 300, 600, dtype), tile=tile))
        assert [each.name for each in kernels] == KERNELS
        assert barriers_keep_their_memory(kernels[1])
        waits = [each.operands for each in machine_code(kernels[1]) if each.opcode.startswith("WARPGROUP.DEPBAR")]
        assert "gsb0, 0x1" in map(str.strip, waits), "the softmax does not overlap the products"
    if RunsOn.device_of(model.model).target.has_gluon:
        for sizes in (1, 40, 257), (3, 193, 384), (37, 500, 700), (2, 1000, 1153):
            inputs = inputs_of(model, *sizes, dtype)
            for result in specialized_results(model, inputs):
                assert_close(result, exact(*inputs), tolerance)


def test_static_and_dynamic_sizes_compile_together(build):
    graph = "(float16[1,2,m,64] q, float16[1,2,n,64] k, float16[1,2,n,64] v) => (y) { y = Attention(q, k, v) }"
    model = build(parse(graph, 23))
    launches = launches_for(H100, model.package, *inputs_of(model, 1, 300, 600), tile="consumers=2")
    assert [each.name for each in built_for(H100, launches)] == KERNELS


def test_huge_scores_and_nans_stay_in_their_rows_and_heads(build):
    model = build(attention(64, 64))
    q, k, v = inputs_of(model, 2, 200, 300)
    q[0], k[0], k[1, 0, 7, 3], q[1, 1, 5, 0] = q[0] * 8000, k[0] * 8000, np.nan, np.nan
    has_gluon = RunsOn.device_of(model.model).target.has_gluon
    for result in specialized_results(model, (q, k, v)) if has_gluon else [model(q, k, v).astype(np.float32)]:
        assert_close(result, exact(q, k, v), 2e-3)


@pytest.mark.parametrize(
    ("options", "queries", "keys", "is_specialized"),
    [
        ("", 4096, 4096, True),
        ("", 4096, 77, False),
        ("", 64, 1024, False),
        ("<is_causal=1>", 4096, 4096, False),
        ("<softcap=9.0>", 4096, 4096, False),
    ],
)
def test_only_long_attention_whose_scores_are_just_scaled_is_specialized(build, options, queries, keys, is_specialized):
    model = build(attention(40, 40, options=options))
    names = [each.kernel.__name__ for each in launches_for(H100, model.package, *inputs_of(model, 8, queries, keys))]
    assert names == (KERNELS if is_specialized else ["attention_kernel"])
