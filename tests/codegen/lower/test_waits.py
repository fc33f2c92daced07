"""Several sizes from data, which the host reads back together."""

import json

import numpy as np
import pytest

from support import normal, parse

WEIGHTS = {"zero": np.float32(0), "half": np.float32(0.5), "first": [0], "second": [1], "three": [3], "origin": 0}


def waits(model):
    return len(json.loads(model.text("report.json"))["read_backs"])


def filtered(middle, x="float[n,4]", **weights):
    """`middle` makes the rows `made` of the rows `kept`, and a second filter follows."""
    graph = f"""({x} x) => (y) {{
        lead = Gather<axis=1>(x, origin)  wanted = Greater(lead, zero)  kept = Compress<axis=0>(x, wanted)
        {middle}
        top = ReduceMax<keepdims=0>(made, second)  high = Greater(top, half)  y = Compress<axis=0>(made, high)
    }}"""
    return parse(graph, **WEIGHTS | weights)


def with_kept(count, rows=40):
    x = normal(rows, 4, seed=count)
    x[:, 0] = np.abs(x[:, 0]) * np.where(np.random.default_rng(count).permutation(rows) < count, 1, -1)
    return x


MIDDLES = {
    "elementwise": "made = Exp(kept)",
    "a softmax down the rows": "shares = Softmax<axis=0>(kept)  made = Add(shares, half)",
    "a mean of the rows": "mean = ReduceMean(kept, first)  made = Sub(kept, mean)",
    "a running sum from the end": "made = CumSum<reverse=1, exclusive=1>(kept, origin)",
    "a concatenation": "less = Neg(kept)  made = Concat<axis=0>(kept, x, less)",
    "a reshape across the rows": "size = Shape(kept)  t = Transpose(kept)  made = Reshape<allowzero=1>(t, size)",
    "the best three": "size = Shape<end=1>(kept)  k = Min(size, three)  made, at = TopK<axis=0>(kept, k)",
    "the worst, sorted": "k = Shape<end=1>(kept)  made, at = TopK<axis=0, largest=0>(kept, k)",
    "a scatter back": "at = NonZero(wanted)  rows = Transpose(at)  more = Exp(kept)  made = ScatterND(x, rows, more)",
    "the count as a number": "count = Size(kept)  real = Cast<to=1>(count)  made = Mul(x, real)",
    "a branch on the count": """size = Size(kept)  none = Equal(size, origin)
        made = If(none) <then_branch = a () => (t) { t = Abs(x) }, else_branch = b () => (e) { e = Tanh(kept) }>""",
}


@pytest.mark.parametrize("name", MIDDLES)
def test_two_filters_wait_once(build_tiled, name):
    model = build_tiled(filtered(MIDDLES[name]))
    assert waits(model) == 1
    for count in (17, 0, 40, 1):
        model.check(with_kept(count))
    model.check(with_kept(1500, rows=2100), tolerance=1e-4)


def test_no_rows_at_all(build):
    build(filtered(MIDDLES["elementwise"])).check(normal(0, 4))


def test_a_product_is_padded_only_to_a_static_bound(build):
    product = "made = MatMul(kept, w)"
    fixed, dynamic = (build(filtered(product, x, w=normal(4, 9))) for x in ("float[40,4]", "float[n,4]"))
    assert (waits(fixed), waits(dynamic)) == (1, 2)
    for count in (17, 0):
        fixed.check(with_kept(count))


def test_a_bound_that_would_waste_memory_keeps_its_wait(build):
    pairs = "a = ReduceSum(kept, second)  b = Transpose(a)  made = Mul(a, b)"
    assert [waits(build(filtered(pairs, x))) for x in ("float[40,4]", "float[n,4]", "float[9000,4]")] == [1, 2, 2]


def test_a_check_is_still_made_and_nothing_strays_before_it(build):
    model = build(filtered("made, at = TopK<axis=0>(kept, three)"))
    assert waits(model) == 1
    model.check(with_kept(3))
    with pytest.raises(ValueError, match=r"TopK.*K to be at most.*is 2"):
        model(with_kept(2))


def test_an_index_is_checked_against_the_true_size(build):
    model = build(filtered("made = Gather(kept, rows)", rows=[-1, 4]))
    assert waits(model) == 1
    model.check(with_kept(5))
    with pytest.raises(IndexError, match=r"Gather.*index 4 is out of range"):
        model(with_kept(4))


def test_suppression_after_a_threshold_waits_once(build):
    graph = """(float[n,4] corners, float[n] scores) => (y) {
        wanted = Greater(scores, zero)  boxes = Compress<axis=0>(corners, wanted)  own = Compress(scores, wanted)
        all = Unsqueeze(boxes, first)  each = Unsqueeze(own, both)  found = NonMaxSuppression(all, each, most, overlap)
        at = Gather<axis=1>(found, two)  y = Gather(boxes, at)
    }"""
    model = build(parse(graph, **WEIGHTS, both=[0, 1], most=[2**62], overlap=np.float32([0.1]), two=2))
    assert waits(model) == 1
    for shift in (0, 9, -9):
        model.check(normal(300, 4), normal(300) + shift)


def branched(condition, then, **weights):
    """The arms of an If on the count of a filter, which are both computed. A second filter follows."""
    graph = f"""(float[n] x, float[m] w) => (y) {{
        wanted = Greater(x, zero)  kept = Compress(x, wanted)  count = Shape(kept)  length = Shape(w)  {condition}
        made = If(go) <then_branch = a () => (t) {{ {then} }}, else_branch = b () => (e) {{ e = Abs(kept) }}>
        high = Greater(made, zero)  y = Compress(made, high)
    }}"""
    return parse(graph, **WEIGHTS | weights)


def test_an_arm_that_is_not_taken_reads_nothing_outside_a_tensor(build):
    condition = "some = Greater(count, first)  long = Greater(length, far)  go = And(some, long)"
    model = build(branched(condition, "head = Slice(w, first, far)  t = Softmax(head)", far=[500]))
    for length in (2, 600):
        model.check(normal(7), normal(length))


def test_an_arm_that_is_not_taken_may_have_a_negative_size(build):
    model = build(branched("go = Greater(count, length)", "k = Sub(count, length)  t, at = TopK(kept, k)"))
    for n, m in [(300, 301), (300, 400), (8, 9), (40, 3)]:
        model.check(normal(n), normal(m))


def test_a_count_that_stays_on_the_device_is_multiplied_in_64_bits(build):
    graph = """(float[n,4] x) => (y, others) {
        above = Greater(x, zero)  found = NonZero(above)  at = Transpose(found)  kept = GatherND(x, at)
        count = Size(kept)  large = Mul(count, factor)  apart = Sub(large, steps)  y = Mod(apart, thousand)
        below = Less(x, zero)  others = NonZero(below)
    }"""
    numbers = {"factor": np.int64(2**31 - 1), "thousand": np.int64(1000), "steps": [0, 1, 2]}
    build(parse(graph, zero=np.float32(0), **numbers)).check(normal(50, 4))
