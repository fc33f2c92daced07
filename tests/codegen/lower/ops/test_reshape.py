"""A 0 in Reshape's shape copies an extent, and a -1 is inferred, wherever the shape comes from."""

from itertools import product

import numpy as np
import pytest

from onnx2triton import CompileError
from support import normal, onnxruntime_run, parse

ENTRIES = """
    rows = Shape<end=1>(x)  cols = Shape<start=1>(x)  other = Shape(z)  all = Mul(rows, cols)  fewer = Add(other, rest)
"""


def reshaping(declared, target, nodes="y = Reshape(x, target)", **weights):
    body = f"{ENTRIES}  target = Concat<axis=0>({target})  {nodes}"
    return parse(f"(float[{declared}] x, float[k] z) => (y) {{ {body} }}", rest=[-1], zero=[0], **weights)


def agrees(model, feed):
    """Whether onnxruntime takes the feed. If it does, the model gives the same."""
    try:
        onnxruntime_run(model.source, feed)
    except Exception:  # Its errors have no common base.
        return False
    model.check(*feed.values())
    return True


@pytest.mark.parametrize("declared", ["3,0", "3,b", "a,b"])
@pytest.mark.parametrize(
    "target", ["zero, rest", "cols, rest", "all, rest", "other, rest", "cols, cols", "other, fewer"]
)
def test_a_computed_0_copies(build, declared, target):
    assert build(reshaping(declared, target))(normal(3, 0), normal(0)).shape == (3, 0)


@pytest.mark.parametrize("target", ["cols, rest", "rest, other", "other, cols", "fewer, other", "rows, other, rest"])
def test_computed_shapes_agree_with_onnxruntime(build, target):
    model = build(reshaping("a,b", target))
    feeds = [{"x": normal(a, b), "z": normal(k)} for a, b, k in product((0, 1, 3), repeat=3)]
    assert sum(agrees(model, feed) for feed in feeds) > 3


@pytest.mark.parametrize("allowzero", [0, 1])
def test_a_fed_shape_agrees_with_onnxruntime_or_is_an_error(build, allowzero):
    model = build(f"(float[a,b] x, int64[2] target) => (y) {{ y = Reshape<allowzero={allowzero}>(x, target) }}")
    for shape, target in product([(3, 0), (0, 3), (1, 1), (3, 1)], product((-1, 0, 1, 3), repeat=2)):
        feed, is_forbidden = {"x": normal(*shape), "target": np.array(target)}, allowzero and {*target} == {0, -1}
        if is_forbidden or not agrees(model, feed):
            with pytest.raises(ValueError, match="Reshape"):
                model(**feed)


def test_allowzero_keeps_a_0(build):
    node = "y = Reshape<allowzero=1>(x, target)"
    assert build(reshaping("a,b", "cols, rows", node))(normal(3, 0), normal(0)).shape == (0, 3)
    with pytest.raises(CompileError, match="beside the -1"):
        build(reshaping("3,0", "zero, rest", node))


def test_an_extent_that_might_have_been_copied_still_broadcasts(build):
    model = build(reshaping("a,b", "cols, rest", "t = Reshape(x, target)  y = Add(t, w)", w=normal(4, 5)))
    for shape in [(5, 1), (1, 4), (5, 4)]:
        model.check(normal(*shape), normal(0))


def test_after_a_product_a_0_that_would_copy_is_an_error(build):
    model = build(reshaping("a,b", "other, rest", "p = MatMul(w, x)  y = Reshape(p, target)", w=normal(4, 3)))
    model.check(normal(3, 6), normal(2))
    with pytest.raises(ValueError, match="no 0 in its shape where that would copy"):
        model(normal(3, 0), normal(0))
