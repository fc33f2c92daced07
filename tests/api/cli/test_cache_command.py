"""`onnx2triton cache` shows the sessions' cache, and clears it."""

import os
import re
from datetime import datetime

import onnx
import pytest

from onnx2triton import InferenceSession
from onnx2triton.cache_folder import Entry, entries
from support import assert_close, normal, parse

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def sessions(tmp_path):
    onnx.save(parse("(float[n] x) => (y) { y = Neg(x) }"), path := tmp_path / "neg.onnx")
    return [InferenceSession(path, device="cpu", precision=precision) for precision in ("fp32", "fp16")]


def test_it_shows_each_entry_and_the_total(sessions, run, cache, monkeypatch):
    monkeypatch.setenv("ONNX2TRITON_CACHE_SIZE", "1.5GB")
    *_, older = entries()
    os.utime(older.folder / "seal", (then := datetime(2026, 3, 2, 9, 41).timestamp(), then))
    folder, _, first, second, total = run("cache").stdout.splitlines()
    assert folder == str(cache)
    assert first.split()[:3] == ["neg.onnx", "graph", "fp16"]
    assert re.fullmatch(r" +neg.onnx +graph +fp32 +[\d.]+ [kM]B +2026-03-02 09:41", second)
    assert re.fullmatch(r"2 models, [\d.]+ [kM]B, with a limit of 1.5 GB.", total)
    found = run("cache", "--json").json
    assert found["bytes"] == sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())
    assert found["limit"] == 15 * 10**8


def test_clearing_spares_a_writer_and_breaks_no_session(sessions, run, cache):
    busy, _ = entries()
    with busy.locked():
        assert re.search("Removed 1 model, .* in use, and are kept", run("cache", "--clear").stdout)
    assert [each["key"] for each in run("cache", "--clear", "--json").json["cleared"]] == [busy.folder.name]
    assert not [*cache.glob("packages/*")]
    assert_close(sessions[0].run(None, {"x": normal(3)}), [-normal(3)])


def test_no_cache_is_an_empty_one(run, cache):
    assert "0 models, 0 B, with a limit of 20 GB." in run("cache", "--clear").stdout
    assert not cache.exists()


def test_refusals(sessions, run, cache, monkeypatch):
    def refuse(entry):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Entry, "remove", refuse)
    (file := cache / "file").touch()
    for variable, value, message in [
        ("ONNX2TRITON_CACHE_SIZE", "1GB", "cannot remove .*: Permission denied"),
        ("ONNX2TRITON_CACHE_DIR", str(file), "cannot read the cache in .*: Not a directory"),
        ("ONNX2TRITON_CACHE_SIZE", "lots", "ONNX2TRITON_CACHE_SIZE must be a size"),
    ]:
        monkeypatch.setenv(variable, value)
        done = run("cache", "--clear")
        assert done.returncode == 1 and re.match(f"error: {message}", done.stderr)
