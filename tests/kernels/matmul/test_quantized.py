"""Products by quantized weights, against NumPy's product by the weight that they stand for."""

import re

import ml_dtypes
import numpy as np
import pytest
from triton.tools.tensor_descriptor import TensorDescriptor

from support import assert_close, normal, parse
from support.devices import CHIPS, H100, compile_for, kernels_of, tiles_in_turn

TOLERANCES = {"float32": 2e-6, "float16": 2e-3, "bfloat16": 2e-2}
TYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def packed(codes, bits):
    per_byte = 8 // bits
    whole = np.pad(codes, [(0, 0), (0, -codes.shape[1] % per_byte)])
    return sum(whole[:, field::per_byte] << field * bits for field in range(per_byte)).astype(np.uint8)


class Layer:
    """A MatMulNBits node of `x`, with its weights."""

    def __init__(self, name, k, n, bits=4, block=32, zeros=None, dtype="float16"):
        random, blocks = np.random.default_rng([k, n, *name.encode()]), -(-k // block)
        codes, levels = (random.integers(0, 2**bits, (n, count)) for count in (blocks * block, blocks))
        scales = (random.uniform(0.5, 1.5, (n, blocks)) / 2**bits / k**0.5).astype(TYPES[dtype])
        self.weights = {f"{name}_q": packed(codes, bits).reshape(n, blocks, -1), f"{name}_s": scales}
        if zeros is None:
            levels = np.full_like(levels, 2 ** (bits - 1))
        elif zeros == "packed":
            self.weights[f"{name}_z"] = packed(levels, bits)
        else:
            self.weights[f"{name}_z"] = levels = (levels + 0.25).astype(TYPES[dtype])
        spread = (np.repeat(each.astype(np.float64), block, 1) for each in (levels, scales))
        self.matrix = ((codes - next(spread)) * next(spread))[:, :k].T
        attributes = f"K={k}, N={n}, bits={bits}, block_size={block}"
        self.node = f"{name} = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(self.weights)})"


def model_of(layers, nodes="", dtype="float16", outputs="y"):
    given = f"{'float' if dtype == 'float32' else dtype}[m,{len(layers[0].matrix)}] x"
    weights = {name: array for layer in layers for name, array in layer.weights.items()}
    return parse(f"({given}) => ({outputs}) {{ {'  '.join(layer.node for layer in layers)}  {nodes} }}", **weights)


def check(model, layer, rows, dtype="float16"):
    x = normal(rows, len(layer.matrix), dtype=TYPES[dtype])
    assert_close(model(x), (x.astype(np.float64) @ layer.matrix).astype(TYPES[dtype]), TOLERANCES[dtype])


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize(("bits", "block"), [(2, 16), (2, 64), (4, 16), (4, 32), (4, 128), (4, 256), (8, 32), (8, 128)])
def test_each_width_and_block(build_tiled, bits, block, zeros):
    layer = Layer("y", 576, 20, bits, block, zeros)
    model = build_tiled(model_of([layer]))
    for rows in 1, 3:
        check(model, layer, rows)
    assert model.launchers == ["quantized_matmul"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("k", "zeros"), [(1100, None), (75, "float")])
def test_each_type_with_a_ragged_last_block(build_tiled, dtype, k, zeros):
    layer = Layer("y", k, 39, zeros=zeros, dtype=dtype)
    model = build_tiled(model_of([layer], dtype=dtype))
    for rows in 1, 0, 40:
        check(model, layer, rows, dtype)
    assert model.launchers == ["quantized_matmul"]


@pytest.mark.parametrize(
    ("dtype", "size"), [("float16", 6e4), ("float16", 1e-3), ("float32", 1e30), ("float32", 1e-25)]
)
def test_a_row_keeps_its_range(build_for_gpu, dtype, size):
    layer = Layer("y", 256, 16, dtype=dtype)
    x = (np.clip(normal(1, 256), -1, 1) * size).astype(dtype)
    expected = (x.astype(np.float64) @ layer.matrix).astype(dtype)
    assert_close(build_for_gpu(model_of([layer], dtype=dtype))(x), expected, TOLERANCES[dtype])


@pytest.mark.parametrize("rows", [1, 5, 130])
def test_each_tile(build_for_gpu, rows):
    layer = Layer("y", 2200, 12 if rows == 1 else 130, zeros="packed")
    model = build_for_gpu(model_of([layer]))
    kinds = tiles_in_turn(
        model.model, {"x": normal(rows, 2200, dtype=np.float16)}, lambda tile: tile[:24] + tile[-3:] * (rows < 9)
    )
    assert len([check(model, layer, rows) for _ in kinds]) > 2


@pytest.mark.parametrize(("dtype", "bits"), [("float16", 2), ("float16", 4), ("float16", 8), ("bfloat16", 4)])
def test_many_rows_from_an_earlier_launch_come_through_tma(build_for_gpu, dtype, bits):
    """The last stripe reaches past the end of each row, and the last tile past the last row."""
    layer, x = Layer("y", 328, 72, bits, zeros="packed", dtype=dtype), normal(70, 328, dtype=TYPES[dtype])
    graph = f"({dtype}[m,328] given) => (y) {{ x = LpNormalization(given)  {layer.node} }}"
    model, wide = build_for_gpu(parse(graph, 22, **layer.weights)), x.astype(np.float64)
    expected = wide / np.linalg.norm(wide, axis=1, keepdims=True) @ layer.matrix
    for height in tiles_in_turn(model.model, {"given": x}, lambda tile: int(re.search(r"rows=(\d+)", tile)[1])):
        assert_close(model(x), expected.astype(x.dtype), TOLERANCES[dtype])
        by_tma = any(isinstance(each, TensorDescriptor) for each in kernels_of(model.model, x)[-1].args)
        assert height < 16 or by_tma == (height >= 64)


@pytest.mark.parametrize("rows", [1, 9])
def test_projections_merge_and_a_gated_unit_is_an_epilogue(build_tiled, rows):
    q, k, gate, up = (
        Layer(name, 384, n, zeros="packed") for name, n in (("q", 16), ("k", 8), ("gate", 24), ("up", 24))
    )
    nodes = "s = Sigmoid(gate)  g = Mul(gate, s)  y = Mul(g, up)  a = Softmax(q)  b = Softmax(k)"
    model, x = build_tiled(model_of([q, k, gate, up], nodes, outputs="y, a, b")), normal(rows, 384, dtype=np.float16)
    products = [x.astype(np.float64) @ layer.matrix for layer in (gate, up, q, k)]
    shares = [np.exp(each) / np.exp(each).sum(1, keepdims=True) for each in products[2:]]
    expected = [products[0] / (1 + np.exp(-products[0])) * products[1], *shares]
    assert_close([*model(x)], [each.astype(np.float16) for each in expected], 3e-3)
    assert model.launchers.count("quantized_matmul") == 2 and "pairs=True" in model.text("model.py")


def test_weights_of_different_blocks_stay_apart(build):
    layers = [Layer("a", 128, 48, block=32), Layer("b", 128, 48, block=64)]
    model, x = build(model_of(layers, "y = Sub(a, b)")), normal(2, 128, dtype=np.float16)
    assert_close(model(x), (x @ (layers[0].matrix - layers[1].matrix)).astype(np.float16), 3e-3)
    assert model.launchers == ["quantized_matmul"] * 2


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("attributes", "scales"), [("axis=0, block_size=32", (3, 100)), ("axis=1", (100,)), ("axis=1", ())]
)
def test_a_matmul_of_a_dequantized_weight(build_tiled, dtype, attributes, scales):
    limits, random = ml_dtypes.iinfo(dtype), np.random.default_rng(0)
    codes, zeros = (random.integers(limits.min, limits.max + 1, shape).astype(dtype) for shape in ((96, 100), scales))
    graph = f"(float[m,96] x) => (y) {{ w = DequantizeLinear<{attributes}>(codes, scales, zeros)  y = MatMul(x, w) }}"
    model = build_tiled(parse(graph, codes=codes, scales=np.abs(normal(*scales)), zeros=zeros))
    model.check(normal(1, 96)), model.check(normal(7, 96))
    assert model.launchers == ["quantized_matmul"]


def test_a_scale_for_each_row_of_the_weight_is_no_block(build):
    graph = "(float[m,96] x) => (y) { w = DequantizeLinear<axis=0>(codes, scales)  y = MatMul(x, w) }"
    model = build(parse(graph, codes=(normal(96, 40) * 30).astype(np.int8), scales=normal(96)))
    model.check(normal(3, 96))
    assert model.launchers == ["matmul"]


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(("dtype", "bits"), [("float16", 2), ("float32", 4)])
def test_the_largest_tiles_fit(build, chip, dtype, bits):
    model = build(model_of([Layer("y", 1024, 4096, bits, dtype=dtype)], dtype=dtype))
    assert len(compile_for(CHIPS[chip], model.package, np.zeros((1024, 1024), dtype))) == 1


@pytest.mark.parametrize("rows", [1, 8, 512])
def test_codes_are_loaded_wide_and_never_pass_through_float32_to_tensor_cores(build, rows):
    model = build(model_of([Layer("y", 2048, 512)]))
    (kernel,) = compile_for(H100, model.package, np.zeros((rows, 2048), np.float16))
    assert not re.search(r"ld\.global\.b16|cvt\.rn\.f32\.[su]", kernel.asm["ptx"])


@pytest.mark.parametrize(("rows", "starts_early"), [(1, True), (8, False), (512, True)])
def test_the_small_programs_of_a_few_rows_wait_for_the_kernel_before(build_for_gpu, rows, starts_early):
    graph = """(float16[n,256] x) => (y) {
        a = Softmax(x)  y = com.microsoft.MatMulNBits<K=256, N=4096, bits=4, block_size=32>(a, codes, scales)
    }"""
    model = build_for_gpu(parse(graph, codes=np.ones((4096, 8, 16), "u1"), scales=np.ones((4096, 8), "f2")))
    *_, product = kernels_of(model.model, normal(rows, 256, dtype=np.float16))
    assert product.options["launch_pdl"] is starts_early
