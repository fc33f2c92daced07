"""What a generated package promises."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnx2triton
from support import RunsOn, assert_close, normal, parse
from support.models import import_package

LAYER = parse(
    "(float[b,s,8] x) => (y) { h = MatMul(x, w)  g = Gelu(h)  r = Add(g, x)  y = LayerNormalization(r, gain) }",
    w=normal(8, 8),
    gain=normal(8),
)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python(code, folder, **environment):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_moved_and_renamed_it_runs_without_the_compiler(build, tmp_path):
    model = build(LAYER)
    np.savez(tmp_path / "case.npz", x=normal(2, 3, 8), y=model.check(normal(2, 3, 8))[0])
    (tmp_path / "elsewhere").mkdir()
    model.folder.rename(tmp_path / "elsewhere/renamed")
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["onnx", "onnx2triton", "onnxruntime", "ml_dtypes"]))
        import numpy as np
        from elsewhere import renamed
        case = np.load("case.npz")
        np.testing.assert_array_equal(renamed.load()(case["x"]), case["y"])"""
    python(code, tmp_path)


def test_two_packages_work_in_one_process(build):
    first, second = build(LAYER), build("(float[n] x) => (y) { y = Softmax(x) }")
    for _ in range(3):
        first.check(normal(2, 3, 8))
        second.check(normal(5))


def test_the_same_model_gives_the_same_bytes_however_it_is_given(tmp_path):
    onnx.save(LAYER, tmp_path / "layer.onnx")
    python("import onnx2triton; onnx2triton.compile('layer.onnx', 'path')", tmp_path, PYTHONHASHSEED="1")
    onnx2triton.compile(LAYER, tmp_path / "proto")
    onnx2triton.compile(LAYER.SerializeToString(), tmp_path / "bytes")
    assert contents(tmp_path / "path") == contents(tmp_path / "proto") == contents(tmp_path / "bytes")


def test_an_earlier_package_is_replaced_even_after_it_was_imported(build):
    model = build(LAYER)
    onnx2triton.compile(parse("(float[n] x) => (y) { y = Neg(x) }"), model.folder)
    assert "MatMul" not in model.text("model.py")


def test_an_edit_takes_effect(build):
    model = build("(float[n] x) => (y) { y = Exp(x) }")
    (model.folder / "fused.py").write_text(model.text("fused.py").replace("tl.exp(x)", "x * x * x"))
    assert_close(RunsOn.DEFAULT.load(import_package(model.folder))(normal(9)), normal(9) ** 3)


def test_any_text_can_be_a_name(build):
    model = parse(
        "(float[n] a, float[n] b, int64[m] c) => (d) { e = Add(a, b)  f = Mul(e, w)  d = Gather(f, c) }", w=normal(2)
    )
    names = {"a": "class", "b": "a/b:0", "c": "387", "d": 'x"""\n{y}\\', "w": '"]; raise #', "e": "tl", "f": "matmul"}
    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = names[value.name]
    for node in graph.node:
        node.input[:], node.output[:] = ([names[name] for name in side] for side in (node.input, node.output))
        node.name = "'\"\n{oops}\\N " + node.op_type
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = '"""{0} import'
    compiled = build(model)
    (y,) = compiled.check(normal(2), normal(2, seed=1), np.array([1, 0, 1]))
    assert_close(compiled(class_=normal(2), a_b_0=normal(2, seed=1), input_387=np.array([1, 0, 1])), y)


def test_swapped_or_truncated_weights_are_caught_at_load(build):
    own, other = (build(parse("(float[8] x) => (y) { y = Mul(x, w) }", w=normal(8, seed=seed))) for seed in range(2))
    weights = own.folder / "weights.safetensors"
    for content, cause in [
        (weights.read_bytes()[:-4], "cut short"),
        ((other.folder / weights.name).read_bytes(), "another"),
    ]:
        weights.write_bytes(content)
        with pytest.raises(ValueError, match=f"weights.safetensors: .*{cause}"):
            own.package.load("cpu")


def test_a_numpy_integer_fixes_a_dim_as_a_plain_one_does(tmp_path):
    onnx2triton.compile(LAYER, tmp_path / "plain/pkg", dims={"b": 2})
    onnx2triton.compile(LAYER, tmp_path / "numpy/pkg", dims={"b": np.int64(2)})
    assert contents(tmp_path / "numpy") == contents(tmp_path / "plain")
