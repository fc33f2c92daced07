"""Every way that a launcher can run gives the same answer, whichever its rule or a tuning file picks."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from support import RunsOn, assert_close, normal, onnxruntime_run, parse
from support.devices import tiles_in_turn


def check_each(model, kind, feed, tolerance):
    """Run with the first tile of each `kind` that any launch is offered, and return those kinds."""
    (expected,), kinds = onnxruntime_run(model.source, feed), set()
    for each in tiles_in_turn(model.model, feed, kind):
        kinds.add(each)
        for _ in range(2):  # A split must leave its counters as it found them.
            assert_close(model(**feed), expected, tolerance)
    return kinds


def way(tile):
    return " ".join(re.findall(r"split_k(?!=1\b)|\w+(?==True)", tile))


def layers(*widths):
    graph = f"""(float[n,{widths[0]}] x) => (y) {{
        a = Relu(x)  b = MatMul(a, u)  c = Add(b, bias)  d = Tanh(c)  y = MatMul(d, v)
    }}"""
    u, v = (normal(*shape) / shape[0] ** 0.5 for shape in (widths[:2], widths[1:]))
    return parse(graph, u=u, v=v, bias=normal(widths[1]))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 2e-3)])
def test_a_long_sum_of_few_tiles_is_split(build_for_gpu, precision, tolerance):
    model = build_for_gpu(layers(5000, 24, 8), precision=precision)
    assert "split_k" in check_each(model, way, {"x": normal(19, 5000)}, tolerance)


def test_a_large_product_moves_through_tma(build_for_gpu):
    model = build_for_gpu(layers(520, 392, 8), precision="fp16")
    device = RunsOn.device_of(model.model)
    device.target = replace(device.target, num_sms=2)  # To these, a small product is large.
    assert {"tma", "tma persistent"} <= check_each(model, way, {"x": normal(300, 520)}, 2e-3)


@pytest.mark.parametrize(("codes", "tolerance"), [(np.int8, 1e-6), (ml_dtypes.float8_e4m3fn, 1e-3)])
@pytest.mark.parametrize("width", [384, 400])
def test_a_large_product_of_codes_moves_through_tma(build_for_gpu, codes, tolerance, width):
    """Each weight is -1, 0 or 1, so the first sums are exact, and so are the codes between the layers."""
    graph = """(float[n,528] x) => (y) {
        p = QuantizeLinear(x, one, zero)  a = DequantizeLinear(p, one, zero)  b = DequantizeLinear(u, one, zero)
        c = MatMul(a, b)  q = QuantizeLinear(c, step, zero)  d = DequantizeLinear(q, step, zero)
        e = DequantizeLinear(v, one, zero)  y = MatMul(d, e)
    }"""
    u, v = (normal(*shape).round().clip(-1, 1).astype(codes) for shape in [(528, width), (width, 24)])
    source = parse(graph, u=u, v=v, one=np.float32(1), step=np.float32(0.7), zero=np.array(0, codes))
    model = build_for_gpu(source, precision="fp16")
    device = RunsOn.device_of(model.model)
    device.target = replace(device.target, num_sms=2)
    assert {"", "tma", "tma persistent"} <= check_each(model, way, {"x": normal(300, 528).round()}, tolerance)


@pytest.mark.parametrize("width", [192, 150])
def test_a_tile_with_an_extra_block_of_columns(build_for_gpu, width):
    model = build_for_gpu(layers(264, 2 * width, 8), precision="fp16")
    device = RunsOn.device_of(model.model)
    device.target = replace(device.target, num_sms=2)
    ways = check_each(model, lambda tile: re.search(r"n=1(92|60)", tile) and way(tile), {"x": normal(200, 264)}, 2e-3)
    assert {"", "tma"} <= ways


@pytest.mark.parametrize(("rows", "width"), [(1000, 2051), (1024, 2302)])
def test_rows_that_are_not_aligned_take_the_unaligned_kernel(build_for_gpu, rows, width):
    graph = f"(float16[{rows},64] x) => (y) {{ a = Relu(x)  b = MatMul(a, w)  y = Add(b, bias) }}"
    model = build_for_gpu(parse(graph, w=normal(64, width, dtype=np.float16), bias=normal(width, dtype=np.float16)))
    with RunsOn.device_of(model.model).watched() as executables:
        model.check(normal(rows, 64, dtype=np.float16), tolerance=2e-3)
    assert executables[0].launches[-1].kernel.__name__ == "unaligned_matmul_kernel"


def test_a_pictures_short_sum_is_unrolled(build_for_gpu):
    graph = "(float[n,3,h,w] x) => (y) { y = Conv<pads=[3,3,3,3], strides=[2,2]>(x, filters) }"
    model = build_for_gpu(parse(graph, filters=normal(24, 3, 7, 7)))
    assert "unrolled" in check_each(model, way, {"x": normal(2, 3, 21, 18)}, 1e-5)


@pytest.mark.parametrize("keys", [5, 100])
def test_a_lone_query_needs_no_tensor_cores(build_for_gpu, keys):
    graph = """(float[3,1,24] q, float[3,24,n] k, float[3,n,40] v) => (y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)
    }"""
    feed = {"q": normal(3, 1, 24), "k": normal(3, 24, keys), "v": normal(3, keys, 40)}
    assert check_each(build_for_gpu(graph), lambda tile: "queries=1," in tile, feed, 1e-5) == {True, False}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 2e-2)])
def test_one_row_needs_no_tensor_cores(build_for_gpu, precision, tolerance):
    model = build_for_gpu(layers(300, 50, 7), precision=precision)
    assert "Tile(cols" in check_each(model, lambda tile: tile[:9], {"x": normal(1, 300)}, tolerance)


@pytest.mark.parametrize(("node", "name"), [("Erf", "quick_erf"), ("Tanh", "quick_tanh")])
def test_a_16_bit_product_takes_quick_functions(build, node, name):
    graph = f"(float[n,2] x) => (y) {{ product = MatMul(x, w)  y = {node}(product) }}"
    model = build(parse(graph, w=np.float32([[1], [0]])), precision="fp16")
    values = np.concatenate([np.linspace(-8, 8, 4001), [6e4, -6e4, np.inf, -np.inf, np.nan]]).astype(np.float16)
    model.check(np.stack([values, np.zeros_like(values)], 1).astype(np.float32), tolerance=1e-6)
    assert name in model.text("fused.py")


GATE = "s = Div(p, root)  e = Erf(s)  g = Add(e, one)"
GELUS = [
    "y = Gelu(p)",
    f"{GATE}  a = Mul(p, g)  y = Mul(a, half)",
    f"{GATE}  a = Mul(half, p)  y = Mul(a, g)",
    f"{GATE}  a = Mul(g, half)  y = Mul(p, a)",
]


@pytest.mark.parametrize("nodes", [*GELUS, f"{GATE}  a = Mul(p, g)  y = Mul(a, root)", f"{GATE}  y = Mul(s, g)"])
def test_gelu_is_one_quick_function_however_it_is_spelled(build, nodes):
    numbers = {"root": np.float32(1.414), "one": np.float32(1), "half": np.float32(0.5)}
    graph = f"(float[n,2] x) => (y) {{ p = MatMul(x, w)  {nodes} }}"
    model = build(parse(graph, w=np.float32([[1], [0]]), **numbers), precision="fp16")
    values = np.concatenate([np.linspace(-8, 8, 4001), [-6e4, np.inf, -np.inf, np.nan]]).astype(np.float16)
    model.check(np.stack([values, np.zeros_like(values)], 1).astype(np.float32), tolerance=1e-6)
    assert ("quick_gelu" in model.text("fused.py")) == (nodes in GELUS)
