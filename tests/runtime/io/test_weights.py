import re

import numpy as np
import pytest
import torch

from onnx2triton.kernels.core.launch import DynamicSize, Hook, Target
from onnx2triton.kernels.core.prefetch import worth_prefetching
from onnx2triton.kernels.matmul.matvec import fits_matvec
from onnx2triton.runtime.execution.faults import Faults
from onnx2triton.runtime.io.weights import Weights
from support import RunsOn, assert_close, normal, parse
from support.devices import H100, H100_WITHOUT_GLUON, compile_for
from support.models import import_package

TENSORS = {"layer.1.query.bias": torch.ones(64), "layer.1.gain": torch.zeros(64), "layer.10.gain": torch.ones(3)}
WEIGHTS = Weights(TENSORS)


def test_a_layer_finds_its_weights_by_the_rest_of_their_names():
    layer = WEIGHTS.under("layer.1")
    assert [*layer] == ["query.bias", "gain"] and len(layer) == 2
    assert layer.under("query")["bias"].data_ptr() == TENSORS["layer.1.query.bias"].data_ptr()
    with pytest.raises(KeyError, match=r"layer\.1\.bias"):
        layer["bias"]


def test_only_a_weight_is_read_before_the_kernel_waits():
    weight, target = WEIGHTS["layer.1.gain"], Target(**H100)
    for tensor, is_constant in [(weight, True), (torch.zeros(64), False), (weight * 2, False)]:
        hook = Hook(None, tensor, 1, DynamicSize(0, 64))
        assert bool(worth_prefetching(target, hook)) == fits_matvec(target, 1, 64, hook) == is_constant


def test_a_fault_slot_is_neither_a_weight_nor_a_stream():
    hook = Hook(None, Faults(torch.device("cpu")).slot("node"))
    assert (hook.streams, worth_prefetching(Target(**H100), hook)) == ([], ())


@pytest.mark.parametrize("rows", [1, 5])
def test_an_edit_may_pass_a_tensor_of_its_own(build, rows):
    x, w = normal(rows, 40), normal(40, 24)
    model = build(parse("(float[n,40] x) => (y) { y = MatMul(x, w) }", w=w))
    (model.folder / "model.py").write_text(model.text("model.py").replace('weights["w"]', '2 * weights["w"]'))
    assert_close(RunsOn.LIKE_A_GPU.load(import_package(model.folder))(x), 2 * x @ w)


@pytest.mark.parametrize(("operand", "is_early"), [('weights["w"]', True), ('2 * weights["w"]', False)])
def test_a_matvec_loads_ahead_of_its_wait_only_from_a_weight(build, operand, is_early):
    model = build(parse("(float16[1,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 24, dtype=np.float16)))
    assert model.launchers == ["matvec"]
    (model.folder / "model.py").write_text(model.text("model.py").replace('weights["w"]', operand))
    (kernel,) = compile_for(H100, import_package(model.folder), normal(1, 64, dtype=np.float16))
    before_the_wait = re.split(r"griddepcontrol.wait|grid_dependency_wait", kernel.asm["ttir"])[-2]
    assert bool(re.search(r"tt\.load.*ptr<f16>", before_the_wait)) == is_early


def test_the_default_of_an_input_is_no_weight(build):
    """A caller may hand over its replacement straight from a kernel that is still running."""
    x, w = normal(1, 40), normal(40, 24)
    model = build(parse("(float[1,40] x, float[40,24] w) => (y) { y = MatMul(x, w) }", w=w))
    assert_close(model(x), x @ w)
    assert_close(model(x, w=2 * w), 2 * x @ w)
    (kernel,) = compile_for(H100, model.package, x)
    assert kernel.name == "matmul_kernel" and "prefetch" not in kernel.asm["ttir"]


def test_triton_takes_a_weight_in_a_tensor_descriptor(build):
    graph = "(float16[2048,512] x) => (y) { r = Relu(x)  p = MatMul(r, w)  y = Softmax(p) }"
    model = build(parse(graph, w=normal(512, 1024, dtype=np.float16)))
    _, product, _ = compile_for(H100_WITHOUT_GLUON, model.package, normal(2048, 512, dtype=np.float16))
    assert product.asm["ttir"].count("tt.descriptor_load") >= 2


def test_weights_that_were_loaded_in_inference_mode_serve_outside_it(build):
    x, w = normal(3, 40), normal(40, 24)
    with torch.inference_mode():
        model = build(parse("(float[n,40] x) => (y) { y = MatMul(x, w) }", w=w))
    assert_close(model(x), x @ w)
