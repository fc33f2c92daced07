"""A model with side files, as Hugging Face's cache lays it out: links to a repository's blobs, and on to a store."""

import hashlib

import onnx
import pytest

import onnx2triton
from support import Compiled, RunsOn, assert_close, normal, parse

X, W, B = normal(2, 64), normal(64, 300), normal(300)


def linked(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    shared = next(folder for folder in path.parents if target.is_relative_to(folder))
    path.symlink_to("../" * (len(path.relative_to(shared).parts) - 1) + str(target.relative_to(shared)))
    return target


def cached(cache, shared):
    """The files named in `shared` are in the store. One tensor is a branch's own, which onnxruntime loads apart."""
    repository = cache / "models--a--b"
    (folder := repository / "snapshots" / "main" / "onnx").mkdir(parents=True)
    branch = "g () => (t) { t = Identity(b) }"
    model = parse(
        f"""(float[n,64] x) => (y) {{
            c = Constant<value=bool {{1}}>()  bias = If(c) <then_branch = {branch}, else_branch = {branch}>
            p = MatMul(x, w)  y = Add(p, bias)
        }}""",
        w=W,
    )
    for attribute in model.graph.node[1].attribute:
        attribute.g.initializer.append(onnx.numpy_helper.from_array(B, "b"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="data")
    for file in sorted(folder.iterdir()):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        blob = linked(file, repository / "blobs" / digest)
        if file.name in shared:
            linked(blob, cache / "blobs" / digest[:2] / digest)
    return folder / "model.onnx"


@pytest.mark.parametrize("shared", [(), ("data",), ("model.onnx",), ("model.onnx", "data")], ids="+".join)
def test_it_compiles_verifies_and_opens_as_a_session(run, tmp_path, monkeypatch, shared):
    path = cached(tmp_path / "hub", shared)
    assert_close(Compiled(path, tmp_path / "pkg", RunsOn.DEFAULT.load)(X), X @ W + B)
    done = run("verify", tmp_path / "pkg", path, "--shape", "n=2")
    assert done.returncode == 0, done
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(tmp_path / "cache"))
    for _ in range(2):
        assert_close(onnx2triton.InferenceSession(path, device="cpu").run(None, {"x": X}), [X @ W + B])
    assert len([*tmp_path.glob("cache/packages/*/seal")]) == 1


@pytest.mark.parametrize("place", ["elsewhere", "hub/token", "hub/models--c--d/blobs/data", "other/blobs/ab/abcd"])
def test_a_blob_may_lead_nowhere_but_into_its_own_caches_store(tmp_path, place):
    path = cached(tmp_path / "hub", ["model.onnx"])
    linked(path.with_name("data").resolve(), tmp_path / place)
    with pytest.raises(onnx2triton.CompileError, match="link to outside"):
        onnx2triton.compile(path, tmp_path / "pkg")


def test_the_store_is_reached_only_through_the_models_own_repository(tmp_path):
    path = cached(tmp_path / "hub", ["data"])
    stored = path.with_name("data").resolve()
    path.with_name("data").unlink()
    path.with_name("data").symlink_to(stored)
    with pytest.raises(onnx2triton.CompileError, match="link to outside"):
        onnx2triton.compile(path, tmp_path / "pkg")
