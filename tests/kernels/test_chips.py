"""The kernels compile for real chips, within their shared memory. This needs no GPU."""

import re

import numpy as np
import pytest
import torch

from support import normal, parse
from support.devices import CHIPS, H100, H100_WITHOUT_GLUON, compile_for, load_compiling_for
from support.sass import disassembled
from support.transformer import encoder_inputs, encoder_layer
from support.trees import ml_model, regressor


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_every_kind_of_kernel(build, chip):
    model = build(encoder_layer(), precision="fp16")
    assert set(model.launchers) == {
        "gather",
        "matmul",
        "attention",
        "reduce_rows",
        "topk",
        "scan",
        "transposing",
        "loop_rows",
    }
    kernels = compile_for(CHIPS[chip], model.package, *encoder_inputs(1, 50))
    assert len(kernels) > len(model.launchers)  # A long row's topk is several kernels.


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_kernels_after_a_read_back(build, chip):
    model = load_compiling_for(CHIPS[chip], build("(float[n] x) => (y) { y = NonZero(x) }").package)
    assert model(np.array([0, 2, 0, 1], np.float32)).tolist() == [[1, 3]]


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_largest_tiles(build, chip, precision):
    graph = """(float[b,s,128] x) => (y) {
        q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(q)  scores = MatMul(q, k)  p = Softmax(scores)  y = MatMul(p, q)
    }"""
    model = build(parse(graph, w=normal(128, 128)), precision=precision)
    assert len(compile_for(CHIPS[chip], model.package, np.zeros((64, 512, 128), np.float32))) == 2


def test_loads_are_wide_and_products_run_on_tensor_cores(build):
    model = build(encoder_layer(), precision="fp16")
    kernels = compile_for(H100, model.package, *encoder_inputs(64, 128))
    for kernel in kernels:
        assert not re.search(r"(ld|st)\.global\.b16", kernel.asm["ptx"]), kernel.name
    for kernel in (kernel for kernel in kernels if re.match("matmul|attention", kernel.name)):
        assert "wgmma" in kernel.asm["ptx"] and "cp.async" in kernel.asm["ptx"], kernel.name


def test_a_weight_is_not_mistaken_for_a_reference_to_the_table(build):
    model = build(parse("(float[n,8] x) => (y) { y = MatMul(x, w) }", w=normal(8, 8)))
    (kernel,) = compile_for(H100, model.package, normal(6, 8))
    assert kernel.asm["ttir"].count("tt.int_to_ptr") == 2


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_recurrent_layer_spread_over_programs(build, chip, precision):
    graph = "(float[s,b,8] x) => (y) { y = LSTM<hidden_size=128>(x, w, r) }"
    model = build(parse(graph, w=normal(1, 512, 8), r=normal(1, 512, 128)), precision=precision)
    assert "persistent_rnn_kernel" in [each.name for each in compile_for(CHIPS[chip], model.package, normal(3, 32, 8))]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("hidden", "batch"), [(32, 128), (128, 64), (128, 512), (256, 256)])
def test_programs_that_wait_for_each_other_take_no_tensor_memory(build, precision, hidden, batch):
    graph = f"(float[s,b,8] x) => (y) {{ y = LSTM<hidden_size={hidden}>(x, w, r) }}"
    model = build(parse(graph, w=normal(1, 4 * hidden, 8), r=normal(1, 4 * hidden, hidden)), precision=precision)
    kernels = compile_for(CHIPS["sm_100"], model.package, normal(3, batch, 8))
    assert not any(each.metadata.launch_cooperative_grid and each.metadata.tmem_size for each in kernels)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("width", [4096, 5003])
def test_a_large_product_loads_one_step_while_it_multiplies_another(build, chip, width):
    graph = "(float16[4096,768] x) => (y) { a = Relu(x)  y = MatMul(a, w) }"
    model = build(parse(graph, w=np.ones((768, width), np.float16)))
    _, product = compile_for(CHIPS[chip], model.package, np.zeros((4096, 768), np.float16))
    buffers = re.findall(r"local_alloc : \(\) -> !ttg.memdesc<(\d+)x\d+x\d+xf16", product.asm["ttgir"])
    assert buffers and min(map(int, buffers)) >= 2


def test_static_padding_takes_no_paired_additions(build):
    """The assembler drops their constants."""
    graph = "(float16[32,64,56,56] x) => (y) { a = Relu(x)  b = Conv<pads=[1,1,1,1]>(a, w)  y = Softmax<axis=1>(b) }"
    model, x = (
        build(parse(graph, w=normal(64, 64, 3, 3, dtype=np.float16) / 24)),
        normal(32, 64, 56, 56, dtype=np.float16),
    )
    assert not any("add.s16x2" in kernel.asm["ptx"] for kernel in compile_for(H100, model.package, x))
    if torch.cuda.is_available():
        model.check(x, tolerance=1e-2)


@pytest.mark.parametrize("batch", [1, 64])
def test_an_encoder_spills_no_registers(build, batch):
    for kernel in compile_for(H100, build(encoder_layer(), precision="fp16").package, *encoder_inputs(batch, 128)):
        assert re.search(r"STACK:(\d+)", disassembled(kernel.asm["cubin"], "-res-usage"))[1] == "0", kernel.name


def test_products_with_two_accumulators_overlap(build):
    """If ptxas cannot follow the waits, it puts one after every product, and halves their speed."""
    graph = "(float16[n,768] x) => (y) { a = Relu(x)  b = MatMul(a, w)  y = Softmax(b) }"
    model = build(parse(graph, w=normal(768, 2304, dtype=np.float16)))
    _, product, _ = compile_for(H100_WITHOUT_GLUON, model.package, np.zeros((4096, 768), np.float16))
    assert product.name == "persistent_matmul_kernel" and "m64n64k16" in product.asm["ptx"]
    assert product.asm["ptx"].count("wgmma.wait_group.sync.aligned 0") == 2


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("rows", "targets", "dtype"), [(1, 1, "f4"), (50_000, 1, "f8"), (50_000, 19, "f4")])
def test_deep_trees(build, chip, rows, targets, dtype):
    x = np.zeros((rows, 6), dtype)
    model = build(regressor(x, targets, shape={"trees": 20, "depth": 10, "stop": 0.6}))
    _, walk = compile_for(CHIPS[chip], model.package, x)
    assert "ftz" not in walk.asm["ptx"]  # A strict test against 0 is a test against the nearest subnormal.


def test_a_level_of_a_tree_takes_one_load_for_its_node_and_no_barrier(build):
    x = np.zeros((50_000, 6), np.float32)
    ptx = {}
    for depth in (3, 4):
        model = build(regressor(x, shape={"trees": 20, "depth": depth, "modes": ["BRANCH_LT"], "stop": 0}))
        ptx[depth] = compile_for(H100, model.package, x)[1].asm["ptx"]
    more = {name: ptx[4].count(name) - ptx[3].count(name) for name in ("ld.global.b64", "ld.global.b32", "bar.sync")}
    assert more == {"ld.global.b64": 4, "ld.global.b32": 4, "bar.sync": 0}  # A thread has four walks.


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_pairwise_coupling(build, chip):
    x, ones = normal(300, 1), [1.0] * 3
    given = {"support_vectors": ones, "coefficients": ones * 2, "rho": ones, "prob_a": ones, "prob_b": ones}
    model = ml_model("SVMClassifier", x, ("a", "b"), classlabels_ints=[0, 1, 2], vectors_per_class=[1] * 3, **given)
    assert "couple_kernel" in [each.name for each in compile_for(CHIPS[chip], build(model).package, x)]
