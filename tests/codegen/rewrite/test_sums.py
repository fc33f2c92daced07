"""A sum of products by weights becomes one product."""

import numpy as np
import pytest

from support import H100, normal, parse
from support.devices import compile_for

HALF = np.float16


def residual_block(stride, kernel, dtype):
    """Its shortcut is a projection."""
    pad, kind = kernel // 2, "float16" if dtype is HALF else "float"
    graph = f"""({kind}[n,8,h,10] x) => (y) {{
        c = Conv(x, u)  r = Relu(c)
        d = Conv<strides=[{stride},{stride}], pads=[1,1,1,1]>(r, v)  e = Relu(d)
        main = Conv<pads=[{pad},{pad},{pad},{pad}]>(e, w, bias)
        shortcut = Conv<strides=[{stride},{stride}]>(r, p, other_bias)
        s = Add(main, shortcut)  y = Relu(s)
    }}"""
    shapes = {"u": (32, 8, 1, 1), "v": (64, 32, 3, 3), "w": (24, 64, kernel, kernel), "p": (24, 32, 1, 1)}
    shapes |= {"bias": (24,), "other_bias": (24,)}
    weights = {name: normal(*shape, dtype=dtype, seed=seed) / 8 for seed, (name, shape) in enumerate(shapes.items())}
    return parse(graph, **weights)


@pytest.mark.parametrize(("stride", "kernel"), [(1, 1), (2, 1), (2, 3)])
def test_a_shortcut_joins_the_convolution_beside_it(build_tiled, stride, kernel):
    model = build_tiled(residual_block(stride, kernel, HALF))
    for batch, height in (2, 7), (0, 3), (1, 1):
        model.check(normal(batch, 8, height, 10, dtype=HALF), tolerance=4e-3)
    assert model.launchers.count("matmul") == 3
    assert "load_vectors(tl.where(" in model.text("fused.py")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 4e-3), ("bf16", 3e-2)])
def test_in_each_precision(build_tiled, precision, tolerance):
    model = build_tiled(residual_block(2, 3, np.float32), precision=precision)
    model.check(normal(2, 8, 7, 10), tolerance=tolerance)
    assert model.launchers.count("matmul") == 3


def products(nodes, outputs="y", rows="32"):
    graph = f"""(float[{rows},32] x) => ({outputs}) {{
        a = Tanh(x)  b = Sigmoid(x)  c = Relu(x)  p = MatMul(a, u)  q = MatMul(b, v)  {nodes}
    }}"""
    return parse(graph, **{name: normal(32, 32, seed=seed) for seed, name in enumerate("uvw") if name in f"uv{nodes}"})


@pytest.mark.parametrize(
    ("source", "count"),
    [
        (products("y = Add(p, q)"), 1),
        (products("s = Add(p, x)  r = MatMul(c, w)  t = Add(r, q)  y = Add(s, t)"), 1),
        (products("y = Sum(p, q, x)"), 1),
        (products("s = Add(p, q)  y = Add(s, s)"), 1),
        (products("s = Add(p, p)  y = Add(s, q)"), 2),
        (products("t = Transpose(q)  y = Add(p, t)"), 2),
        (products("y = Add(p, q)", outputs="y, q"), 2),
        (products("s = Add(p, q)  y = Mul(s, q)"), 2),
        (products("r = MatMul(x, w)  s = Add(p, r)  y = Add(s, q)"), 2),
    ],
    ids=["two", "three", "Sum", "doubled", "one twice", "transposed", "an output", "another reader", "of an input"],
)
def test_which_products_join(build, source, count):
    model = build(source)
    model.check(normal(32, 32, seed=7))
    assert model.launchers.count("matmul") == count


def test_long_sums_stay_apart_as_choosing_would_cost_more_than_it_saves(build):
    graph = (
        "(float[4096,4096] x) => (y) { a = Tanh(x)  b = Relu(x)  p = MatMul(a, u)  q = MatMul(b, v)  y = Add(p, q) }"
    )
    model = build(parse(graph, u=normal(4096, 512), v=normal(4096, 512, seed=1)))
    assert model.launchers.count("matmul") == 2


@pytest.mark.parametrize(("factor", "first", "second"), [(1e-8, 1e4, 1e-4), (1e3, 1e-7, 1e-3)])
def test_an_operand_that_is_too_small_for_float16_stays_apart(build, factor, first, second):
    graph = """(float[32,32] x) => (y) {
        t = Tanh(x)  a = Mul(t, factor)  b = Sigmoid(x)  p = MatMul(a, u)  q = MatMul(b, v)  y = Add(p, q)
    }"""
    source = parse(graph, factor=np.float32(factor), u=normal(32, 32) * first, v=normal(32, 32, seed=1) * second)
    build(source, precision="fp16").check(normal(32, 32, seed=2), tolerance=4e-3)


def test_the_specialized_kernel_gathers_both_operands(build):
    graph = """(float16[n,64] x) => (y) {
        a = Tanh(x)  b = Relu(x)  p = MatMul(a, u)  q = MatMul(b, v)  s = Add(p, q)  y = MatMul(s, w)
    }"""
    shapes = {"u": (64, 256), "v": (64, 256), "w": (256, 8)}
    model = build(
        parse(graph, **{name: normal(*shape, dtype=HALF, seed=ord(name)) / 8 for name, shape in shapes.items()})
    )
    x = normal(50_000, 64, dtype=HALF)
    assert compile_for(H100, model.package, x)[-2].name == "specialized_matmul_kernel"
    model.check(x, tolerance=4e-3)
