"""Sequences and optionals, which callers pass and get as lists and None."""

import numpy as np
import pytest
import torch

from onnx2triton import CompileError
from support import normal, parse


def rows(*lengths):
    return [normal(length, 3, seed=seed) for seed, length in enumerate(lengths)]


def test_a_sequence_with_known_members_fuses_away(build):
    graph = """(float[n,6] x) => (y) {
        pieces = SplitToSequence<axis=1>(x, two)  first = SequenceAt(pieces, zero)  bent = Tanh(first)
        fewer = SequenceErase(pieces)  more = SequenceInsert(fewer, bent, minus_one)
        y = ConcatFromSequence<axis=-1, new_axis=1>(more)
    }"""
    model = build(parse(graph, two=2, zero=0, minus_one=-1))
    model.check(normal(37, 6))
    assert model.launchers == ["elementwise"]


def test_positions_given_at_run_time(build):
    graph = """(seq(float[n,3]) s, float[m,3] x, int64 p) => (joined, y, more, fewer, count) {
        [put] more = SequenceInsert(s, x, p)  [take] fewer = SequenceErase(more, p)  item = SequenceAt(more, p)
        y = Exp(item)  joined = ConcatFromSequence<axis=0>(more)  count = SequenceLength(more)
    }"""
    model = build(graph)
    for items, position in ((rows(2, 0, 5), 3), (rows(2, 0, 5), -3), (rows(1, 4), 1), ([], 0)):
        model.check(items, normal(7, 3), np.array(position))
    with pytest.raises(IndexError, match=r"'put'.*position 2 .* sequence of 1"):
        model(rows(2), normal(7, 3), 2)


def test_a_split_whose_count_is_dynamic(build):
    graph = """(float[n,3] x, int64 each, int64[k] lengths) => (ones, flat, even, uneven, again) {
        ones = SplitToSequence(x)  flat = SplitToSequence<keepdims=0>(x)
        even = SplitToSequence(x, each)  uneven = SplitToSequence(x, lengths)
        again = ConcatFromSequence<axis=1, new_axis=1>(flat)
    }"""
    model = build(graph)
    model.check(normal(7, 3), np.array(3), np.array([2, 0, 5]))
    with pytest.raises(ValueError, match="add up to 7"):
        model(normal(7, 3), 3, [2, 2])
    with pytest.raises(ValueError, match="split to be at least 1"):
        model(normal(7, 3), 0, [7])


def test_a_map_over_members_of_different_shapes(build):
    graph = """(seq(float[n,3]) s, seq(float[n,3]) t, float[3,3] w) => (seq(float[?,3]) y, seq(float) peaks) {
        y, peaks = SequenceMap(s, t, w) <
            body = each (float[n,3] a, float[n,3] b, float[3,3] m) => (float[n,3] c, float peak) {
                mixed = MatMul(a, m)  c = Sub(mixed, b)  peak = ReduceMax<keepdims=0>(c)
            }>
    }"""
    model = build(graph)
    model.check(rows(2, 37, 1), rows(2, 37, 1), normal(3, 3))
    assert model([], [], normal(3, 3)) == ([], [])
    with pytest.raises(ValueError, match="sequences of the same length"):
        model(rows(2, 2), rows(2), normal(3, 3))


def test_a_loop_fills_a_sequence(build):
    graph = """(int64 count, float[n,3] x) => (y) {
        none = SequenceEmpty()
        all = Loop(count, yes, none) <body = step (int64 i, bool go, seq(float[?,3]) s) => (bool more, longer) {
            end = Unsqueeze(i, zero)  head = Slice(x, zero, end)  longer = SequenceInsert(s, head)  more = Identity(go)
        }>
        joined = ConcatFromSequence<axis=0>(all)  y = Abs(joined)
    }"""
    model = build(parse(graph, yes=True, zero=[0]))
    model.check(np.array(4), normal(5, 3))
    with pytest.raises(ValueError, match="not empty"):
        model(0, normal(5, 3))


def test_an_optional_input_may_be_none_or_left_out(build):
    graph = """(float[n] x, optional(float[n]) bias) => (y, same) {
        given = OptionalHasElement(bias)  same = Identity(bias)
        y = If(given) <then_branch = a () => (t) { b = OptionalGetElement(bias)  t = Add(x, b) },
                       else_branch = b () => (e) { e = Neg(x) }>
    }"""
    model, x = build(graph), normal(5)
    model.check(x, normal(5, seed=1))
    for y, same in (model(x), model(x, None), model.model.run(None, {"x": x})):
        assert (y.tolist(), same) == ((-x).tolist(), None)
    assert "device.read" not in model.text("model.py")


def test_a_branch_may_give_a_full_or_an_empty_optional(build):
    graph = """(float[n] x, bool wanted) => (optional(float[n]) y) {
        y = If(wanted) <then_branch = a () => (t) { r = Relu(x)  t = Optional(r) },
                        else_branch = b () => (e) { e = Optional<type: type_proto = float[n]>() }>
    }"""
    model, x = build(graph), normal(5)
    assert model(x, True).tolist() == x.clip(0).tolist()
    assert model(x, False) is None


def test_the_element_of_an_empty_optional_is_an_error(build):
    model = build("(optional(seq(float[2])) s) => (y) { [open] y = OptionalGetElement(s) }")
    with pytest.raises(ValueError, match=r"'open'.*not empty"):
        model(None)


def test_members_of_outputs_belong_to_the_caller(build):
    graph = """(seq(float[n,3]) s, float[2,3] x) => (held, listed, r) {
        r = Relu(x)  held = SequenceInsert(s, r)  listed = SequenceConstruct(x, r, r, w)
    }"""
    model = build(parse(graph, w=normal(2, 3, seed=5)))
    inputs = [torch.from_numpy(each).to(model.model.device) for each in rows(4, 2)]
    held, listed, r = model(inputs[:1], inputs[1])
    tensors = [*inputs, *held, *listed, r]
    assert len({each.data_ptr() for each in tensors}) == len(tensors) == 9
    listed[-1].zero_()
    model.check(rows(4), normal(2, 3))


def test_sequences_are_described_and_checked(build):
    model = build("(seq(float[n,3]) s, optional(int64[2]) o) => (y, z) { y = Identity(s)  z = Identity(o) }")
    for ports in (model.model.get_inputs(), model.model.get_outputs()):
        assert [port.type for port in ports] == ["seq(tensor(float))", "optional(tensor(int64))"]
    assert isinstance(model([torch.ones(1, 3)])[0][0], torch.Tensor)
    with pytest.raises(TypeError, match="'s' must be a list"):
        model(normal(2, 3))
    with pytest.raises(TypeError, match="'s' must be float32"):
        model([normal(2, 3, dtype=np.float64)])
    with pytest.raises(ValueError, match=r"'s' must have shape \[n, 3\]"):
        model([normal(2, 3), normal(2, 4)])


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Relu(s)", "cannot be a sequence of float32"),
        ("y = SequenceAt(s, p)", "rank of its output"),
        ("y = SequenceInsert(s, p)", "cannot hold int64"),
    ],
)
def test_misused_sequences_are_refused(build, nodes, cause):
    with pytest.raises(CompileError, match=cause):
        build(f"(seq(float[]) s, int64 p) => (y) {{ {nodes} }}")
