"""Ranks that rest on a dim or on data. One package serves each."""

import itertools

import numpy as np
import pytest

from onnx2triton import CompileError
from onnx2triton.codegen.lower.forks import MAX_OPEN_FORKS
from support import normal, parse


def squeeze_if_one(result, x, axis):
    """As torch exports `x.squeeze(axis)` of a dynamic axis."""
    return f"""
        {result}_axis = Constant<value_ints=[{axis}]>()  {result}_one = Constant<value_int=1>()
        {result}_shape = Shape({x})  {result}_size = Gather({result}_shape, {result}_axis)
        {result}_is = Equal({result}_size, {result}_one)
        {result} = If({result}_is) <then_branch = a () => (t) {{ t = Squeeze({x}, {result}_axis) }},
                                    else_branch = b () => (e) {{ e = Identity({x}) }}>
    """


def test_squeezed_logits_have_the_rank_that_the_batch_gives(build):
    model = build(parse("(float[n,8] x) => (float[n] y) { p = MatMul(x, w)  y = Squeeze(p) }", w=normal(8, 1)))
    assert [model.check(normal(batch, 8))[0].shape for batch in (3, 1, 0)] == [(3,), (), (0,)]
    assert len(model.launches) == 1
    assert model.model.get_outputs()[0].shape == ["n"]


def test_every_dynamic_axis_may_be_dropped(build):
    model = build("(float[a,b,1,c] x) => (y, size) { s = Squeeze(x)  y = Softmax<axis=0>(s)  size = Shape(s) }")
    for a, b, c in itertools.product((1, 2), (1, 3), (1, 4)):
        if a * b * c > 1:
            model.check(normal(a, b, 1, c))
    with pytest.raises(ValueError, match=r"no dynamic axis of size 1.*axis 0 is out of range"):
        model(normal(1, 1, 1, 1))


def test_torchs_squeeze_of_an_axis_keeps_it_if_it_is_not_1(build):
    model = build(f"(float[n,c,l] x) => (y) {{ {squeeze_if_one('s', 'x', 1)}  y = Relu(s) }}")
    assert [model.check(normal(2, channels, 5))[0].ndim for channels in (1, 3)] == [2, 3]


def test_data_may_choose_a_rank(build):
    model = build("""(float[2,3] x) => (y) {
        total = ReduceSum<keepdims=0>(x)  zero = Constant<value_float=0.0>()  c = Greater(total, zero)
        r = If(c) <then_branch = a () => (t) { t = ReduceMax<keepdims=0>(x) }, else_branch = b () => (e) { e = Abs(x) }>
        y = Neg(r)
    }""")
    assert [model.check(normal(2, 3) + shift)[0].ndim for shift in (5, -5)] == [0, 2]
    assert model.text("model.py").count("device.read") == 1


def test_a_found_size_may_be_squeezed(build):
    model = build("(bool[6] x) => (y) { places = NonZero(x)  y = Squeeze(places) }")
    for count in (0, 1, 4):
        model.check(np.arange(6) < count)


def gates(count):
    """Squeeze-and-excitation blocks as people write them, with a `squeeze()` that also drops a batch of 1."""
    block = """
        m{0} = GlobalAveragePool(x{0})  s{0} = Squeeze(m{0})  p{0} = MatMul(s{0}, w)  g{0} = Sigmoid(p{0})
        r{0} = Reshape(g{0}, back)  x{1} = Mul(x{0}, r{0})
    """
    blocks = "".join(block.format(number, number + 1) for number in range(count))
    return parse(f"(float[n,8,3,3] x0) => (x{count}) {{ {blocks} }}", w=normal(8, 8), back=[-1, 8, 1, 1])


def test_the_code_grows_in_step_with_a_chain_of_forks(build):
    short, long = build(gates(4)), build(gates(8))
    assert len(long.launches) <= 2 * len(short.launches) + 1
    assert len(long.text("model.py")) < 2.5 * len(short.text("model.py"))
    for batch in (1, 3):
        long.check(normal(batch, 8, 3, 3))


def test_what_does_not_depend_on_a_fork_is_lowered_once(build):
    graph = "(float[n,1] bias, float[4,8] x) => (y) { s = Squeeze(bias)  a = MatMul(x, w)  y = Add(a, s) }"
    model = build(parse(graph, w=normal(8, 6)))
    assert model.launchers.count("matmul") == 1
    for length in (1, 6):
        model.check(normal(length, 1), normal(4, 8))


def test_forks_that_only_reach_outputs_are_not_open_together(build):
    numbers = range(2 * MAX_OPEN_FORKS)
    inputs, outputs = ", ".join(f"float[n{k},2] x{k}" for k in numbers), ", ".join(f"y{k}" for k in numbers)
    squeezes, rest = (
        "".join(line.format(k) for k in numbers) for line in ("s{0} = Squeeze(x{0}) ", "y{0} = Exp(s{0}) ")
    )
    model = build(f"({inputs}) => ({outputs}) {{ {squeezes} {rest} }}")
    assert len(model.launches) == 2 * len(numbers)
    model.check(*(normal(1 + k % 3, 2) for k in numbers))


def test_past_the_limit_a_call_must_take_the_usual_side(build):
    model = build(f"(float[{','.join(f'n{k}' for k in range(MAX_OPEN_FORKS + 1))}] x) => (y) {{ y = Squeeze(x) }}")
    model.check(normal(1, 2, 1, 2, 3))
    with pytest.raises(ValueError, match=rf"--dim n4=N.*at most {MAX_OPEN_FORKS} ranks"):
        model(normal(2, 2, 2, 2, 1))


def test_a_side_that_cannot_run_costs_no_branch(build):
    model = build(parse(f"(float[n,c,4] x) => (y) {{ {squeeze_if_one('s', 'x', 1)}  y = Gemm(s, w) }}", w=normal(4, 3)))
    model.check(normal(2, 1, 4))
    assert "if " not in model.text("model.py")
    with pytest.raises(ValueError, match=r"then_branch.*Gemm"):
        model(normal(2, 3, 4))


def test_a_fork_in_a_subgraph_may_close_outside_it(build):
    model = build("""(bool c, float[n,3] x) => (y) {
        r = If(c) <then_branch = a () => (t) { t = Squeeze(x) },
                   else_branch = b () => (e) { n = Neg(x)  e = Squeeze(n) }>
        y = Softmax<axis=0>(r)
    }""")
    for flag, batch in itertools.product((True, False), (1, 2)):
        model.check(np.array(flag), normal(batch, 3))


def test_a_later_node_that_needs_a_static_size_still_compiles(build):
    graph = """(float[n,2,3] x) => (y) {
        s = Squeeze(x)  r = ReduceSum<keepdims=0>(s, first)  flat = Reshape(r, all)
        size = Shape(flat)  axes = Sub(size, six)  y = ReduceMax(x, axes)
    }"""
    build(parse(graph, first=[0], all=[-1], six=[6])).check(normal(2, 2, 3))


SUMS = """(float[n,3] x, int64 trips, bool go) => (y, rows) {{
    y, rows = Loop(trips, go, zero) <body = b (int64 i, bool c, float[] sum) => (bool d, float[] next, float[] row) {{
        d = Less(i, last)  row = Gather(x, i)  {}
    }}>
}}"""


@pytest.mark.parametrize(
    ("trips", "go", "rank"), [(1, True, 1), (3, True, 1), (9, True, 1), (0, True, 0), (3, False, 0)]
)
def test_a_sum_may_start_as_a_scalar(build, trips, go, rank):
    model, x = build(parse(SUMS.format("next = Add(sum, row)"), zero=np.float32(0), last=4)), normal(6, 3)
    total, rows = model(x, np.array(trips), np.array(go))
    taken = x[: min(trips, 5) * go]
    np.testing.assert_array_equal(rows, taken, strict=True)
    np.testing.assert_allclose(total, taken.sum(0) if rank else np.float32(0), rtol=1e-5, strict=True)


def test_a_rank_that_keeps_changing_is_refused(build):
    with pytest.raises(CompileError, match="changes its rank after the first iteration"):
        build(parse(SUMS.format("next = Unsqueeze(sum, first)"), zero=np.float32(0), last=4, first=[0]))


def test_an_axis_that_only_the_unsqueezed_rank_has(build):
    graph = """(float[n] x) => (y) {
        size = Shape(x)  is_one = Equal(size, one)
        less = If(is_one) <then_branch = a() => (p) { p = Squeeze(x, first) }, else_branch = b() => (q) { q = Neg(x) }>
        y = Softmax(less)
    }"""
    model = build(parse(graph, one=[1], first=[0]))
    model.check(normal(5))
    with pytest.raises(ValueError, match="axis -1 is out of range for rank 0"):
        model(normal(1))
