"""The caches of a decoder's layers share one length, and other inputs of one name keep their own."""

import numpy as np
import pytest

from onnx2triton.codegen.frontend.read import read
from onnx2triton.codegen.ir.sizes import dims_in
from onnx2triton.codegen.lower.graph import lower
from onnx2triton.codegen.options import Options
from support import normal, parse

APPEND = "all# = Concat<axis=0>(past#, x#)"
NEXT = "mean# = ReduceMean(seen#)  x@ = Add(x#, mean#)"
SLICED = "length# = Shape(all#)  mask# = Slice(mask, zero, length#)  seen# = Add(all#, mask#)"


def repeated(text):
    return " ".join(text.replace("#", str(layer)).replace("@", str(layer + 1)) for layer in range(3))


def decoder(layer, before=""):
    inputs = f"float[t] given, float[u] other, {repeated('float[p] past#,')} float[s] x0"
    return parse(f"({inputs}) => ({repeated('all#,')} x3) {{ {before} {repeated(layer)} }}", zero=[0])


def cache_lengths(proto):
    arguments = lower(read(proto), Options()).arguments
    return len(dims_in(*(extent for each in arguments if "past" in each.port.name for extent in each.value.shape)))


@pytest.mark.parametrize(
    ("before", "masking"),
    [
        ("mask = Neg(given)", SLICED),
        ("mask = Concat<axis=0>(past0, x0)", SLICED),
        ("", "seen# = Add(all#, given)"),
        ("", "seen# = Neg(all#)"),
    ],
    ids=["sliced mask", "mask from the first cache", "broadcast mask", "no mask"],
)
def test_stacked_caches_share_their_length(build, before, masking):
    proto = decoder(f"{APPEND} {masking} {NEXT}", before)
    assert cache_lengths(proto) == 1
    model = build(proto)
    model.check(normal(6), normal(1), *normal(3, 4), normal(2))
    with pytest.raises(ValueError, match="past2"):
        model(normal(6), normal(1), normal(4), normal(4), normal(3), normal(2))


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        (
            "x@, keys#, values# = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x#, x#, x#, , pastk#, pastv#)",
            23,
        ),
        ("x@, keys#, values# = com.microsoft.MultiHeadAttention<num_heads=2>(x#, x#, x#, , , , pastk#, pastv#)", 21),
        (
            "x@, keys#, values# = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>"
            "(x#, x#, x#, pastk#, pastv#, last, total)",
            21,
        ),
    ],
    ids=["Attention", "MultiHeadAttention", "GroupQueryAttention"],
)
def test_the_caches_of_attention_operators_share_their_length(node, opset):
    inputs = f"{repeated('float[1,2,p,8] pastk#, float[1,2,p,8] pastv#,')} float[1,s,16] x0, int32[1] last, int32 total"
    proto = parse(f"({inputs}) => ({repeated('keys#, values#,')} x3) {{ {repeated(node)} }}", opset=opset)
    assert cache_lengths(proto) == 1


def test_caches_under_different_masks_may_differ(build):
    masks = "mask0 = Identity(given)  mask1 = Identity(other)  mask2 = Identity(given)"
    proto = decoder(f"{APPEND} seen# = Add(all#, mask#) {NEXT}", masks)
    assert cache_lengths(proto) == 2
    build(proto).check(normal(6), normal(3), normal(4), normal(1), normal(4), normal(2))


def test_caches_side_by_side_may_differ(build):
    proto = decoder("all# = Concat<axis=0>(past#, x0)", "x3 = Neg(x0)")
    build(proto).check(normal(1), normal(1), normal(4), normal(0), np.float32([7]), normal(2))
