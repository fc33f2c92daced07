"""onnxruntime's Attention, QAttention and MultiHeadAttention."""

import numpy as np
import pytest

from support import normal, onnxruntime_run
from support.nodes import halved, halves, integers, microsoft, scales

PROJECTION = {"w": normal(30, 120) / 5, "bias": normal(120)}


def kept(*shape):
    return (normal(*shape) > -0.5).astype(np.int32)


def test_attention_with_each_form_of_lengths(build_tiled):
    node = "y = Attention<num_heads=2, qkv_hidden_sizes=[48,48,24], scale=0.1>(x, w, bias, mask)"
    model = build_tiled(microsoft("float[b,s,30] x, int32[n] mask", node, **PROJECTION))
    for mask in ([37, 5], [37, 20, 3, 11], [30, 5, 0, 37, 74, 0, 37, 74]):
        model.check(normal(2, 37, 30), np.int32(mask))
    assert model.launchers == ["matmul", "attention"]
    with pytest.raises(ValueError, match=r"batch_size, 2 \* batch_size or 3"):
        model(normal(2, 37, 30), np.int32([1, 2, 3]))


@pytest.mark.parametrize(("axes", "mask"), [("b,t", kept(2, 45)), ("b,s,t", kept(2, 19, 45))])
def test_attention_with_a_past(build, axes, mask):
    node = "y, present = Attention<num_heads=2, unidirectional=1, mask_filter_value=-2.0>(x, w, bias, mask, past)"
    model = build(microsoft(f"float[b,s,30] x, int32[{axes}] mask, float[2,b,2,p,20] past", node, **PROJECTION))
    model.check(normal(2, 19, 30), mask, normal(2, 2, 2, 26, 20))
    model.check(normal(2, 19, 30), mask[..., :19].copy(), normal(2, 2, 2, 0, 20))
    assert model.launchers.count("attention") == 1


def test_a_row_of_padding_is_averaged_as_onnxruntime_does(build):
    node = "y = Attention<num_heads=2, unidirectional=1, mask_filter_value=-3.4028235e38>(x, w, bias, mask, , added)"
    model = build(microsoft("float[b,s,30] x, int32[b,s] mask, float[1,2,s,s] added", node, **PROJECTION))
    model.check(normal(2, 5, 30), np.int32([[0, 0, 1, 1, 1], [0] * 5]), normal(1, 2, 5, 5))
    assert model.launchers == ["matmul", "attention"]


@pytest.mark.parametrize("shape", [(), (120,)])
def test_quantized_attention(build, shape):
    node = "y, present = QAttention<num_heads=2, unidirectional=1>(x, w, bias, step, steps, mask, zero, zeros, past)"
    weights = {"w": integers(np.uint8, 30, 120), "bias": normal(120), "step": np.float32(0.002), "zero": np.uint8(120)}
    weights |= {"steps": scales(*shape), "zeros": integers(np.uint8, *shape) // 8 + np.uint8(112)}
    model = build(microsoft("uint8[b,s,30] x, int32[b,t] mask, float[2,b,2,p,20] past", node, **weights))
    model.check(integers(np.uint8, 2, 19, 30), kept(2, 45), normal(2, 2, 2, 26, 20))
    assert model.launchers.count("attention") == 1


QKV = "float[b,m,40] q, float[b,n,40] k, float[b,n,24] v"


def qkv(queries=19, keys=45):
    return normal(2, queries, 40), normal(2, keys, 40, seed=1), normal(2, keys, 24)


@pytest.mark.parametrize(
    ("axes", "mask"), [("b", np.int32([45, 7])), ("b,n", kept(2, 45)), ("b,m,n", kept(2, 19, 45))], ids=["1", "2", "3"]
)
def test_cross_attention_with_each_rank_of_mask(build, axes, mask):
    node = "y = MultiHeadAttention<num_heads=2>(q, k, v, , mask, added)"
    model = build(microsoft(f"{QKV}, int32[{axes}] mask, float[b,1,m,n] added", node))
    model.check(*qkv(), mask, normal(2, 1, 19, 45))
    assert model.launchers == ["attention"]


def test_a_mask_beyond_the_range_of_half_precision(build):
    node = "y = MultiHeadAttention<num_heads=2, mask_filter_value=-3.4e38>(q, k, v, , mask)"
    model = build(halved(microsoft(f"{QKV}, int32[b] mask", node)))
    model.check(*halves(*qkv()), np.int32([45, 0]), tolerance=2e-3)
    assert model.launchers == ["attention"]


def test_causal_attention_over_other_keys(build):
    model = build(microsoft(QKV, "y = MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)"))
    for queries in (45, 19, 1):
        model.check(*qkv(queries))


@pytest.mark.parametrize("outputs", ["y, keys, values", "y, keys, values, logits"])
def test_multi_head_attention_with_a_cache(build, outputs):
    node = f"{outputs} = MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, bias, , , past_k, past_v)"
    model = build(
        microsoft(f"{QKV}, float[b,2,p,20] past_k, float[b,2,p,20] past_v".replace("24", "40"), node, bias=normal(120))
    )
    if "logits" in outputs:
        model.source.graph.output[3].type.tensor_type.elem_type = 1  # onnxruntime does not infer it.
    for new, past in ((19, 0), (1, 37), (3, 5)):
        q, k, _ = qkv(new, new)
        model.check(q, k, q - k, normal(2, 2, past, 20), normal(2, 2, past, 20, seed=1))
    assert model.launchers.count("attention") == ("logits" not in outputs)


def test_keys_with_their_heads_split_take_no_bias(build):
    node = "y = MultiHeadAttention<num_heads=2>(q, k, v, bias)"
    model = build(microsoft("float[b,m,40] q, float[b,2,n,20] k, float[b,2,n,20] v", node, bias=normal(120)))
    model.check(normal(2, 19, 40), normal(2, 2, 45, 20), normal(2, 2, 45, 20, seed=1))


@pytest.mark.parametrize("count", [2, 3])
def test_packed_inputs_equal_separate_ones(build, count):
    """onnxruntime takes them only on a GPU."""
    packed = normal(2, 37, 2, 3, 20)
    q, k, v = (packed[:, :, :, which].reshape(2, 37, 40) for which in range(3))
    separate = microsoft(QKV.replace("24", "40"), "y = MultiHeadAttention<num_heads=2>(q, k, v)")
    expected = onnxruntime_run(separate, {"q": q, "k": k, "v": v})
    inputs, arguments = ("float[b,m,40] q, ", "q, ") if count == 2 else ("", "")
    node = f"y = MultiHeadAttention<num_heads=2>({arguments}packed)"
    model = build(microsoft(f"{inputs}float[b,n,2,{count},20] packed", node))
    model.check(*[q] * (count == 2), packed[:, :, :, -count:].copy(), oracle=lambda *_: expected)
    assert model.launchers == ["attention"]


@pytest.mark.parametrize(("axes", "mask"), [("b,1", [[1], [0]]), ("1,1", [[0]])])
def test_a_mask_of_one_column_hides_nothing(build, axes, mask):
    node = "y = Attention<num_heads=2>(x, w, bias, mask)"
    build(microsoft(f"float[b,s,30] x, int32[{axes}] mask", node, **PROJECTION)).check(normal(2, 7, 30), np.int32(mask))


def test_a_mask_of_lengths_and_starts(build):
    model = build(microsoft(f"{QKV}, int32[8] mask", "y = MultiHeadAttention<num_heads=2>(q, k, v, , mask)"))
    model.check(*qkv(), np.int32([30, 7, 0, 19, 38, 0, 45, 90]))
