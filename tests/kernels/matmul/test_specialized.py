"""The warp-specialized product compiles for sm_90 anywhere. On that chip, it gives what its plain twin gives."""

import importlib
import math
import re

import ml_dtypes
import numpy as np
import pytest
import torch

from support import RunsOn, assert_close, normal, parse
from support.devices import H100, H100_WITHOUT_GLUON, built_for, launches_for, tiles_in_turn
from support.epilogues import FLOAT_EPILOGUES
from support.models import import_package
from support.sass import barriers_keep_their_memory, machine_code

KERNEL = "specialized_matmul_kernel"


def offering_every_tile(model):
    tiles = importlib.import_module(f"{model.package.__name__}.kernels.matmul.specialized_tiles")
    tiles.WORTH_TRYING = math.inf
    return model


def between_layers(nodes, depth, width):
    """From `a` to `y`, as TMA takes neither a caller's input nor its output."""
    graph = f"(float[n,{depth}] x) => (z) {{ a = Softmax(x)  {nodes}  z = MatMul(y, last) }}"
    w, v = (normal(depth, width, seed=seed) * 4 for seed in (0, 1))
    weights = {"w": w, "v": v, "bias": normal(width), "last": np.eye(width, dtype=np.float32)}
    return parse(graph, 24, **{name: each for name, each in weights.items() if re.search(rf"\b{name}\b", graph)})


def of_codes(codes, depth, width, nodes="s = Identity(r)"):
    """`nodes` lead from the product `r` of `a` to what is quantized again. `h` is a second weight."""
    graph = f"""(float[n,{depth}] x) => (y) {{
        p = QuantizeLinear(x, one, zero)  a = DequantizeLinear(p, one, zero)  b = DequantizeLinear(u, one, zero)
        h = DequantizeLinear(o, one, zero)  r = MatMul(a, b)  {nodes}
        q = QuantizeLinear(s, step, zero)  d = DequantizeLinear(q, step, zero)
        e = DequantizeLinear(v, one, zero)  y = MatMul(d, e)
    }}"""
    shapes = (depth, width), (depth, width), (width, 24)
    u, o, v = (normal(*shape, seed=seed).round().clip(-1, 1).astype(codes) for seed, shape in enumerate(shapes))
    return parse(graph, u=u, o=o, v=v, one=np.float32(1), step=np.float32(0.7), zero=np.array(0, codes))


FLOAT8 = ml_dtypes.float8_e4m3fn
GELU = "p = MatMul(a, w)  b = Add(p, bias)  y = Gelu(b)"
GATED = "p = MatMul(a, w)  q = MatMul(a, v)  s = Swish(p)  y = Mul(s, q)"
CASES = {
    "gelu": (between_layers(GELU, 840, 480), "fp16", 13),
    "one step": (between_layers(GELU, 24, 8), "fp16", 11),
    "a residual": (between_layers("p = MatMul(a, w)  y = Add(p, a)", 160, 160), "fp16", 12),
    "two side inputs": (between_layers("p = MatMul(a, w)  q = Mul(p, x)  y = Add(q, a)", 72, 72), "fp16", 10),
    "gated": (between_layers(GATED, 72, 240), "fp16", 13),
    "bfloat16": (between_layers("y = MatMul(a, w)", 136, 256), "bf16", 11),
    "int8": (of_codes(np.int8, 528, 400), "fp16", 9),
    "int8 and a residual": (of_codes(np.int8, 144, 144, "s = Add(r, a)"), "fp16", 8),
    "float8": (of_codes(FLOAT8, 528, 400), "fp16", 2),
    "float8 and a residual": (of_codes(FLOAT8, 144, 144, "s = Add(r, a)"), "fp16", 2),
    "float8, gated": (of_codes(FLOAT8, 144, 288, "t = Relu(r)  g = MatMul(a, h)  s = Mul(t, g)"), "fp16", 2),
}
"""Each model, with its precision and how many tiles it is offered."""


def specialized_tiles(model, x):
    choices = [each.choice for each in launches_for(H100, model.package, x) if each.choice]
    return [tile for choice in choices for tile in choice.candidates if tile.startswith("Specialized")]


def assert_compiles(model, x, tile):
    launches = [each for each in launches_for(H100, model.package, x, tile=tile) if each.kernel.__name__ == KERNEL]
    (kernel,) = built_for(H100, launches)
    assert barriers_keep_their_memory(kernel)
    code = [each.opcode for each in machine_code(kernel)]
    # If ptxas cannot follow the waits, it puts one after every product. Float8 has one more for each step.
    waits = code.count("WARPGROUP.DEPBAR.LE") - sum("E4M3" in each and "GMMA" in each for each in code) // 4
    assert sum("GMMA" in each for each in code) >= 2 * waits
    return code


def assert_tiles_agree(model, x, tolerance, is_tried=lambda tile: True):
    def kind(tile):
        return tile.startswith("Specialized") and (tile if is_tried(tile) else None)

    kinds = tiles_in_turn(model.model, {"x": x}, kind)
    results = {kind: [model(x) for _ in range(3)] for kind in kinds if kind is not None}
    assert len(results) > 1
    for first, *again in results.values():
        assert_close(first, results[False][0], tolerance)
        assert all(np.array_equal(first, each) for each in again)


@pytest.mark.parametrize("case", CASES)
def test_each_tile_compiles_and_gives_what_the_plain_kernel_gives(build, case):
    """Programs get no tile, one, an even number and an odd number, and the last rows end inside a tile."""
    source, precision, count = CASES[case]
    model = offering_every_tile(build(source, precision=precision))
    x = normal(40_001, model.model.get_inputs()[0].shape[1]).round()
    tiles = specialized_tiles(model, x)
    assert len(tiles) == count
    for tile in tiles[:: 1 if case == "gelu" else 6]:
        assert_compiles(model, x, tile)
    if RunsOn.device_of(model.model).target.has_gluon:
        for rows in (130, 8200, 40_001):
            assert_tiles_agree(model, x[:rows], 1e-2 if precision == "bf16" else 2e-3)
        assert model(x[:0]).size == 0


def convolution(channels, attributes, then="y = Relu(c)"):
    graph = f"""(float16[n,{channels},13,11] x) => (z) {{
        a = Conv(x, same)  c = Conv<pads=[1,1,1,1] {attributes}>(a, w)  {then}  z = Conv(y, same)
    }}"""
    same = np.eye(channels, dtype=np.float16)[:, :, None, None]
    return parse(graph, w=normal(channels, channels, 3, 3, dtype=np.float16) / 32, same=same)


@pytest.mark.parametrize(
    ("source", "batch", "splits"),
    [
        (convolution(40, ""), 301, 1),
        (convolution(72, ", strides=[2,1], dilations=[1,2]"), 301, 1),
        (convolution(136, "", "y = Add(c, a)"), 150, 1),
        (convolution(480, "", "y = Add(c, a)"), 3, 3),
    ],
    ids=["narrow", "strided", "a residual", "split-K"],
)
def test_the_producer_gathers_a_convolutions_windows(build, source, batch, splits):
    model = offering_every_tile(build(source))
    x = normal(batch, *model.model.get_inputs()[0].shape[1:], dtype=np.float16)
    tiles = [tile for tile in specialized_tiles(model, x) if f"split_k={splits}" in tile]
    assert len(tiles) >= 10
    for tile in tiles[::6]:
        assert "LDGSTS.E.BYPASS.128" in assert_compiles(model, x, tile)
    if RunsOn.device_of(model.model).target.has_gluon:
        for images in (2, batch):
            assert_tiles_agree(model, x[:images], 2e-3, tiles.__contains__)


def test_the_producer_gathers_the_callers_input(build):
    weights = {"w": normal(72, 136, dtype=np.float16), "last": np.eye(136, dtype=np.float16)}
    graph = "(float16[n,72] x) => (z) { y = MatMul(x, w)  z = MatMul(y, last) }"
    model, x = offering_every_tile(build(parse(graph, **weights))), normal(9001, 72, dtype=np.float16)
    assert "LDGSTS.E.BYPASS.128" in assert_compiles(model, x, "sharers=3")
    if RunsOn.device_of(model.model).target.has_gluon:
        assert_tiles_agree(model, x, 2e-3, lambda tile: "m=128, n=128" in tile)


@pytest.mark.parametrize("epilogue", FLOAT_EPILOGUES)
def test_gluon_takes_each_operator_as_an_epilogue(build, epilogue):
    graph = f"""(float16[64,64] x) => (z) {{
        a = Softmax(x)  h = MatMul(a, w)  p = Cast<to=1>(h)  {epilogue}  r = Cast<to=10>(y)  z = MatMul(r, last)
    }}"""
    weights = {"w": normal(64, 64, dtype=np.float16) * 4, "last": np.eye(64, dtype=np.float16)}
    model = offering_every_tile(build(parse(graph, 24, c=np.float32(-0.6), minus=np.float32(-1), **weights)))
    x = normal(64, 64, dtype=np.float16)
    launches = launches_for(H100, model.package, x, tile="m=64, n=192, sharers")
    (product,) = built_for(H100, launches[1:2])
    assert product.name == KERNEL
    if RunsOn.device_of(model.model).target.has_gluon:
        results = {kind: model(x) for kind in tiles_in_turn(model.model, {"x": x}, lambda tile: "sharers" in tile)}
        assert_close(results[True], results[False], 2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["gelu", "a residual", "float8"])
def test_thousands_of_calls_give_the_same_bits_with_each_tile(build, request, case):
    source, precision, _ = CASES[case]
    model = offering_every_tile(build(source, precision=precision)).model
    x = torch.from_numpy(normal(23_000, model.get_inputs()[0].shape[1]).round()).cuda()
    for tile in tiles_in_turn(model, {"x": x}, lambda tile: tile.startswith("Specialized") and tile):
        first = model(x)
        assert all(torch.equal(model(x), first) for _ in range(50 * request.config.getoption("--repeats"))), tile


def first_product(chip, package, rows):
    return launches_for(chip, package, np.zeros((rows, 768), np.float32))[1].kernel.__name__


def test_only_a_large_product_is_specialized_and_only_with_a_known_triton(build):
    package = build(between_layers(GELU, 768, 2304), precision="fp16").package
    assert first_product(H100, package, 4096) == KERNEL
    assert first_product(H100, package, 64) == "matmul_kernel"
    assert first_product(H100_WITHOUT_GLUON, package, 4096) == "persistent_matmul_kernel"


def test_a_very_short_sum_takes_the_plain_kernel(build):
    package = build(between_layers(GELU, 16, 96), precision="fp16").package
    assert launches_for(H100, package, np.zeros((401_408, 16), np.float32))[1].kernel.__name__ == "matmul_kernel"


def test_an_edited_hook_that_makes_a_tile_takes_the_plain_kernel(build):
    model = build(between_layers(GELU, 768, 2304), precision="fp16")
    (model.folder / "fused.py").write_text(model.text("fused.py").replace("acc + bias", "acc + tl.zeros_like(bias)"))
    assert first_product(H100, import_package(model.folder), 4096) == "persistent_matmul_kernel"
