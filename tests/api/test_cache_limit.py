"""The cache stays under its limit, deletes only what is its own, and breaks no session by it."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import onnx2triton.cache
from onnx2triton import CompileError, InferenceSession
from onnx2triton.cache_folder import Entry, entries, size_limit, trim
from support import assert_close, normal, parse

pytestmark = pytest.mark.usefixtures("cache")

LIMIT = "ONNX2TRITON_CACHE_SIZE"
KEY = "0123456789abcdef" * 4


def opened(seed=0, width=64):
    model = parse(f"(float[n,{width}] x) => (y) {{ y = Add(x, w) }}", w=normal(width, seed=seed))
    return InferenceSession(model.SerializeToString(), device="cpu")


def check(session, seed=0, width=64):
    assert_close(session.run(None, {"x": normal(3, width)}), [normal(3, width) + normal(width, seed=seed)])


def names(cache):
    return sorted(path.name for path in (cache / "packages").iterdir())


@pytest.mark.parametrize(
    ("given", "limit"),
    [("", 20 * 10**9), ("0", 0), ("1234", 1234), (" 1.5 gb", 15 * 10**8), ("2MiB", 2**21), ("Unlimited", None)],
)
def test_the_limit_is_a_size(monkeypatch, given, limit):
    monkeypatch.setenv(LIMIT, given)
    assert size_limit() == limit


@pytest.mark.parametrize("given", ["-1", "much", "10 XB", "1e9", "nan"])
def test_a_bad_limit_is_refused(monkeypatch, given):
    monkeypatch.setenv(LIMIT, given)
    with pytest.raises(CompileError, match=f"{LIMIT} must be a size such as .*, not '{given}'"):
        opened()


def test_what_was_used_least_recently_goes(cache, compiled, monkeypatch):
    sessions = [opened(0), opened(1)]
    monkeypatch.setenv(LIMIT, str(sum(entry.size() for entry in entries()) * 5 // 4))
    opened(0)
    sessions.append(opened(2))
    assert len(names(cache)) == 2
    opened(0), opened(2)
    assert len(compiled) == 3
    for seed, session in enumerate(sessions):
        check(session, seed)


def test_a_model_that_is_over_the_limit_runs_and_evicts_nothing(cache, monkeypatch):
    opened()
    (small,) = entries()
    monkeypatch.setenv(LIMIT, str(small.size() + 2**17))
    with pytest.warns(UserWarning, match=f"cannot be cached .it takes .* raise {LIMIT}"):
        large = opened(width=2**16)
    assert names(cache) == [small.folder.name]
    check(large, width=2**16)


@pytest.mark.filterwarnings("error")
def test_with_no_room_a_session_still_compiles_its_variants(cache, monkeypatch):
    monkeypatch.setenv(LIMIT, "0")
    model = parse("(float[2] x, int64[1] axes) => (y) { y = Unsqueeze(x, axes) }")
    session = InferenceSession(model.SerializeToString(), device="cpu")
    for axis in (0, 1, 0):
        assert_close(session.run(None, {"x": normal(2), "axes": np.array([axis])}), [np.expand_dims(normal(2), axis)])
        assert names(cache) == []


def test_a_session_whose_entry_is_dropped_as_it_loads_compiles_again(cache, compiled, monkeypatch):
    """The second time it holds the lock, and another process passes over it."""
    opened()
    imported, left = onnx2triton.cache.import_package, []

    def import_and_lose(folder):
        module = imported(folder)
        if left:
            subprocess.run([sys.executable, "-c", "from onnx2triton.cache_folder import trim; trim(0)"], check=True)
        else:
            trim(0)
        left.append(folder.exists())
        return module

    monkeypatch.setattr(onnx2triton.cache, "import_package", import_and_lose)
    check(opened())
    assert (left, len(compiled)) == ([False, True], 2)


def test_an_entry_that_is_used_during_a_trim_is_kept():
    opened()
    (entry,) = entries()
    os.utime(entry.folder / "seal", (1, 1))
    opened()
    assert not entry.drop(last_use=1)
    assert entry.is_whole()


def test_what_killed_writers_left_goes_and_what_a_live_one_has_stays(cache):
    live = Entry.of("f" * 64)
    (Entry.of(KEY).folder / ".package.onnx2triton/new").mkdir(parents=True)
    Entry.of("e" * 64).folder.with_suffix(".lock").touch()
    with live.locked():
        live.folder.mkdir()
        opened()
        (whole,) = cache.glob("packages/*/seal")
        assert names(cache) == sorted([whole.parent.name, live.folder.name, f"{live.folder.name}.lock"])


def test_only_what_is_ours_is_deleted(cache, tmp_path):
    opened()
    (ours,) = entries()
    packages, elsewhere = cache / "packages", shutil.copytree(ours.folder, tmp_path / ours.folder.name)
    shutil.copytree(ours.folder, packages / "my_copy")
    (packages / ("a" * 64)).symlink_to(elsewhere)
    for path in ("../notes", "b" * 64, f"{'c' * 64}.lock", f"{'d' * 64}/notes", f"{KEY}/package/setup.py"):
        (packages / path).parent.mkdir(parents=True, exist_ok=True)
        (packages / path).write_text("mine")
    theirs = {path for path in tmp_path.rglob("*") if not path.is_relative_to(ours.folder)}
    trim(0)
    assert {*tmp_path.rglob("*")} == theirs


def test_a_cache_that_cannot_be_changed_serves_what_it_holds(cache, compiled, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError(30, "Read-only file system")

    opened()
    monkeypatch.setenv(LIMIT, "0")
    with monkeypatch.context() as read_only:  # Permissions would not stop root.
        read_only.setattr(os, "utime", refuse)
        read_only.setattr(Entry, "locked", refuse)
        check(opened())
        assert len(compiled) == 1
        with pytest.warns(UserWarning, match="cannot be cached.*Read-only"):
            check(opened(1), 1)
    assert len(names(cache)) == 1
