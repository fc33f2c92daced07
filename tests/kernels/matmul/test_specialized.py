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


def of_codes(codes, depth, width):
    graph = f"""(float[n,{depth}] x) => (y) {{
        p = QuantizeLinear(x, one, zero)  a = DequantizeLinear(p, one, zero)  b = DequantizeLinear(u, one, zero)
        c = MatMul(a, b)  q = QuantizeLinear(c, step, zero)  d = DequantizeLinear(q, step, zero)
        e = DequantizeLinear(v, one, zero)  y = MatMul(d, e)
    }}"""
    u, v = (normal(*shape).round().clip(-1, 1).astype(codes) for shape in [(depth, width), (width, 24)])
    return parse(graph, u=u, v=v, one=np.float32(1), step=np.float32(0.7), zero=np.array(0, codes))


GELU = "p = MatMul(a, w)  b = Add(p, bias)  y = Gelu(b)"
GATED = "p = MatMul(a, w)  q = MatMul(a, v)  s = Swish(p)  y = Mul(s, q)"
CASES = {
    "gelu": (between_layers(GELU, 840, 392), "fp16", 6),
    "one step": (between_layers(GELU, 24, 8), "fp16", 6),
    "a residual": (between_layers("p = MatMul(a, w)  y = Add(p, a)", 200, 200), "fp16", 5),
    "gated": (between_layers(GATED, 72, 264), "fp16", 6),
    "bfloat16": (between_layers("y = MatMul(a, w)", 136, 256), "bf16", 6),
    "int8": (of_codes(np.int8, 528, 400), "fp16", 6),
    "float8": (of_codes(ml_dtypes.float8_e4m3fn, 528, 400), "fp16", 3),
}
"""Each model, with its precision and how many tiles it is offered."""


@pytest.mark.parametrize("case", CASES)
def test_each_tile_compiles_and_gives_what_the_plain_kernel_gives(build, case):
    """Programs get no tile, one, an even number and an odd number, and the last rows end inside a tile."""
    source, precision, count = CASES[case]
    model = offering_every_tile(build(source, precision=precision))
    x = normal(40_001, model.model.get_inputs()[0].shape[1]).round()
    offered = [tile for each in launches_for(H100, model.package, x) if each.choice for tile in each.choice.candidates]
    tiles = [tile for tile in offered if tile.startswith("Specialized")]
    assert len(tiles) == count
    for tile in tiles[:: 1 if case == "gelu" else 4]:
        launches = [each for each in launches_for(H100, model.package, x, tile=tile) if each.kernel.__name__ == KERNEL]
        (kernel,) = built_for(H100, launches)
        assert barriers_keep_their_memory(kernel)
        code = [each.opcode for each in machine_code(kernel)]
        # If ptxas cannot follow the waits, it puts one after every product.
        assert sum("GMMA" in each for each in code) >= 2 * code.count("WARPGROUP.DEPBAR.LE")
    if RunsOn.device_of(model.model).target.has_gluon:
        for rows in (2, 130, 8200, 23_000, 40_001):
            kinds = tiles_in_turn(model.model, {"x": x[:rows]}, lambda tile: tile.startswith("Specialized") and tile)
            results = {kind: [model(x[:rows]) for _ in range(3)] for kind in kinds}
            assert len(results) == 1 + len(tiles)
            for first, *again in results.values():
                assert_close(first, results[False][0], 1e-2 if precision == "bf16" else 2e-3)
                assert all(np.array_equal(first, each) for each in again)
            assert model(x[:0]).size == 0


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
@pytest.mark.parametrize("case", ["gelu", "float8"])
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
