"""Warp-specialized attention compiles for sm_90 anywhere. On that chip, it gives the exact answer's 16 bits."""

import ml_dtypes
import numpy as np
import pytest

from support import RunsOn, assert_close, normal, parse
from support.devices import H100, built_for, launches_for, tiles_in_turn
from support.models import import_package
from support.sass import barriers_keep_their_memory, machine_code

KERNELS = ["specialized_attention_kernel"]


def attention(depth, value_depth, group=1, dtype="float16", options=""):
    shapes = f"[b,{2 * group},m,{depth}] q", f"[b,2,n,{depth}] k", f"[b,2,n,{value_depth}] v"
    return parse(f"({', '.join(dtype + each for each in shapes)}) => (y) {{ y = Attention{options}(q, k, v) }}", 23)


def inputs_of(model, batch, queries, keys, dtype=np.float16):
    ports, lengths = model.model.get_inputs(), (queries, keys, keys)
    return [
        normal(batch, port.shape[1], length, port.shape[3], seed=seed).astype(dtype)
        for seed, (port, length) in enumerate(zip(ports, lengths, strict=True))
    ]


def exact(q, k, v, diagonal=np.inf):
    q, k, v = (np.repeat(each.astype(np.float64), q.shape[1] // each.shape[1], 1) for each in (q, k, v))
    scores = q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5
    scores[..., np.arange(k.shape[2]) > np.arange(q.shape[2])[:, None] + diagonal] = -np.inf
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return (weights / weights.sum(3, keepdims=True) @ v).astype(np.float32)


def specialized_results(model, inputs):
    """With each tile, or the plain kernel's if the device has none."""
    if not RunsOn.device_of(model.model).target.has_gluon:
        return [model(*inputs).astype(np.float32)]
    feed = {port.name: x for port, x in zip(model.model.get_inputs(), inputs, strict=True)}
    kinds = tiles_in_turn(model.model, feed, lambda tile: "consumers" in tile and tile)
    results = [[model(*inputs).astype(np.float32) for _ in range(3)] for kind in kinds if kind]
    assert results and all(np.array_equal(first, each, equal_nan=True) for first, *again in results for each in again)
    return [first for first, *_ in results]


def assert_compiles(model, inputs, tile="consumers=2"):
    launches = launches_for(H100, model.package, *inputs, tile=tile)
    (kernel,) = built_for(H100, [each for each in launches if each.kernel.__name__ in KERNELS])
    assert barriers_keep_their_memory(kernel)
    waits = [each.operands for each in machine_code(kernel) if each.opcode.startswith("WARPGROUP.DEPBAR")]
    assert "gsb0, 0x1" in map(str.strip, waits), "the softmax does not overlap the products"


@pytest.mark.parametrize(
    ("depth", "value_depth", "group", "dtype", "is_causal"),
    [
        (40, 40, 1, np.float16, False),
        (128, 128, 3, np.float16, False),
        (24, 72, 1, np.float16, False),
        (64, 64, 2, ml_dtypes.bfloat16, False),
        (64, 64, 2, np.float16, True),
        (80, 128, 1, np.float16, True),
    ],
)
def test_each_tile_compiles_and_is_right(build, depth, value_depth, group, dtype, is_causal):
    model = build(attention(depth, value_depth, group, np.dtype(dtype).name, f"<is_causal={is_causal:d}>"))
    for tile in ["consumers=2", "consumers=3"][: 1 + (max(depth, value_depth) <= 64 and not is_causal)]:
        assert_compiles(model, inputs_of(model, 1, 300, 600, dtype), tile)
    if RunsOn.device_of(model.model).target.has_gluon:
        for sizes in (1, 40, 257), (3, 193, 384), (37, 500, 700), (2, 1000, 1153), (70, 700, 3):
            inputs = inputs_of(model, *sizes, dtype)
            expected = exact(*inputs, 0 if is_causal else np.inf)
            for result in specialized_results(model, inputs):
                assert_close(result, expected, 2e-3 if dtype is np.float16 else 2e-2)


def test_static_and_dynamic_sizes_compile_together(build):
    graph = "(float16[1,2,m,64] q, float16[1,2,n,64] k, float16[1,2,n,64] v) => (y) { y = Attention(q, k, v) }"
    model = build(parse(graph, 23))
    assert_compiles(model, inputs_of(model, 1, 300, 600))


def test_huge_scores_and_nans_stay_in_their_rows_and_heads(build):
    model = build(attention(64, 64))
    q, k, v = inputs_of(model, 2, 200, 300)
    q[0], k[0], k[1, 0, 7, 3], q[1, 1, 5, 0], v[1, 0, :5] = q[0] * 8000, k[0] * 8000, np.nan, np.nan, np.nan
    for result in specialized_results(model, (q, k, v)):
        assert_close(result, exact(q, k, v), 2e-3)


@pytest.mark.parametrize("queries", ["Identity(p)", "Tanh(p)"])
def test_heads_may_lie_side_by_side_in_one_tensor_and_queries_may_be_computed(build, queries):
    graph = f"""(float16[b,n,384] x) => (y) {{
        p, k, v = Split<axis=2, num_outputs=3>(x)  q = {queries}
        y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(q, k, v)
    }}"""
    model, x = build(parse(graph, 23)), normal(3, 300, 384, dtype=np.float16)
    assert ("tanh" in model.text("fused.py")) == ("Tanh" in queries)
    assert_compiles(model, [x])
    q, k, v = x.reshape(3, 300, 3, 2, 64).transpose(2, 0, 3, 1, 4)
    expected = exact(np.tanh(q) if "Tanh" in queries else q, k, v, 0).swapaxes(1, 2).reshape(3, 300, 128)
    for result in specialized_results(model, [x]):
        assert_close(result, expected, 2e-3)


def masked_beyond(diagonal):
    graph = """(float16[2,3,400,64] q, float16[2,3,600,64] k, float16[2,3,600,64] v) => (y) {
        y = Attention(q, k, v, mask)
    }"""
    return parse(graph, 23, mask=np.tri(400, 600, diagonal, bool))


@pytest.mark.parametrize("diagonal", [1, 63, 200])
def test_a_diagonal_may_lie_anywhere_after_the_first_key(build, diagonal):
    model = build(masked_beyond(diagonal))
    inputs = inputs_of(model, 2, 400, 600)
    assert_compiles(model, inputs)
    for result in specialized_results(model, inputs):
        assert_close(result, exact(*inputs, diagonal), 2e-3)


def test_queries_that_see_no_key_are_left_to_the_plain_kernel(build):
    model = build(masked_beyond(-5))
    launches = launches_for(H100, model.package, *inputs_of(model, 2, 400, 600), tile="consumers")
    assert launches[-1].kernel.__name__ == "attention_kernel"


def test_an_edited_hook_that_does_more_than_copy_takes_the_plain_kernel(build):
    model = build(attention(64, 64, group=2))
    inputs, text = inputs_of(model, 8, 4096, 4096), model.text("fused.py")
    assert [each.kernel.__name__ for each in launches_for(H100, model.package, *inputs)] == KERNELS
    (model.folder / "fused.py").write_text(text.replace("return load_vectors(", "return 2 * load_vectors("))
    launches = launches_for(H100, import_package(model.folder), *inputs)
    assert [each.kernel.__name__ for each in launches] == ["attention_kernel"]


@pytest.mark.parametrize(
    ("options", "depth", "queries", "keys", "is_specialized"),
    [
        ("", 40, 4096, 4096, True),
        ("<is_causal=1>", 40, 4096, 4096, True),
        ("", 40, 64, 1024, False),
        ("", 20, 4096, 4096, False),
        ("<softcap=9.0>", 40, 4096, 4096, False),
    ],
)
def test_only_large_attention_on_aligned_heads_whose_scores_are_just_scaled_is_specialized(
    build, options, depth, queries, keys, is_specialized
):
    model = build(attention(depth, depth, options=options))
    names = [each.kernel.__name__ for each in launches_for(H100, model.package, *inputs_of(model, 8, queries, keys))]
    assert names == (KERNELS if is_specialized else ["attention_kernel"])
