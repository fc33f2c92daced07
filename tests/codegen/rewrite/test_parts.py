"""A norm adds up the parts of the long product before it."""

import numpy as np
import pytest

from support import normal, parse

HALF = np.float16


def layer(after, rows=70, depth=1024, width=72, dtype=HALF):
    kind = "float16" if dtype is HALF else "float"
    nodes = f"a = Relu(x)  p = MatMul(a, w)  b = Add(p, bias)  h = Add(b, skip)  {after}"
    outputs = "y, h" if "y = Layer" in after else "y"
    weights = {"w": normal(depth, width) / 32, "bias": normal(width, seed=1), "gain": normal(width, seed=2)}
    weights |= {"v": normal(width, width, seed=3) / 8} if "v)" in after else {}
    graph = f"({kind}[{rows},{depth}] x, {kind}[{rows},{width}] skip) => ({outputs}) {{ {nodes} }}"
    return parse(graph, **{name: array.astype(dtype) for name, array in weights.items()})


def inputs(rows=70, depth=1024, width=72, dtype=HALF):
    return normal(rows, depth, dtype=dtype, seed=4), normal(rows, width, dtype=dtype, seed=5)


@pytest.mark.parametrize(
    "sizes", [{}, {"rows": 2, "depth": 1030, "width": 5}, {"rows": 100, "depth": 1544, "width": 770}], ids=str
)
@pytest.mark.parametrize("after", ["y = LayerNormalization(h, gain)", "n = LayerNormalization(h, gain)  y = Neg(n)"])
def test_it_takes_no_further_launch(build_tiled, after, sizes):
    model = build_tiled(layer(after, **sizes))
    model.check(*inputs(**sizes), tolerance=4e-3)
    assert "parts=" in model.text("model.py")
    assert model.launchers == ["elementwise", "matmul", "reduce_rows"]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 4e-3), ("bf16", 3e-2)])
def test_in_each_precision(build_tiled, precision, tolerance):
    model = build_tiled(layer("y = SimplifiedLayerNormalization(h, gain)", dtype=np.float32), precision=precision)
    model.check(*inputs(dtype=np.float32), tolerance=tolerance)
    assert "parts=" in model.text("model.py")


@pytest.mark.parametrize("dtype", [HALF, np.float32])
def test_the_parts_may_be_far_larger_than_their_sum(build_tiled, dtype):
    kind = "float16" if dtype is HALF else "float"
    graph = f"({kind}[4,1024] x) => (y) {{ p = MatMul(x, w)  y = LayerNormalization(p, g) }}"
    w = np.repeat([512, -512], 512)[:, None] + np.eye(1024, 8) * np.arange(8)
    model = build_tiled(parse(graph, w=w.astype(dtype), g=np.ones(8, dtype)), precision="fp16")
    model.check(np.ones((4, 1024), dtype), tolerance=4e-3)
    assert "parts=" in model.text("model.py")


def test_a_product_in_parts_takes_in_no_norm(build_tiled):
    """Each part would add the norm's shift."""
    after = "n = LayerNormalization(h, gain, bias)  q = MatMul(n, v)  y = LayerNormalization(q, gain)"
    model = build_tiled(layer(after, depth=64, width=1024))
    model.check(*inputs(depth=64, width=1024), tolerance=4e-3)
    assert "parts=" in model.text("model.py")


@pytest.mark.parametrize(
    ("after", "sizes"),
    [
        ("y = Mul(h, gain)", {}),
        ("y = LayerNormalization(h, gain)", {"depth": 256}),
        ("y = LayerNormalization(h, gain)", {"rows": 1}),
        ("y = LayerNormalization(h, gain)", {"rows": "rows"}),
        ("y = LayerNormalization(h, gain)", {"rows": 4096}),
    ],
    ids=["no norm", "a short sum", "one row", "dynamic rows", "tiles enough"],
)
def test_what_stays_whole(build, after, sizes):
    assert "parts=" not in build(layer(after, **sizes)).text("model.py")
