"""A package is written whole or not at all, whenever the compile stops."""

import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import onnx2triton
from onnx2triton.codegen import pipeline
from onnx2triton.codegen.package import write
from support import normal, parse

OLD = parse("(float[n] x) => (y) { y = Relu(x) }")
NEW = parse("(float[n,1] x) => (y) { y = Mul(x, w) }", w=normal(2**16))

# One child for each step that changes the disk, which kills itself just before that step.
KILLER = """
import itertools, os, shutil, signal, sys
import onnx2triton
from onnx2triton.codegen.package import atomic_dir

if sys.argv[1] == "renames":
    atomic_dir._exchanged = lambda *folders: False
for step in itertools.count():
    shutil.copytree("old", f"{step}/pkg")
    if not (child := os.fork()):
        steps = itertools.count()

        def die(event, args):
            name = os.path.basename(str(args[0])) if args else ""
            changes = event in ("os.mkdir", "os.rename", "os.rmdir", "ctypes.dlsym", "shutil.rmtree")
            if changes or (event in ("open", "os.remove") and name in ("lock", "weights.safetensors")):
                if (event != "os.mkdir" or name not in ("kernels", "runtime")) and next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(die)
        onnx2triton.compile("new.onnx", f"{step}/pkg")
        os._exit(0)
    if not os.WIFSIGNALED(status := os.waitpid(child, 0)[1]):
        sys.exit(os.WEXITSTATUS(status))
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def packages(tmp_path):
    for model, name in ((OLD, "old"), (NEW, "new")):
        onnx2triton.compile(model, tmp_path / name)
    return [contents(tmp_path / "old"), contents(tmp_path / "new")]


@pytest.mark.parametrize("way", ["exchange", "renames"])
def test_a_kill_at_any_step_leaves_a_whole_package(tmp_path, packages, way):
    (tmp_path / "new.onnx").write_bytes(NEW.SerializeToString())
    subprocess.run([sys.executable, "-c", KILLER, way], cwd=tmp_path, check=True)
    found = set()
    for folder in tmp_path.glob("[0-9]*"):
        assert way == "renames" or contents(folder / "pkg") in packages
        # Even a compile that is refused clears up, and puts back a package that was between two renames.
        with pytest.raises(onnx2triton.CompileError, match="is empty"):
            onnx2triton.compile(b"", folder / "pkg")
        assert names(folder) == ["pkg"]
        found.add(packages.index(contents(folder / "pkg")))
    assert found == {0, 1}


@pytest.mark.parametrize("room", [100, 2**17], ids=["in_the_code", "in_the_weights"])
def test_a_write_that_runs_out_of_room_leaves_the_earlier_package(tmp_path, packages, room):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(onnx2triton.CompileError, match=r"cannot write .*old.*too large"):
            onnx2triton.compile(NEW, tmp_path / "old")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (names(tmp_path), contents(tmp_path / "old")) == (["new", "old"], packages[0])


def test_compiles_into_one_folder_take_turns(tmp_path, packages):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda model: onnx2triton.compile(model, tmp_path / "old"), [OLD, NEW] * 4))
    assert names(tmp_path) == ["new", "old"]
    assert contents(tmp_path / "old") in packages


def test_another_compile_is_not_taken_for_an_edit(tmp_path, packages, monkeypatch):
    manifest_section, others = write.manifest_section, []

    def overtaken(*args):
        monkeypatch.undo()
        section = manifest_section(*args)
        others.append(pool.submit(onnx2triton.compile, NEW, tmp_path / "old"))
        wait(others, timeout=1)
        return section

    monkeypatch.setattr(write, "manifest_section", overtaken)
    with ThreadPoolExecutor(1) as pool:
        onnx2triton.compile(OLD, tmp_path / "old")
        others[0].result()
    assert contents(tmp_path / "old") in packages


def test_an_edit_needs_force_and_a_link_is_not_ours(tmp_path, packages):
    (tmp_path / "old/fused.py").write_text("# mine")
    with pytest.raises(onnx2triton.CompileError, match=r"edits in fused\.py.*--force"):
        onnx2triton.compile(NEW, tmp_path / "old")
    onnx2triton.compile(NEW, tmp_path / "old", force=True)
    assert contents(tmp_path / "old") == packages[1]
    (tmp_path / "old/data").symlink_to(tmp_path / "new")
    with pytest.raises(onnx2triton.CompileError, match="holds data"):
        onnx2triton.compile(OLD, tmp_path / "old", force=True)


def test_a_file_that_arrives_during_the_compile_is_kept(tmp_path, packages, monkeypatch):
    lower = pipeline.lower
    monkeypatch.setattr(pipeline, "lower", lambda *args: shutil.copy(__file__, tmp_path / "old") and lower(*args))
    with pytest.raises(onnx2triton.CompileError, match="holds test_destination"):
        onnx2triton.compile(NEW, tmp_path / "old")
    assert contents(tmp_path / "old").items() > packages[0].items()


def test_an_edit_made_during_the_compile_is_kept(tmp_path, packages, monkeypatch):
    lower, edited = pipeline.lower, tmp_path / "old/fused.py"
    monkeypatch.setattr(pipeline, "lower", lambda *args: edited.write_text("# mine") and lower(*args))
    with pytest.raises(onnx2triton.CompileError, match=r"edits in fused\.py"):
        onnx2triton.compile(NEW, tmp_path / "old")
    assert edited.read_text() == "# mine"


@pytest.mark.parametrize(
    ("name", "instead"),
    [("class", "class_"), ("3d", "model_3d"), ("\ufb01ne", "fine"), ("torch", "torch_model"), ("json", "json_model")],
)
def test_a_name_that_would_not_import_gets_one_that_does(tmp_path, name, instead):
    with pytest.raises(onnx2triton.CompileError, match=f"try '{instead}'"):
        onnx2triton.compile(OLD, tmp_path / name)
    onnx2triton.compile(OLD, tmp_path / instead)
