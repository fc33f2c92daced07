"""A folder is compiled into again, or edited, while its package is imported. Code never meets another's weights."""

import copy
import importlib
import linecache
import os
import pickle
import py_compile
import shutil
import sys
from functools import partial

import pytest

import onnx2triton
from support import RunsOn, assert_close, normal, onnxruntime_run, parse

NAME = "recompiled"
RELOAD = rf"has changed since it was imported.*importlib\.reload\({NAME}\)"


def layer(activation="Sin", seed=0):
    return parse(f"(float[n,16] x) => (y) {{ h = MatMul(x, w)  y = {activation}(h) }}", w=normal(16, 16, seed=seed))


OLD = layer()
CHANGES = {
    "code": (layer("Cos"), {}),
    "code and weights": (layer("Cos", seed=1), {}),
    "dims": (OLD, {"dims": {"n": 3}}),
    "inputs": (parse("(float[n,16] z) => (y) { y = Neg(z) }"), {}),
}


def check(model, source, rows=3):
    feed = {source.graph.input[0].name: normal(rows, 16)}
    assert_close(model.run(None, feed), onnxruntime_run(source, feed), 1e-4)


def load(package):
    return RunsOn.DEFAULT.load(package)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """It holds `OLD`, on Python's path. Bytecode is cached outside it, where a compile leaves it be."""
    onnx2triton.compile(OLD, tmp_path / NAME)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path / "bytecode"))
    yield tmp_path / NAME
    for name in [name for name in sys.modules if name.startswith(NAME)]:
        del sys.modules[name]


@pytest.fixture
def package(folder):
    return importlib.import_module(NAME)


def edit(path, old, new):
    """The file keeps its time."""
    before, text = path.stat(), path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", CHANGES)
def test_a_load_asks_for_a_reload_which_gives_the_new_model(package, folder, change):
    source, options = CHANGES[change]
    check(load(package), OLD)
    onnx2triton.compile(source, folder, **options)
    with pytest.raises(ValueError, match=RELOAD):
        package.load("cpu")
    model = load(importlib.reload(package))
    check(model, source)
    assert isinstance(model, package.Model)
    assert model.get_inputs()[0].shape[0] == options.get("dims", {}).get("n", "n")


def test_another_precision_is_another_model(folder, build):
    source, x = layer("Neg"), normal(3, 16)
    onnx2triton.compile(source, folder)
    package = importlib.import_module(NAME)
    onnx2triton.compile(source, folder, precision="bf16")
    with pytest.raises(ValueError, match=RELOAD):
        package.load("cpu")
    assert_close(load(importlib.reload(package))(x), build(source, precision="bf16")(x), tolerance=0)


def test_new_weights_for_the_same_code_need_no_reload(package, folder):
    old = load(package)
    onnx2triton.compile(layer(seed=1), folder)
    check(load(package), layer(seed=1))
    check(old, OLD)


def test_importing_anew_gives_the_new_model_too(package, folder):
    onnx2triton.compile(layer("Cos"), folder)
    del sys.modules[NAME]
    check(load(importlib.import_module(NAME)), layer("Cos"))


@pytest.mark.parametrize("reloaded", [[], [""], [".fused", ".model", ".fused", ""]], ids=["none", "package", "each"])
def test_a_loaded_model_keeps_its_answers_at_new_sizes(package, folder, reloaded):
    """It has not run yet, so none of its kernels is compiled or interpreted."""
    old, new = load(package), parse("(float[n,16] x) => (y) { y = Softmax(x) }")
    onnx2triton.compile(new, folder)
    for name in reloaded:
        importlib.reload(sys.modules[NAME + name])
    linecache.clearcache()
    for rows in (1, 70):
        check(old, OLD, rows)
    check(load(importlib.reload(package)), new)
    check(old, OLD, 300)


def test_a_loaded_model_keeps_its_kernel_where_another_takes_its_lines(package, folder):
    old = load(package)
    onnx2triton.compile(layer("Cos"), folder)
    linecache.clearcache()
    check(old, OLD)


def test_files_of_the_same_time_and_size_are_told_apart(folder):
    files = {path: path.stat() for path in (folder / "model.py", folder / "fused.py")}
    for path in files:
        py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    for activation in ("Cos", "Sin"):  # First against bytecode as pip writes it, and then against the package's own.
        for path in files:
            linecache.getlines(str(path))
        onnx2triton.compile(layer(activation, seed=1), folder)
        for path, before in files.items():
            assert path.stat().st_size == before.st_size
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        check(load(importlib.reload(importlib.import_module(NAME))), layer(activation, seed=1))


@pytest.mark.parametrize("module", ["runtime", "fused", "model", "runtime.model"])
def test_a_compile_in_the_middle_of_an_import(folder, monkeypatch, module):
    new = layer("Cos", seed=1)
    pending = {f"{NAME}.{module}": partial(onnx2triton.compile, new, folder)}

    class Overtaking:
        @staticmethod
        def find_spec(name, path, target=None):
            return pending.pop(name, lambda: None)()

    monkeypatch.setattr(sys, "meta_path", [Overtaking, *sys.meta_path])
    package = importlib.import_module(NAME)
    assert not pending
    if module in ("model", "runtime.model"):  # The old kernels are in by then.
        with pytest.raises(ValueError, match=RELOAD):
            package.load("cpu")
        importlib.reload(package)
    check(load(package), new)


def test_an_edit_takes_effect_at_a_reload(package, folder):
    old = load(package)
    edit(folder / "fused.py", "tl.sin(", "tl.cos(")
    with pytest.raises(ValueError, match=rf"fused\.py {RELOAD}"):
        package.load("cpu")
    check(load(importlib.reload(package)), layer("Cos"))
    edit(folder / "model.py", "return (y,)", "return (x,)")
    assert_close(load(importlib.reload(package))(normal(3, 16)), normal(3, 16))
    check(old, OLD)


def test_a_compile_that_discards_an_edit_is_noticed(folder):
    edit(folder / "fused.py", "tl.sin(", "tl.cos(")
    package = importlib.import_module(NAME)
    onnx2triton.compile(OLD, folder, force=True)
    with pytest.raises(ValueError, match=RELOAD):
        package.load("cpu")
    check(load(importlib.reload(package)), OLD)


def test_a_failed_reload_leaves_no_old_code_to_load(package, folder):
    onnx2triton.compile(layer("Cos", seed=1), folder)
    edit(folder / "model.py", "def run", "def  def run")
    with pytest.raises(SyntaxError):
        importlib.reload(package)
    with pytest.raises(ValueError, match=RELOAD):
        package.load("cpu")
    edit(folder / "model.py", "def  def run", "def run")
    check(load(importlib.reload(package)), layer("Cos", seed=1))


@pytest.mark.parametrize("names", [["model.py"], ["fused.py"], ["manifest.json", "weights.safetensors"]], ids=str)
def test_files_of_two_packages_do_not_load_as_one(folder, tmp_path, names):
    onnx2triton.compile(layer("Cos", seed=1), tmp_path / "other")
    for name in names:
        shutil.copy(tmp_path / "other" / name, folder)
    with pytest.raises(ValueError, match=r"\.py: it was compiled for another package"):
        importlib.import_module(NAME).load("cpu")


@pytest.mark.parametrize("new", [layer("Cos"), layer(seed=1)], ids=["code", "weights"])
def test_a_pickle_never_turns_into_another_model(package, folder, new):
    old = package.load("cpu")
    pickled = pickle.dumps(old)
    onnx2triton.compile(new, folder)
    importlib.reload(package)
    for unpickle in (lambda: pickle.loads(pickled), lambda: copy.deepcopy(old)):
        with pytest.raises(ValueError, match="not the one that this model was loaded from"):
            unpickle()
    check(pickle.loads(pickle.dumps(package.load("cpu"))), new)
    onnx2triton.compile(OLD, folder)
    importlib.reload(package)
    check(pickle.loads(pickled), OLD)


def test_a_reload_leaves_a_package_of_a_longer_name_alone(package, folder):
    onnx2triton.compile(OLD, folder.with_name(f"{NAME}2"))
    importlib.invalidate_caches()
    kernels = importlib.import_module(f"{NAME}2.fused")
    importlib.reload(package)
    assert importlib.import_module(f"{NAME}2.fused") is kernels
