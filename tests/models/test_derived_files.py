"""What onnxruntime's optimizer and quantizers make of a small seeded encoder layer."""

from functools import partial

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from support import assert_close, normal, onnxruntime_run, onnxruntime_tools, parse

GRAPH = """(float[b,s,128] x, float[b,1,1,s] mask) => (float[b,s,128] y) {
    q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
    q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
    qt = Transpose<perm=[0,2,1,3]>(q4)  kt = Transpose<perm=[0,2,3,1]>(k4)  vt = Transpose<perm=[0,2,1,3]>(v4)
    scores = MatMul(qt, kt)  masked = Add(scores, mask)  weights = Softmax<axis=3>(masked)  mixed = MatMul(weights, vt)
    merged = Transpose<perm=[0,2,1,3]>(mixed)  flat = Reshape(merged, joined)
    projected = MatMul(flat, wo)  biased = Add(projected, bias)  residual = Add(biased, x)
    y = LayerNormalization(residual, gain, bias)
}"""


def feed(batch, length):
    mask = np.where(normal(batch, 1, 1, length) > -1, 0, -10).astype(np.float32)
    return {"x": normal(batch, length, 128), "mask": mask}


def statically(form):
    return partial(onnxruntime_tools.quantize_statically, form=form, feeds=[feed(4, 30)])


@pytest.fixture
def derived(build, tmp_path):
    """Compiles what a tool makes of the layer, and checks what must hold for any such file."""

    def make(tool, operator):
        weights = {name: normal(128, 128, seed=n) / 20 for n, name in enumerate(["wq", "wk", "wv", "wo"])}
        weights |= {"gain": normal(128), "bias": normal(128, seed=1), "heads": [0, 0, 4, 32], "joined": [0, 0, 128]}
        source, path = parse(GRAPH, **weights), tmp_path / "derived.onnx"
        del source.opset_import[1:]
        for node in source.graph.node:
            node.name = node.output[0]
        onnx.save(source, tmp_path / "source.onnx")
        tool(tmp_path / "source.onnx", path)
        assert operator in {node.op_type for node in onnx.load(path).graph.node}
        model = build(path)
        assert model.launchers.count("attention") == 1
        assert (model.folder / "weights.safetensors").stat().st_size <= 1.2 * path.stat().st_size
        results = [(model(**each), onnxruntime_run(path, each)[0]) for each in (feed(1, 5), feed(2, 37))]
        return model, results

    return make


@pytest.mark.parametrize(
    ("tool", "operator"),
    [
        (onnxruntime_tools.optimize, "SkipLayerNormalization"),
        (onnxruntime_tools.quantize_in_blocks, "MatMulNBits"),
        (partial(onnxruntime_tools.quantize_in_blocks, form="QDQ"), "DequantizeLinear"),
    ],
    ids=["optimized", "4 bits", "4 bits as QDQ"],
)
def test_files_with_real_activations(derived, tool, operator):
    model, results = derived(tool, operator)
    for ours, theirs in results:
        assert_close(ours, theirs)
    product = "matmul" if operator == "SkipLayerNormalization" else "quantized_matmul"
    assert set(model.launchers) == {product, "attention", "reduce_rows"}


@pytest.mark.parametrize(
    ("tool", "operator", "integer_products"),
    [
        (onnxruntime_tools.quantize_dynamically, "MatMulInteger", 4),
        (statically("QDQ"), "QuantizeLinear", 4),
        (statically("QOperator"), "QLinearSoftmax", 4),
    ],
    ids=["dynamic", "QDQ", "QOperator"],
)
def test_files_with_8_bit_activations(derived, tool, operator, integer_products):
    model, results = derived(tool, operator)
    for ours, theirs in results:
        cosines = (ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)
        assert cosines.min() >= 0.99
    assert model.dots.count("int8") == integer_products
    # Only the products read the matrices, so nothing expands them beforehand.
    matrices = [name for name, array in load_file(model.folder / "weights.safetensors").items() if array.size >= 128**2]
    readers = [
        launch for launch in model.text("model.py").split("\n\n") if any(f'"{name}"' in launch for name in matrices)
    ]
    assert len(readers) == 4
    assert all("matmul(" in launch for launch in readers)
