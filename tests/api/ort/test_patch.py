"""`patch_onnxruntime`, in this process, which has imported onnxruntime, and in new ones."""

import pickle
import subprocess
import sys
from types import ModuleType

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import InferenceSession as ImportedEarly
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import onnx2triton
from onnx2triton import OrtValue
from onnx2triton.cli.commands.reference import Reference
from support import assert_close, normal, parse

pytestmark = [pytest.mark.usefixtures("warm_cache"), pytest.mark.filterwarnings("ignore:there is no GPU")]

X, W = normal(2, 16), normal(16, 16)
PRODUCT = parse("(float[n,16] x) => (float[n,16] y) { y = MatMul(x, w) }", w=W)


def is_ours(kind):
    return issubclass(kind, onnx2triton.InferenceSession)


def error_of_a_new_session():
    session = onnxruntime.InferenceSession(PRODUCT.SerializeToString(), onnxruntime.SessionOptions(), unknown=1)
    return np.abs(session.run(None, {"x": X})[0] - X @ W).max()


def test_it_reaches_names_that_were_imported_and_is_undone(monkeypatch):
    before, finders = dict(vars(onnxruntime)), [*sys.meta_path]
    monkeypatch.setitem(sys.modules, "imported_late", late := ModuleType("imported_late"))
    with onnx2triton.patch_onnxruntime():
        exec("from onnxruntime import InferenceSession, OrtValue", vars(late))
        collection = onnxruntime.capi.onnxruntime_inference_collection
        kinds = onnxruntime.InferenceSession, collection.InferenceSession, ImportedEarly, late.InferenceSession
        assert all(map(is_ours, kinds)) and late.OrtValue is OrtValue
        assert pickle.loads(pickle.dumps(onnxruntime)) is onnxruntime
        session = ImportedEarly(PRODUCT.SerializeToString())
        with pytest.raises(InvalidArgument, match="no output 'q'"):
            session.run(["q"], {"x": X})
    assert ImportedEarly is late.InferenceSession is onnxruntime.InferenceSession is before["InferenceSession"]
    assert (OrtValue, late.OrtValue) == (onnx2triton.OrtValue, onnxruntime.OrtValue)
    assert (vars(onnxruntime), type(onnxruntime), sys.meta_path) == (before, ModuleType, finders)
    assert_close(session.run(None, {"x": X}), [X @ W])


def test_the_last_patch_sets_the_precision():
    with onnx2triton.patch_onnxruntime(precision="bf16"):
        inner = onnx2triton.patch_onnxruntime()
        assert error_of_a_new_session() < 1e-4
        inner.undo()
        inner.undo()
        assert 1e-3 < error_of_a_new_session() < 0.2
    with pytest.raises(onnx2triton.CompileError, match="not 'fp8'"):
        onnx2triton.patch_onnxruntime("fp8")
    assert not is_ours(onnxruntime.InferenceSession)


def test_onnxruntimes_tools_keep_the_real_one(tmp_path):
    onnx.save(PRODUCT, tmp_path / "model.onnx")
    with onnx2triton.patch_onnxruntime():
        from onnxruntime.quantization import calibrate
        from onnxruntime.transformers import io_binding_helper

        calibrator = calibrate.create_calibrator(tmp_path / "model.onnx", augmented_model_path=tmp_path / "more.onnx")
        assert not any(map(is_ours, (type(calibrator.infer_session), io_binding_helper.InferenceSession)))


def test_verify_keeps_the_real_one(monkeypatch):
    made, make = [], Reference._session
    monkeypatch.setattr(Reference, "_session", lambda *args, **named: made.append(make(*args, **named)) or made[-1])
    reference = Reference.__new__(Reference)
    reference._side_folder = ""
    with onnx2triton.patch_onnxruntime():
        reference._both(PRODUCT)
    assert [*map(type, made)] == [onnxruntime.InferenceSession] * 2


def python(code, folder):
    onnx.save(PRODUCT, folder / "model.onnx")
    (folder / "program.py").write_text(code)
    done = subprocess.run([sys.executable, "program.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


LATE = """
import importlib.util, multiprocessing, sys

def module_of_sessions():
    import onnxruntime
    return onnxruntime.InferenceSession.__module__

if __name__ == "__main__":
    import onnx2triton
    with onnx2triton.patch_onnxruntime():
        assert importlib.util.find_spec("onnxruntime").origin.endswith("onnxruntime/__init__.py")
        assert not {"onnxruntime", "torch"} & set(sys.modules)
        assert module_of_sessions().startswith("onnx2triton.")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(module_of_sessions).startswith("onnx2triton.")
    assert module_of_sessions().startswith("onnxruntime.")
"""


def test_it_waits_for_the_import_and_follows_into_workers(tmp_path):
    python(LATE, tmp_path)


ABSENT = """
import importlib.util, pathlib, sys
from importlib import machinery, metadata

# An environment without it: every other entry of its folder stays.
home, without = pathlib.Path(importlib.util.find_spec("onnxruntime").origin).parents[1], pathlib.Path("without")
without.mkdir()
for entry in home.iterdir():
    if not entry.name.startswith("onnxruntime"):
        (without / entry.name).symlink_to(entry)
sys.path = [str(without.resolve()) if pathlib.Path(each) == home else each for each in sys.path]
sys.path = [each for each in sys.path if not machinery.PathFinder.find_spec("onnxruntime", [each])]

import numpy as np, pytest, onnx2triton
from onnx2triton.cli.commands.reference import Reference

assert importlib.util.find_spec("onnxruntime") is None
with onnx2triton.patch_onnxruntime(device="cpu"):
    assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.training")
    import onnxruntime as ort
    from onnxruntime.capi import _pybind_state, build_and_package_info
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

    assert metadata.version("onnxruntime") == ort.__version__ == build_and_package_info.__version__
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = ort.InferenceSession("model.onnx", options, ["CPUExecutionProvider"])
    x = ort.OrtValue.ortvalue_from_numpy(np.zeros((1, 16), np.float32))
    assert session.run(None, {"x": x})[0].tolist() == [[0] * 16]
    with pytest.raises(InvalidArgument):
        session.run(["q"], {"x": x})
    with pytest.raises(ModuleNotFoundError):
        import onnxruntime.quantization
    with pytest.raises(onnx2triton.CompileError, match="verify needs onnxruntime"):
        Reference._session(None, None, optimized=False)
assert importlib.util.find_spec("onnxruntime") is None and "onnxruntime.capi" not in sys.modules
with pytest.raises(metadata.PackageNotFoundError):
    metadata.version("onnxruntime")
"""


def test_it_works_where_onnxruntime_is_not_installed(tmp_path):
    python(ABSENT, tmp_path)


def test_with_a_gpu_the_gpu_build_counts_as_installed(monkeypatch):
    """Ultralytics would install it otherwise."""
    from importlib import metadata

    monkeypatch.setattr("onnx2triton.ort.stand_in.has_gpu", lambda: True)
    with onnx2triton.patch_onnxruntime():
        assert metadata.version("onnxruntime_gpu") == metadata.version("onnxruntime") == onnxruntime.__version__
