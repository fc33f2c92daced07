"""A norm between small products is folded into them."""

import re

import numpy as np
import pytest

from support import normal, parse
from support.devices import CHIPS, compile_for

HALF = np.float16
LAYER_NORM = "n = LayerNormalization(h, gain, shift)"
NORMS = {
    "layer": LAYER_NORM,
    "no shift": "n = LayerNormalization<epsilon=0.5>(h, gain)",
    "rms": "n = SimplifiedLayerNormalization(h, gain)",
    "layer, spelled out": """
        mean = ReduceMean(h, last)  d = Sub(h, mean)  square = Pow(d, two)  variance = ReduceMean(square, last)
        padded = Add(variance, tiny)  root = Sqrt(padded)  unit = Div(d, root)  scaled = Mul(gain, unit)
        n = Add(shift, scaled)""",
    "rms, rounded before its gain": """
        wide = Cast<to=1>(h)  square = Mul(wide, wide)  power = ReduceMean(square, last)  small = Cast<to=1>(tiny)
        padded = Add(power, small)  root = Sqrt(padded)  factor = Reciprocal(root)  unit = Mul(wide, factor)
        rounded = Cast<to=10>(unit)  n = Mul(gain, rounded)""",
}


def block(norm=LAYER_NORM, after="y = MatMul(n, w)", *, rows=70, width=80, outputs="y, h", dtype=HALF, **given):
    kind = "float16" if dtype is HALF else "float"
    nodes = f"p = MatMul(x, v)  b = Add(p, bias)  h = Add(b, x)  {norm}  {after}"
    shapes = {"v": (width, width), "w": (width, 104), "u": (width, 104), "bias": (width,), "shift": (width,)}
    weights = {name: normal(*shape, seed=seed) / 8 for seed, (name, shape) in enumerate(shapes.items())}
    weights |= {"gain": 1 + normal(width, seed=9) / 2, "two": np.array(2), "tiny": np.array(1e-3)} | given
    words = {*nodes.translate(str.maketrans("(),", "   ")).split()}
    arrays = {name: array.astype(dtype) for name, array in weights.items()} | {"last": np.array([-1])}
    used = {name: array for name, array in arrays.items() if name in words}
    return parse(f"({kind}[1,{rows},{width}] x) => ({outputs}) {{ {nodes} }}", **used)


def is_folded(model):
    return "a_moments=" in model.text("model.py") and "reduce_rows" not in model.launchers


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_however_it_is_spelled(build_tiled, norm):
    model = build_tiled(block(norm))
    model.check(normal(1, 70, 80, dtype=HALF), tolerance=4e-3)
    assert is_folded(model)


@pytest.mark.parametrize(("rows", "width"), [(3, 1008), (300, 1024), (130, 16), (200, 48)])
def test_at_any_size(build_for_gpu, rows, width):
    model = build_for_gpu(block(rows=rows, width=width))
    model.check(normal(1, rows, width, dtype=HALF), tolerance=4e-3)
    assert is_folded(model)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 4e-3), ("bf16", 3e-2)])
def test_only_in_16_bits(build_tiled, precision, tolerance):
    after = "q = MatMul(n, v)  r = Relu(q)  s = MatMul(r, v)  y = Add(s, h)"
    model = build_tiled(block(after=after, outputs="y", dtype=np.float32), precision=precision)
    model.check(normal(1, 70, 80), tolerance=tolerance)
    assert is_folded(model) == (precision != "fp32")


@pytest.mark.parametrize(
    "after",
    [
        "q = MatMul(n, w)  g = MatMul(n, u)  s = Sigmoid(g)  y = Mul(q, s)",
        "q = MatMul(n, w)  g = MatMul(n, u)  s = Relu(q)  t = Tanh(g)  y = Concat<axis=0>(s, t)",
        "q = MatMul(n, v)  g = Add(q, h)  m = LayerNormalization(g, gain)  r = MatMul(m, v)  y = Add(r, g)",
    ],
    ids=["a gated unit", "two products", "a product between two norms"],
)
def test_into_whatever_products_follow(build_tiled, after):
    model = build_tiled(block(after=after))
    model.check(normal(1, 70, 80, dtype=HALF), tolerance=4e-3)
    assert is_folded(model)


@pytest.mark.parametrize(
    "source",
    [
        block(outputs="y, h, n"),
        block(after="q = MatMul(n, v)  y = Add(q, n)"),
        block(after="r = Relu(n)  y = MatMul(r, w)"),
        block(after="t = Transpose<perm=[0,2,1]>(x)  y = MatMul(n, t)"),
        block(NORMS["layer, spelled out"].replace("Div(d, root)", "Div(h, root)")),
        block(NORMS["layer, spelled out"].replace("Div(d, root)", "Div(d, padded)")),
        block(NORMS["layer, spelled out"].replace("ReduceMean(square", "ReduceSum(square")),
        block(NORMS["layer, spelled out"].replace("Mul(gain, unit)", "Mul(unit, unit)")),
        block(rows="rows"),
        block(gain=np.full(80, 1e-4), w=normal(80, 104) / 1000),
    ],
    ids=[
        "an output",
        "a residual",
        "a Relu",
        "no weight",
        "uncentred",
        "no root",
        "no mean",
        "squared",
        "dynamic",
        "tiny",
    ],
)
def test_what_is_not_folded(build, source):
    model = build(source)
    model.check(normal(1, 70, 80, dtype=HALF), tolerance=4e-3)
    assert "reduce_rows" in model.launchers


@pytest.mark.parametrize("rows", [1000 + normal(1, 70, 80), np.zeros((1, 70, 80)), np.full((1, 70, 80), 1.2)])
def test_rows_that_are_far_from_centred_or_constant(build_tiled, rows):
    model = build_tiled(block(v=np.zeros((80, 80)), bias=np.zeros(80)))
    model.check(rows.astype(HALF), tolerance=4e-3)
    assert is_folded(model)


def test_a_row_that_is_not_finite_spoils_no_other(build_tiled):
    x = normal(1, 70, 80, dtype=HALF)
    x[0, 3, 5], x[0, 69, 0] = np.inf, np.nan
    build_tiled(block()).check(x, tolerance=4e-3)


@pytest.mark.parametrize("op", ["Mul", "Add"])
def test_a_gain_or_a_shift_that_rests_on_a_dim_is_not_folded(build, op):
    graph = f"""(float16[80,32] x, float[t] z) => (y, h) {{
        p = MatMul(x, v)  h = Add(p, x)  m = LayerNormalization(h, gain)
        size = Shape(z)  count = Cast<to=10>(size)  n = {op}(m, count)  y = MatMul(n, v)
    }}"""
    model = build(parse(graph, v=normal(32, 32, dtype=HALF), gain=normal(32, dtype=HALF, seed=1)))
    model.check(normal(80, 32, dtype=HALF, seed=2), normal(3), tolerance=4e-3)


def test_repeated_layers_pass_their_moments_on(build):
    nodes = " ".join(
        f"n{i} = LayerNormalization(h{i}, g{i})  p{i} = MatMul(n{i}, u{i})  r{i} = Relu(p{i})"
        f"  q{i} = MatMul(r{i}, v{i})  h{i + 1} = Add(q{i}, h{i})"
        for i in range(6)
    )
    shapes = {f"{name}{i}": (64,) if name == "g" else (64, 64) for i in range(6) for name in "guv"}
    weights = {name: normal(*shape, dtype=HALF, seed=seed) / 8 for seed, (name, shape) in enumerate(shapes.items())}
    model = build(parse(f"(float16[70,64] x) => (h6) {{ h0 = MatMul(x, v0)  {nodes} }}", **weights))
    model.check(normal(70, 64, dtype=HALF), tolerance=4e-3)
    assert is_folded(model) and "for layer in range" in model.text("model.py")
    assert "a_moments=residual" not in model.text("model.py")


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_it_compiles_for_each_chip_and_leaves_the_sums_where_they_are(build, chip, norm):
    model = build(block(NORMS[norm], rows=197, width=768, w=normal(768, 3072) / 32))
    _, product = compile_for(CHIPS[chip], model.package, normal(1, 197, 768, dtype=HALF))
    assert not re.search(
        r"convert_layout .*tensor<\d\d+x\d\d+xf32, #(blocked|linear)\d*> -> .*#mma", product.asm["ttgir"]
    )
