"""A session compiles a model once, and never runs a package that is stale or damaged."""

import errno
import gc
import os
import py_compile
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

import onnx2triton.codegen
from onnx2triton import InferenceSession
from support import assert_close, normal, parse

pytestmark = pytest.mark.usefixtures("cache")


def shift(seed=0):
    return parse("(float[n,64] x) => (y) { y = Add(x, w) }", w=normal(64, seed=seed))


SHIFT = shift().SerializeToString()


def check(source=SHIFT, seed=0):
    session = InferenceSession(source, device="cpu")
    assert_close(session.run(None, {"x": normal(3, 64)}), [normal(3, 64) + normal(64, seed=seed)])
    return session


def entry(cache):
    (seal,) = cache.glob("packages/*/seal")
    return seal.parent


def test_the_key_is_the_content_and_the_precision(tmp_path, compiled):
    path = tmp_path / "shift.onnx"
    path.write_bytes(SHIFT)
    check(path)
    check(SHIFT)
    assert len(compiled) == 1
    onnx.save(shift(seed=1), path)
    check(path, seed=1)
    InferenceSession(path, device="cpu", precision="fp16")
    assert len(compiled) == 3


def test_side_files_are_part_of_the_key(tmp_path, compiled):
    path = tmp_path / "shift.onnx"
    onnx.save(shift(), path, save_as_external_data=True, location="side", size_threshold=0)
    check(path)
    check(path)
    (tmp_path / "side").write_bytes(normal(64, seed=1).tobytes())
    check(path, seed=1)
    assert len(compiled) == 2


def test_the_compilers_code_is_part_of_the_key(tmp_path):
    root, copy = Path(onnx2triton.codegen.__file__).parents[1], tmp_path / "onnx2triton"
    shutil.copytree(Path(onnx2triton.__file__).parent, copy, dirs_exist_ok=True)
    for folder in ("codegen", "kernels", "runtime"):
        shutil.copytree(root / folder, copy / folder, dirs_exist_ok=True)
    (tmp_path / "shift.onnx").write_bytes(SHIFT)
    code = "from onnx2triton.cache import _key, Options; from onnx2triton.codegen.frontend.read import read\n"
    code += "print(_key(read('shift.onnx'), Options()))"

    def key():
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    keys = [key(), key()]
    for edited in ("codegen/lower/ops/binary.py", "kernels/matmul/tiled.py"):
        (copy / edited).write_text((copy / edited).read_text() + "\n")
        keys.append(key())
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_it_is_in_the_users_cache_folder_by_default(tmp_path, monkeypatch):
    monkeypatch.delenv("ONNX2TRITON_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable, folder in (("", ".cache"), (str(tmp_path / "xdg"), "xdg")):
        monkeypatch.setenv("XDG_CACHE_HOME", variable)
        check()
        assert (entry(tmp_path / folder / "onnx2triton") / "package/model.py").is_file()


def flip_last_byte(path):
    path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 0x40]))


def die_while_writing(folder):
    (folder / "seal").unlink()
    (folder / "package").rename(folder / ".package-half")


def spoil_bytecode(folder):
    py_compile.compile(folder / "package/model.py", invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
    os.truncate(next(folder.glob("package/__pycache__/model.*")), 40)


DAMAGE = {
    "a bit of a weight": lambda folder: flip_last_byte(folder / "package/weights.safetensors"),
    "an empty manifest": lambda folder: os.truncate(folder / "package/manifest.json", 0),
    "a lost file": lambda folder: (folder / "package/fused.py").unlink(),
    "half a seal": lambda folder: os.truncate(folder / "seal", 70),
    "a writer that died": die_while_writing,
    "half the bytecode": spoil_bytecode,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(damage, cache, compiled, tmp_path, monkeypatch):
    check()
    # Under a new path, as for a new process, the package is not yet imported.
    moved = cache.rename(tmp_path / "moved")
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(moved))
    DAMAGE[damage](entry(moved))
    check()
    check()
    assert len(compiled) == 2
    assert sorted(path.name for path in entry(moved).iterdir()) == ["name", "package", "seal"]


def test_a_session_outlives_the_cache(cache):
    session = InferenceSession(SHIFT, device="cpu")
    shutil.rmtree(cache)
    assert_close(session.run(None, {"x": normal(3, 64)}), [normal(3, 64) + normal(64)])


def test_threads_compile_once_between_them(compiled):
    ready = threading.Barrier(6)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda _: (ready.wait(), check()), range(6)))
    assert len(compiled) == 1


WORKER = """if True:
    import sys, time
    import numpy as np, onnx2triton.cache, onnx2triton.runtime.model
    build = onnx2triton.cache.build
    onnx2triton.cache.build = lambda *args: print("compiling", flush=True) or time.sleep(0.5) or build(*args)
    print("ready", flush=True)
    input()
    session = onnx2triton.InferenceSession("shift.onnx", device="cpu")
    print(session.run(None, {"x": np.zeros((1, 64), np.float32)})[0][0, 0])"""


def test_processes_compile_once_between_them(tmp_path):
    (tmp_path / "shift.onnx").write_bytes(SHIFT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], cwd=tmp_path, **pipes) for _ in range(2)]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 2
    for worker in workers:
        print(file=worker.stdin, flush=True)
    printed = sorted(worker.communicate()[0].split() for worker in workers)
    assert printed == [[str(normal(64)[0])], ["compiling", str(normal(64)[0])]]


def test_a_cache_that_cannot_be_made_gives_way_to_a_temporary_folder(cache, tmp_path, monkeypatch):
    cache.touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.warns(UserWarning, match="cannot be cached.*ONNX2TRITON_CACHE_DIR"):
        session = check()
    assert len(list(tmp_path.glob("onnx2triton-*"))) == 1
    del session
    gc.collect()
    assert not list(tmp_path.glob("onnx2triton-*"))


def test_so_does_a_cache_on_a_full_disk(cache, compiled, monkeypatch):
    save = Path.write_bytes

    def save_elsewhere(path, content):
        if path.is_relative_to(cache):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(path, content)

    monkeypatch.setattr(Path, "write_bytes", save_elsewhere)
    with pytest.warns(UserWarning, match="No space left"):
        check()
    assert len(compiled) == 1


def test_reading_an_entry_needs_no_lock(cache, compiled):
    check()
    # Permissions would not stop root. A folder in the lock's place stops anyone from opening it.
    entry(cache).with_suffix(".lock").mkdir()
    check()
    assert len(compiled) == 1
