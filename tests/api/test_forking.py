"""A forked child works or is told why it cannot, whatever the parent's other threads were doing. It never hangs."""

import gc
import multiprocessing
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import triton.language as tl

import onnx2triton
from onnx2triton import InferenceSession
from support import assert_close, normal, parse

pytestmark = [pytest.mark.usefixtures("cache"), pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]

HANG_SECONDS = 300
LOOKUP = parse("(int64[n] i) => (y) { rows = Gather(table, i)  y = Neg(rows) }", table=normal(9, 4))
BOUND = parse("(float[2] x, int64[1] axes) => (y) { y = Unsqueeze(x, axes) }")


def in_child(work):
    """What `work` returns or raises in a forked child."""
    ours, theirs = multiprocessing.Pipe()

    def report():
        try:
            theirs.send(work())
        except Exception as error:
            theirs.send(error)

    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    theirs.close()
    try:
        assert ours.poll(HANG_SECONDS), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@contextmanager
def stopped_in(owner, name, work):
    """While another thread does `work`, and stands still just after its first call of this function."""
    arrived, released, function = threading.Event(), threading.Event(), getattr(owner, name)

    def stopping(*args, **kwargs):
        result = function(*args, **kwargs)
        if threading.current_thread() is thread and not arrived.is_set():
            arrived.set()
            released.wait()
        return result

    thread = threading.Thread(target=work)
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(owner, name, stopping)
        thread.start()
        try:
            assert arrived.wait(HANG_SECONDS)
            yield
        finally:
            released.set()
            thread.join()


def test_garbage_is_collected_as_before_in_a_child_forked_while_compiling(tmp_path):
    before = gc.get_threshold()
    with stopped_in(gc, "set_threshold", lambda: onnx2triton.compile(LOOKUP, tmp_path / "lookup")):
        assert gc.get_threshold() != before and in_child(gc.get_threshold) == before


def test_in_the_middle_of_a_call(build):
    """The other thread holds the model's lock and Triton's, has patched Triton, and has met a bad index."""
    package, other = build(LOOKUP).package, build("(float[n] x) => (y) { y = Abs(x) }").package
    busy, idle, unpatched = package.load("cpu"), other.load("cpu"), tl.load

    def call_with_a_bad_index():
        with pytest.raises(IndexError):
            busy([99])

    def work():
        return [np.array(tl.load is unpatched), busy([1, 2]), package.load("cpu")([3]), idle([-1])]

    with stopped_in(package.runtime.cpu.interpreter, "interpret", call_with_a_bad_index):
        assert tl.load is not unpatched
        found = in_child(work)
    assert_close(found, [np.array(True), -normal(9, 4)[[1, 2]], -normal(9, 4)[[3]], np.float32([1])])
    assert_close(busy([4]), -normal(9, 4)[[4]])


def test_in_the_middle_of_a_warm_up(build):
    """Its calls are only recorded, and the child's must run."""
    model = build(LOOKUP).package.load("cpu")
    with stopped_in(torch, "ones", lambda: model.warmup(n=2)):
        assert_close(in_child(lambda: model([1, 2])), -normal(9, 4)[[1, 2]])


def test_after_torch_has_started_its_threads(build):
    model, x = build("(float[m,n] x) => (y) { y = Neg(x) }").package.load("cpu"), normal(512, 512)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert_close(model(x), -x)
        assert_close(in_child(lambda: model(x)), -x)
    finally:
        torch.set_num_threads(threads)


def test_a_child_compiles_and_loads_as_any_process_does():
    InferenceSession(BOUND.SerializeToString(), device="cpu")
    found = in_child(lambda: InferenceSession(LOOKUP.SerializeToString(), device="cpu").run(None, {"i": [5]}))
    assert_close(found, [-normal(9, 4)[[5]]])


def test_in_the_middle_of_a_sessions_compile(tmp_path):
    """The other thread holds the session's lock and the cache's."""
    session = InferenceSession(BOUND.SerializeToString(), device="cpu")

    def run(axis):
        return session.run(None, {"x": normal(2), "axes": np.array([axis])})

    run(0)
    with stopped_in(onnx2triton.cache, "build", lambda: run(1)):
        assert_close(in_child(lambda: run(0)), [normal(2)[None]])
        for work in (
            lambda: run(1),
            lambda: InferenceSession(LOOKUP.SerializeToString(), device="cpu"),
            lambda: onnx2triton.backend.prepare(LOOKUP),
            lambda: onnx2triton.compile(LOOKUP, tmp_path / "pkg"),
        ):
            error = in_child(work)
            assert isinstance(error, RuntimeError) and "forked while another thread was compiling" in str(error)
    assert_close(run(1), [normal(2)[:, None]])


def assert_told_to_spawn(model):
    for work in (lambda: model([1]), lambda: model.enqueue([1]), lambda: model.warmup(n=1), model.wait):
        error = in_child(work)
        assert isinstance(error, RuntimeError) and "CUDA does not work in a forked process" in str(error)
    assert in_child(model.close) is None


def test_a_model_that_claims_a_gpu_is_refused(build, monkeypatch):
    model = build(LOOKUP).package.load("cpu")
    monkeypatch.setattr(type(model), "device", torch.device("cuda", 0))
    assert_told_to_spawn(model)


@pytest.mark.gpu
def test_a_model_on_a_gpu_is_refused_and_goes_on_in_the_parent(build):
    package = build(LOOKUP).package
    model = package.load("cuda")
    for _ in range(3):
        model([1])
    assert_told_to_spawn(model)
    assert "'spawn'" in str(in_child(lambda: package.load("cuda")))
    assert_close(model([2]), -normal(9, 4)[[2]])
