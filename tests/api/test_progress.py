"""A long compile says so on a terminal, and nowhere else."""

import io
import threading

import onnx
import pytest

from onnx2triton import CompileError, InferenceSession
from onnx2triton.runtime import progress
from support import parse

pytestmark = pytest.mark.usefixtures("cache")

HANG_SECONDS = 300


class Stream(io.StringIO):
    def __init__(self, monkeypatch, quiet_seconds, is_terminal=True):
        super().__init__()
        self.isatty, self.flushed = lambda: is_terminal, threading.Event()
        monkeypatch.setattr("sys.stderr", self)
        monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)

    def flush(self):
        self.flushed.set()

    def is_wiped(self):
        *_, line, blank, after = self.getvalue().split("\r")
        return (blank, after) == (" " * len(line), "")


@pytest.fixture
def path(tmp_path):
    onnx.save(parse("(float[n] x) => (y) { y = Neg(x) }"), tmp_path / "neg\x1b.onnx")
    return tmp_path / "neg\x1b.onnx"


def test_only_the_first_session_says_that_it_compiles(monkeypatch, path):
    stream = Stream(monkeypatch, 0)
    InferenceSession(path, device="cpu")
    said = stream.getvalue()
    assert "\ronnx2triton: Compiling neg\\x1b.onnx [########            ] 3/7" in said
    assert stream.is_wiped()
    InferenceSession(path, device="cpu")
    assert stream.getvalue() == said


@pytest.mark.parametrize(("quiet_seconds", "is_terminal"), [(0, False), (HANG_SECONDS, True)])
def test_a_file_hears_nothing_and_a_quick_compile_says_nothing(monkeypatch, path, quiet_seconds, is_terminal):
    stream = Stream(monkeypatch, quiet_seconds, is_terminal)
    InferenceSession(path, device="cpu")
    assert stream.getvalue() == ""


def test_a_refusal_wipes_the_line(monkeypatch):
    stream = Stream(monkeypatch, 0)
    with pytest.raises(CompileError):
        InferenceSession(parse("(float[n] x) => (y) { y = com.acme.Odd(x) }").SerializeToString(), device="cpu")
    assert stream.is_wiped()


def test_it_shows_before_the_first_step_ends_and_fits_on_one_line(monkeypatch):
    stream = Stream(monkeypatch, 0.001)
    with progress.progress("long " * 50, 2):
        assert stream.flushed.wait(HANG_SECONDS)
    assert len(stream.getvalue().split("\r")[1]) == 79
    assert stream.is_wiped()
