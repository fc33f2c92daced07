"""onnxruntime's RotaryEmbedding and GroupQueryAttention."""

import numpy as np
import pytest

from support import assert_close, normal, onnxruntime_run, parse
from support.devices import CHIPS, compile_for
from support.nodes import halved, halves, microsoft


def angles(pairs):
    return {"cos": np.cos(normal(60, pairs)), "sin": np.sin(normal(60, pairs))}


@pytest.mark.parametrize(
    ("attributes", "axes", "shape", "pairs"),
    [
        ("interleaved=0", "b,s,48", (2, 21, 48), 8),
        ("interleaved=1", "b,3,s,16", (2, 3, 21, 16), 8),
        ("num_heads=3, rotary_embedding_dim=12", "b,s,48", (2, 21, 48), 6),
    ],
)
def test_rotary_embedding(build, attributes, axes, shape, pairs):
    node = f"y = RotaryEmbedding<{attributes}>(x, places, cos, sin)"
    model = build(microsoft(f"float[{axes}] x, int64[b,s] places", node, **angles(pairs)))
    places = np.arange(42).reshape(2, 21)
    model.check(normal(*shape), places)
    with pytest.raises(IndexError, match="RotaryEmbedding"):
        model(normal(*shape), places - 1)


def test_one_position_is_the_first_tokens(build):
    node = "y = RotaryEmbedding(x, first, cos, sin)"
    build(microsoft("float[b,s,48] x, int64[1] first", node, **angles(8))).check(normal(2, 21, 48), np.array([30]))


QKV = "float[b,s,64] q, float[b,s,32] k, float[b,s,32] v"
CACHE = "float[b,2,p,16] past_k, float[b,2,p,16] past_v, int32[b] last, int32 total"


def grouped(attributes="", extra="", inputs="", packed=False, outputs="y, keys, values", **weights):
    heads = ", ".join(filter(None, ["num_heads=4, kv_num_heads=2", attributes]))
    given, arguments = ("float[b,s,128] q", "q, , ") if packed else (QKV, "q, k, v")
    node = f"{outputs} = GroupQueryAttention<{heads}>({arguments}, past_k, past_v, last, total{extra})"
    return microsoft(f"{given}, {CACHE}{inputs}", node, **weights)


def step(new, held, lengths, packed=False):
    """`lengths` count each sample's keys with the new ones."""
    batch = len(lengths)
    tokens = [normal(batch, new, width, seed=n) for n, width in enumerate([128] if packed else [64, 32, 32])]
    past = [normal(batch, 2, held, 16, seed=n) for n in range(2)]
    return *tokens, *past, np.int32(lengths) - 1, np.array(max(lengths), np.int32)


# A first prompt, a token after ragged pasts, a later prompt, and a token into a cache with room to spare.
STEPS = [(19, 0, [19, 19]), (1, 37, [38, 12]), (5, 9, [14]), (1, 50, [20, 7])]


@pytest.mark.parametrize(
    "attributes", ["scale=0.4, softcap=1.5", "local_window_size=6", "smooth_softmax=1", "causal=0"]
)
def test_grouped_attention_is_one_launch_beside_its_cache(build, attributes):
    model = build(grouped(attributes))
    for each in STEPS:
        model.check(*step(*each))
    assert [each for each in model.launchers if each != "elementwise"] == ["append", "attention"]


def test_attention_reads_a_large_cache_where_it_lies(build):
    model = build("""(float16[1,1,3072] x, float16[1,8,4096,64] k, float16[1,8,4096,64] v, int32[1] last)
        => (y, keys, values) <int32 total = {4096}> {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=32, kv_num_heads=8>(x, "", "", k, v, last, total)
    }""")
    (attention,) = (each for each in model.launches if each["launcher"] == "attention")
    assert {"keys", "values"} <= set(attention["reads"])


def test_packed_inputs_with_rotary_positions(build_tiled):
    model = build_tiled(grouped("do_rotary=1", ", cos, sin", packed=True, **angles(8)))
    for each in STEPS[:3]:
        model.check(*step(*each, packed=True))
    assert model.launchers.count("attention") == 1


def test_positions_a_bias_and_sinks(build):
    inputs = ", int64[b,s] places, float[b,1,s,t] added"
    extra = ", cos, sin, places, added, sinks"
    model = build(grouped("do_rotary=1, rotary_interleaved=1", extra, inputs, sinks=normal(4), **angles(8)))
    for new, held, lengths in STEPS:
        places = np.arange(len(lengths) * new).reshape(-1, new) + 3
        model.check(*step(new, held, lengths), places, normal(len(lengths), 1, new, max(lengths)))
    assert model.launchers.count("attention") == 1


def test_queries_and_keys_are_normalized_before_they_turn(build):
    """onnxruntime does that only on a GPU, so here it is given them normalized."""
    gains = {"q_gain": normal(16), "k_gain": normal(16, seed=1)}

    def oracle(_, feed):
        for name, epsilon in (("q", 0.1), ("k", 0.5)):
            heads = feed[name].reshape(-1, 16)
            heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * gains[f"{name}_gain"]
            feed = feed | {name: heads.reshape(feed[name].shape)}
        return onnxruntime_run(grouped("do_rotary=1", ", cos, sin", **angles(8)), feed)

    attributes, extra = "do_rotary=1, qk_norm_epsilon=0.1, k_norm_epsilon=0.5", ", cos, sin, , , , , , q_gain, k_gain"
    build(grouped(attributes, extra, **gains, **angles(8))).check(*step(*STEPS[2]), oracle=oracle)


@pytest.mark.parametrize("which", [1, 2])
def test_the_scores_as_an_output(build, which):
    model = build(grouped(f"qk_output={which}, softcap=2.0, local_window_size=8", outputs="y, keys, values, scores"))
    # Past a shorter sample's keys, onnxruntime leaves the scores unwritten.
    for each in [(1, 37, [38, 38]), STEPS[2]]:
        model.check(*step(*each))


def test_half_precision_is_one_launch_too(build):
    model = build(halved(grouped("do_rotary=1", ", cos, sin", **angles(8))))
    model.check(*halves(*step(*STEPS[1])), tolerance=2e-3)
    assert model.launchers.count("attention") == 1


def test_a_padded_first_prompt(build):
    build(grouped("do_rotary=1", ", cos, sin", **angles(8))).check(*step(19, 0, [19, 7]))


def test_lengths_beyond_the_cache_are_errors(build):
    model = build(grouped())
    *tensors, last, total = step(1, 9, [10, 4])
    for wrong in ([9, 10], [9, -1]):
        with pytest.raises(IndexError, match="GroupQueryAttention"):
            model(*tensors, np.int32(wrong), total)
    with pytest.raises(ValueError, match="total_sequence_length"):
        model(*tensors, last, total + 1)


def test_lengths_from_a_mask_need_no_read_back(build):
    graph = f"""({QKV}, float[b,2,p,16] past_k, float[b,2,p,16] past_v, int64[b,t] mask) => (y, keys, values) {{
        counts = ReduceSum(mask, second)  less = Sub(counts, second)  last = Cast<to=6>(less)
        shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to=6>(length)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
            q, k, v, past_k, past_v, last, total)
    }}"""
    model = build(parse(graph, second=[1], one=1))
    for new, held, lengths in STEPS:
        model.check(*step(new, held, lengths)[:5], (np.arange(max(lengths)) < np.c_[lengths]).astype(np.int64))
    assert model.text("model.py").count("def forward") == 1


SLIDING = "sliding_window_cache=1, local_window_size=6"


def with_zeros_in_spare_rows(source, feed):
    """onnxruntime leaves them unwritten. A full cache drops all but the five keys that its next token will see."""
    y, *present = onnxruntime_run(source, feed)
    for sample, last in enumerate(feed["last"]):
        rows = 0
        for _ in range(last + 1):
            rows = 6 if rows == present[0].shape[2] else rows + 1
        for cache in present:
            cache[sample, :, rows:] = 0
    return y, *present


@pytest.mark.parametrize("capacity", [6, 9])
def test_a_sliding_cache_through_prompts_and_tokens(build, capacity):
    model = build(grouped(f"{SLIDING}, do_rotary=1", ", cos, sin", **angles(8)))
    past, seen = [np.zeros((1, 2, capacity, 16), np.float32)] * 2, 0
    for new in (4, 1, 1, 1, 3, 1, 13, 1, 1):
        seen += new
        q, k, v, _, _, *lengths = step(new, capacity, [seen])
        _, *past = model.check(q, k + seen, v - seen, *past, *lengths, oracle=with_zeros_in_spare_rows)
    assert model.launchers.count("attention") == 1


def test_a_sliding_cache_with_ragged_samples_a_bias_and_sinks(build_tiled):
    model = build_tiled(grouped(SLIDING, ", , , , added, sinks", ", float[b,1,s,t] added", sinks=normal(4)))
    for new, lengths in [(1, [38, 3, 9, 10]), (19, [19, 19]), (5, [14])]:
        bias = normal(len(lengths), 1, new, max(lengths))
        model.check(*step(new, 8, lengths), bias, oracle=with_zeros_in_spare_rows)


def test_a_padded_first_prompt_leaves_only_its_own_keys_in_a_sliding_cache(build):
    model, (*tensors, last, total) = build(grouped(SLIDING)), step(19, 8, [19, 11])
    y, *present = model(*tensors, last, total)
    alone = [*(each[1:, :11] for each in tensors[:3]), *(each[1:] for each in tensors[3:])]
    unpadded = model.check(*alone, last[1:], np.array(11, np.int32), oracle=with_zeros_in_spare_rows)
    for padded, expected in zip((y[:, :11], *present), unpadded, strict=True):
        assert_close(padded[1:], expected)


def test_a_sliding_cache_must_hold_its_window(build):
    with pytest.raises(ValueError, match="at least as long as local_window_size"):
        build(grouped(SLIDING))(*step(1, 5, [3]))


def shared(attributes=""):
    node = f"y, keys, values = GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1{attributes}>"
    node += "(q, none, none, past_k, past_v, last, total, cos, sin)"
    return microsoft(f"float[b,s,64] q, float[b,0,32] none, {CACHE}", node, **angles(8))


def shared_step(new, held, lengths):
    q, k, _, *rest = step(new, held, lengths)
    return q, k[:, :0], *rest


@pytest.mark.parametrize("attributes", ["", ", local_window_size=6"])
def test_empty_keys_attend_to_a_cache_that_is_shared(build, attributes):
    model = build(shared(attributes))
    for each in [(19, 19, [19, 19]), (1, 38, [38, 12]), (5, 14, [14]), (1, 50, [20, 7])]:
        model.check(*shared_step(*each))
    assert model.launchers.count("attention") == 1
    with pytest.raises(ValueError, match="total_sequence_length"):
        model(*shared_step(1, 9, [10]))


def test_sliding_and_shared_caches_compile_for_hopper(build):
    """A total length that is a constant is not read back."""
    for source, inputs in [(grouped(SLIDING), step(5, 8, [14])), (shared(), shared_step(5, 14, [14]))]:
        model = build(halved(source), consts={"total": 14})
        assert len(compile_for(CHIPS["sm_90"], model.package, *halves(*inputs[:-1]))) >= len(model.launches)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_a_rotary_cache_as_wide_as_the_head_when_only_part_turns(build, interleaved):
    node = f"y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=6, interleaved={interleaved}>(x, places, cos, sin)"
    model = build(microsoft("float[b,s,32] x, int64[b,s] places", node, cos=normal(9, 8), sin=normal(9, 8, seed=1)))
    model.check(normal(2, 3, 32), np.int64([[0, 1, 2], [8, 3, 5]]))


def test_lengths_that_the_graph_works_out_from_its_dims(build):
    model = build("""(float[1,s,128] x, float[1,2,p,16] k, float[1,2,p,16] v) => (y, keys, values) <int64 one = {1}> {
        new = Shape<start=1, end=2>(x)  old = Shape<start=2, end=3>(k)  length = Add(new, old)
        wide_last = Sub(length, one)  last = Cast<to=6>(wide_last)  total = Cast<to=6>(length)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(x, "", "", k, v, last, total)
    }""")
    for new, held in (19, 0), (1, 37), (5, 9):
        model.check(*step(new, held, [held + new], packed=True)[:3])
