"""Which loads a library kernel takes over from its hooks."""

import numpy as np
import pytest

from support import normal, parse

HALF = np.float16


def convolution(channels, between="b = Identity(a)"):
    graph = f"(float16[n,8,h,6] x) => (y) {{ a = Conv(x, v)  {between}  y = Conv<pads=[1,1,1,1]>(b, w) }}"
    taken = channels - 4 * ("Slice" in between)
    bounds = {"four": np.array([4]), "end": np.array([99]), "one": np.array([1])} if "Slice" in between else {}
    return parse(graph, v=normal(channels, 8, 1, 1, dtype=HALF), w=normal(8, taken, 3, 3, dtype=HALF), **bounds)


@pytest.mark.parametrize(
    ("source", "is_deferrable"),
    [
        (convolution(24), True),
        (convolution(20), False),
        (convolution(28, "b = Slice(a, four, end, one)"), False),
    ],
    ids=["whole vectors", "vectors that straddle taps", "vectors that are not aligned"],
)
def test_only_a_hook_that_copies_aligned_vectors_is_deferrable(build_tiled, source, is_deferrable):
    model = build_tiled(source)
    model.check(normal(2, 8, 5, 6, dtype=HALF), tolerance=4e-3)
    assert ("load_vectors" in model.text("fused.py")) == is_deferrable


@pytest.mark.parametrize(
    ("nodes", "has_residual"),
    [
        ("y = Add(p, x)", True),
        ("q = Mul(p, x)  y = Sub(q, x)", True),
        ("t = Transpose(x)  y = Add(p, t)", False),
        ("t = Transpose(x)  q = Add(p, t)  y = Mul(q, x)", False),
        ("y = Add(p, w)", False),
    ],
)
def test_a_residual_lies_as_the_product_does(build_tiled, nodes, has_residual):
    graph = f"(float16[40,40] x) => (y) {{ p = MatMul(x, w)  {nodes} }}"
    model = build_tiled(parse(graph, w=normal(40, 40, dtype=HALF, seed=1)))
    model.check(normal(40, 40, dtype=HALF), tolerance=4e-3)
    assert ("residual=" in model.text("model.py")) == has_residual


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_residual_with_any_number_of_rows(build_for_gpu, batch):
    graph = f"(float16[{'3,' * len(batch)}n,200] x) => (y) {{ p = MatMul(x, w)  y = Add(p, x) }}"
    model = build_for_gpu(parse(graph, w=normal(*batch, 200, 200, dtype=HALF, seed=1) / 8))
    for rows in (0, 1, 77):
        model.check(normal(*batch, rows, 200, dtype=HALF), tolerance=4e-3)
