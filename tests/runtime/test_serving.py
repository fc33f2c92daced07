"""Calls that do not wait, closing, pickling, and the memory of inputs and outputs."""

import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

from support import RunsOn, assert_close, normal, parse

TABLE = normal(10, 4)
LOOKUP = parse("(int64[n] i) => (y) { rows = Gather(table, i)  y = Softmax(rows) }", table=TABLE)


def looked_up(indices):
    return torch.tensor(TABLE[indices]).softmax(1).numpy()


def on_device(model, values):
    return torch.tensor(values, device=model.device)


def test_an_enqueued_bad_index_is_raised_by_the_next_call_that_waits(build):
    model = build(LOOKUP).model
    for waiting in (lambda: model([1]), model.wait):
        model.enqueue(on_device(model, [3, 10]))
        good = model.enqueue(i=on_device(model, [2, -1]))
        with pytest.raises(IndexError, match="index 10 is out of range"):
            waiting()
        assert_close(good.cpu().numpy(), looked_up([2, -1]))
        assert_close(model([5]), looked_up([5]))


def test_what_would_wait_cannot_be_enqueued(build):
    with pytest.raises(TypeError, match="'i' must be a torch tensor on"):
        build(LOOKUP).model.enqueue(np.array([1]))
    model = build("(float[n] x) => (y) { y = NonZero(x) }").model
    with pytest.raises(ValueError, match="reads sizes back"):
        model.enqueue(on_device(model, [0.0, 1.0]))


def test_closing_lets_go_of_everything_but_the_outputs(build):
    with build(LOOKUP).model as model:
        y = model(on_device(model, [4]))
        weights = [*map(weakref.ref, RunsOn.device_of(model).weights.values())]
    assert weights and not any(weight() is not None for weight in weights)
    assert_close(y.cpu().numpy(), looked_up([4]))
    for use in (lambda: model([1]), lambda: model.enqueue(y), lambda: model.warmup(n=1)):
        with pytest.raises(ValueError, match="closed"):
            use()
    model.close()


def test_a_pickle_refers_to_the_package(build):
    folder = build(LOOKUP).folder
    dump = f"import {folder.name} as pkg, pickle, sys; sys.stdout.buffer.write(pickle.dumps(pkg.load('cpu')))"
    pickled = subprocess.check_output([sys.executable, "-c", dump], cwd=folder.parent)
    assert TABLE.tobytes()[:16] not in pickled
    with pytest.MonkeyPatch.context() as patches:
        patches.syspath_prepend(folder.parent)
        model = pickle.loads(pickled)
    assert model.device.type == "cpu"
    assert_close(model([7]), looked_up([7]))


def test_arrays_of_any_size_pass_through_the_staging_buffer(build, monkeypatch):
    model = build("(float[n] x, bool[m] b) => (y, c) { y = Neg(x)  c = Not(b) }")
    monkeypatch.setattr(f"{model.package.__name__}.runtime.io.staging.MAX_BYTES", 2**18)
    sizes = [(0, 0), (3, 5), (20_000, 1), (70_000, 3), (3, 5)]
    results = [model(normal(n), normal(m) > 0) for n, m in sizes]
    for (n, m), (y, c) in zip(sizes, results, strict=True):
        assert_close(y, -normal(n), tolerance=0)
        assert_close(c, normal(m) <= 0)


@pytest.mark.parametrize("length", [0, 3, 8])
def test_outputs_that_share_an_allocation_are_each_aligned(build, length):
    model = build("(float[n] x) => (a, b, c, d) { a = Neg(x)  b = Abs(x)  c = Relu(x)  d = Floor(x) }")
    model.check(normal(length))
    assert all(each.data_ptr() % 16 == 0 for each in model(on_device(model.model, normal(length))))


@pytest.mark.parametrize("make", [torch.Tensor.to_sparse, lambda x: x.to("meta")])
def test_a_tensor_with_no_dense_values_is_named(build, make):
    with pytest.raises(TypeError, match="'i' must be a dense tensor"):
        build(LOOKUP)(make(torch.tensor([1])))
