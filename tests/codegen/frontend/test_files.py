"""A file that is not a model is named for what it is, and side files are read only from where a model may keep them."""

import contextlib
import copy
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch

import onnx2triton
from onnx2triton.codegen import pipeline
from onnx2triton.codegen.frontend.read import read
from onnx2triton.codegen.ir import paging
from onnx2triton.codegen.options import Options
from support import assert_close, normal, parse
from support.models import onnxruntime_run
from support.mutants import mutant

X, W = normal(3, 8), normal(8, 5)


def model():
    graph = "(float[n,8] x) => (y, z) { y = MatMul(x, w)  z = DequantizeLinear(levels, step) }"
    return parse(graph, w=W, levels=np.arange(-3, 4).astype(ml_dtypes.int4), step=np.float32(2))


def assert_right(compiled):
    y, z = compiled(X)
    np.testing.assert_allclose(y, X @ W, rtol=0, atol=1e-5)
    assert z.tolist() == [-6, -4, -2, 0, 2, 4, 6]


def with_side_file(folder, **changes):
    folder.mkdir(parents=True)
    onnx.save(model(), folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    proto = onnx.load(folder / "model.onnx", load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = changes.get(entry.key, entry.value)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def assert_refused(path, cause):
    with pytest.raises(onnx2triton.CompileError, match=cause):
        onnx2triton.compile(path, path.parent / "pkg")
    assert not (path.parent / "pkg").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (model().SerializeToString()[:-40], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (pickle.dumps({"weight": 1}, protocol=2), "pickle"),
        (b"\x14\0\0\0ORTM" + bytes(40), r"\.ort format"),
        (safetensors.numpy.save({"w": W}), "safetensors"),
    ],
    ids=["empty", "short", "lfs", "html", "pickle", "ort", "safetensors"],
)
def test_a_lookalike_is_named(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    assert_refused(tmp_path / "model.onnx", cause)


def test_a_checkpoint_and_a_folder_are_named(tmp_path):
    torch.save({"weight": torch.ones(2)}, tmp_path / "model.pt")
    assert_refused(tmp_path / "model.pt", "PyTorch checkpoint")
    assert_refused(with_side_file(tmp_path / "folder").parent, "is a folder.*model.onnx")
    (tmp_path / "folder/model.onnx").rename(tmp_path / "folder/MODEL.ONNX")
    assert_refused(tmp_path / "folder", "is a folder.*MODEL.ONNX")


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("spelled", [str.lower, str.upper])
@pytest.mark.parametrize("form", ["onnxtxt", "textproto", "json"])
def test_text_formats(build, tmp_path, form, spelled):
    path = tmp_path / f"modèle 1.{spelled(form)}"
    onnx.save(parse("(float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.float32(3)), path, form)
    assert build(path)(np.float32([1, 2])).tolist() == [3, 6]
    path.write_text(path.read_text()[:40])
    assert_refused(path, f"not an ONNX model in the {form} format")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.json", '{\n"graph" {}}', "Expecting ':' delimiter: line 2 column 9"),
        ("m.json", '{"grph": {}}', 'no field named "grph"'),
        ("m.txtpb", "ir_version: 9\ngrph {}", '2:1 .* no field named "grph"'),
        ("m.txtpb", "graph {" + "node { attribute { g {" * 3000, "textproto format: .*(recursion|deep)"),
        ("m.onnxtxt", "g (float[2] x) => (y) {\n y = Neg(x \n}", r"line: 3 .* Expected character \)"),
        ("m.onnxtxt", f"g () => (y) {{ {'y = Neg(x) ' * 9000} = }}", r"line: 1 .{,300}$"),
    ],
    ids=lambda value: value[:9],
)
def test_a_text_models_error_gives_its_place_and_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    assert_refused(tmp_path / name, cause)


def test_a_binary_model_may_have_a_text_formats_suffix(build, tmp_path):
    (tmp_path / "model.JSON").write_bytes(model().SerializeToString())
    assert_right(build(tmp_path / "model.JSON"))


def test_side_files_beside_the_model_and_behind_a_caches_links(build, tmp_path):
    assert_right(build(with_side_file(tmp_path / "blobs")))
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name in ("model.onnx", "data"):
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    assert_right(build(snapshot / "model.onnx"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"location": "../data"}, "relative path"),
        ({"location": "/data"}, "relative path"),
        ({"location": "other"}, "'other' is missing"),
        ({"offset": "100"}, "cut short"),
        ({"offset": "-1"}, "offset"),
        ({"length": "8"}, "needs 160 bytes"),
    ],
)
def test_a_bad_side_file_is_named(tmp_path, changes, cause):
    assert_refused(with_side_file(tmp_path / "model", **changes), f"'w'.*{cause}")


def test_a_link_may_not_leave_the_models_folder(tmp_path):
    path = with_side_file(tmp_path / "model")
    (path.parent / "data").rename(tmp_path / "elsewhere")
    (path.parent / "data").symlink_to(tmp_path / "elsewhere")
    assert_refused(path, "link to outside")


def with_large_side_files(folder):
    """Its weights are mapped, and then merged, transposed, scaled or gathered from."""
    graph = """(int64[n] ids, int64[1] axes) => (y) {
        x = Gather(table, ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  a = Mul(wv, gain)  h = MatMul(x, a)
        t = Transpose(q)  s = MatMul(k, t)  m = MatMul(s, h)  y = Unsqueeze(m, axes)
    }"""
    weights = {name: normal(130, 131, seed=seed) / 9 for seed, name in enumerate(["wq", "wk", "wv"])}
    proto = parse(graph, odd=np.int8([1]), table=normal(200, 130), gain=normal(131), **weights)
    path = folder / "model.onnx"
    onnx.save(copy.deepcopy(proto), path, save_as_external_data=True, location="data", size_threshold=0)
    return proto, path


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3)])
def test_mapped_weights_pass_through_in_slabs(build, tmp_path, monkeypatch, precision, tolerance):
    proto, path = with_large_side_files(tmp_path)
    whole = build(proto, precision=precision, consts={"axes": [0]})
    for size in (100, 10_000):
        monkeypatch.setattr(paging, "SLAB", size)
        mapped = build(path, precision=precision, consts={"axes": [0]})
        assert len({(each.folder / "weights.safetensors").read_bytes() for each in (whole, mapped)}) == 1
    ids = np.array([3, 199, 0])
    assert_close(mapped(ids), onnxruntime_run(proto, {"ids": ids, "axes": np.array([0])})[0], tolerance)


def test_a_side_file_may_be_deleted_but_not_written_over_while_it_is_mapped(tmp_path):
    options = Options(consts={"axes": [0]})
    source = read(with_large_side_files(tmp_path)[1])
    before = pipeline.build(source, options).files
    (tmp_path / "data").unlink()
    assert pipeline.build(source, options).files == before
    source = read(with_large_side_files(tmp_path)[1])
    (tmp_path / "data").write_bytes(b"short")
    with pytest.raises(onnx2triton.CompileError, match="data has changed"):
        pipeline.build(source, options)


def test_a_name_that_is_not_utf_8_is_escaped(build):
    compiled = build(parse("(float[2] xQQ) => (y) { y = Neg(xQQ) }").SerializeToString().replace(b"QQ", b"\xff\xfe"))
    assert compiled.model.run(None, {r"x\xff\xfe": np.float32([1, 2])})[0].tolist() == [-1, -2]


@pytest.mark.parametrize("share", range(2))
def test_a_damaged_file_is_refused_or_gives_valid_python(request, tmp_path, share):
    written = 0
    for seed in range(share, request.config.getoption("--mutants"), 2):
        with contextlib.suppress(onnx2triton.CompileError):
            onnx2triton.compile(mutant(seed), tmp_path / "pkg")
            written += 1
            for name in ("__init__.py", "model.py", "fused.py"):
                compile((tmp_path / "pkg" / name).read_text(), f"{name} of mutant {seed}", "exec")
    assert written
