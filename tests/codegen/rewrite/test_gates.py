"""A gated linear unit is one product with an epilogue, however it is spelled."""

import re

import numpy as np
import pytest

from support import normal, parse
from support.devices import CHIPS, compile_for, tiles_in_turn

PRODUCTS = {
    "two products": "a = MatMul(x, u)  b = MatMul(x, v)",
    "with biases": "p = MatMul(x, u)  q = MatMul(x, v)  a = Add(p, c)  b = Add(c, q)",
    "split": "p = MatMul(x, w)  s = Add(p, d)  a, b = Split<axis=-1, num_outputs=2>(s)",
    "split, gate last": "p = MatMul(x, w)  b, a = Split<axis=-1, num_outputs=2>(p)",
    "sliced": "p = MatMul(x, w)  a = Slice(p, zero, half, last)  b = Slice(p, half, end, last)",
}
UNITS = {
    "SwiGLU": "g = Sigmoid(a)  h = Mul(a, g)  y = Mul(h, b)",
    "GeGLU": "g = Gelu(a)  y = Mul(b, g)",
    "reassociated": "g = Sigmoid(a)  h = Mul(a, b)  y = Mul(h, g)",
    "maxout": "y = Max(a, b)",
}


def gated(products, unit, width=24, depth=40, outputs="y"):
    weights = {"u": normal(depth, width), "v": normal(depth, width, seed=1), "w": normal(depth, 2 * width, seed=2)}
    weights = {name: value / np.float32(depth**0.5) for name, value in weights.items()}
    weights |= {"c": normal(width), "d": normal(2 * width), "zero": [0], "half": [width], "end": [9999], "last": [-1]}
    return parse(f"(float[n,t,{depth}] x) => ({outputs}) {{ {products}  {unit} }}", 20, **weights)


@pytest.mark.parametrize("unit", UNITS.values(), ids=UNITS)
@pytest.mark.parametrize("products", PRODUCTS.values(), ids=PRODUCTS)
def test_each_spelling_is_one_launch(build, products, unit):
    model = build(gated(products, unit))
    model.check(normal(2, 7, 40))
    assert model.launchers == ["matmul"] and "pairs=True" in model.text("model.py")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 3e-3)])
@pytest.mark.parametrize(("width", "depth"), [(1, 8), (13, 40), (160, 64), (8, 4096)])
def test_pairs_with_a_gpus_tiles(build_for_gpu, width, depth, precision, tolerance):
    model = build_for_gpu(gated(PRODUCTS["split"], UNITS["SwiGLU"], width, depth), precision=precision)
    for rows in (1, 5, 150):
        model.check(normal(1, rows, depth), tolerance=tolerance)


def test_a_convolutions_channels_are_paired(build):
    graph = """(float[n,8,t] x) => (y) {
        p = Conv<pads=[1,1]>(x, w, d)  a, b = Split<axis=1, num_outputs=2>(p)
        g = Sigmoid(b)  h = Mul(a, g)  y = Conv(h, v)
    }"""
    model = build(parse(graph, 20, w=normal(12, 8, 3), d=normal(12), v=normal(5, 6, 1)))
    model.check(normal(2, 8, 9))
    assert model.launchers == ["matmul", "matmul"] and "pairs=True" in model.text("model.py")


def test_a_norm_after_the_unit_leaves_it_in_the_epilogue(build):
    model = build(gated(PRODUCTS["split"], "g = Gelu(a)  h = Mul(b, g)  y = LayerNormalization(h, c)"))
    model.check(normal(2, 7, 40))
    assert model.launchers == ["matmul", "reduce_rows"] and "pairs=True" in model.text("model.py")


@pytest.mark.parametrize(
    ("unit", "outputs"),
    [
        (UNITS["SwiGLU"], "y, a"),
        (UNITS["SwiGLU"] + "  z = Neg(g)", "y, z"),
        ("r = Slice(b, last, before, last, last)  y = Mul(a, r)", "y"),
    ],
    ids=["an output", "another reader", "other columns"],
)
def test_what_is_no_unit_stays_as_it_is(build, unit, outputs):
    model = build(gated(PRODUCTS["split"] + "  before = Neg(end)", unit, outputs=outputs))
    model.check(normal(2, 7, 40))
    assert "pairs=True" not in model.text("model.py")


@pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)
def test_pairs_compile(build, chip):
    model = build(gated(PRODUCTS["two products"], UNITS["GeGLU"], 256, 128), precision="fp16")
    kernels = [compile_for(chip, model.package, normal(1, rows, 128))[0] for rows in (1, 64)]
    assert [kernel.name for kernel in kernels] == ["matvec_kernel", "matmul_kernel"]


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "width", "depth"), [(4000, 1280, 128), (2100, 648, 192), (20, 64, 4096)])
def test_pairs_with_each_kind_of_tile(build, rows, width, depth):
    """The norms put the operand and the result at fixed addresses, which TMA needs."""
    products = "s = Softmax(x)  p = MatMul(s, w)  q = Add(p, d)  a, b = Split<axis=-1, num_outputs=2>(q)"
    unit = "g = Gelu(a)  h = Mul(b, g)  y = LayerNormalization(h, c)"
    model, x = build(gated(products, unit, width, depth), precision="fp16"), normal(1, rows, depth) * 4

    def kind(tile):
        return *(word in tile for word in ("tma=True", "persistent=True", "split_k=1,")), bool(
            re.search("n=1[69]", tile)
        )

    for _ in tiles_in_turn(model.model, {"x": x}, kind):
        model.check(x, tolerance=3e-3)
