"""Buckets, the cache of executables, and what a warm-up promises."""

import importlib
import io
import itertools

import numpy as np
import pytest

from onnx2triton.runtime import progress
from onnx2triton.runtime.cuda.variants import variant_of
from onnx2triton.runtime.execution.executables import MAX_EXECUTABLES, Bucket, ExecutableCache
from onnx2triton.runtime.execution.warmup import sample_sizes
from support import RunsOn, normal, parse

LAYERS = parse(
    "(float[batch,seq,16] x) => (y) { a = MatMul(x, w)  b = Softmax<axis=1>(a)  y = MatMul(b, w) }", w=normal(16, 16)
)
REPEATED = parse(
    """(float[n] x, int64[1] times) => (y) {
        count = Abs(times)  many = Tile(x, count)  rows = Unsqueeze(many, last)  y = MatMul(rows, w)
    }""",
    last=[1],
    w=normal(1, 8),
)


def bucket(*capacities):
    return Bucket(print, False, capacities)


def watch_compiles(model):
    """The set of kernels that the device is asked to compile ahead, and a function that gives those of a call."""
    device, ahead = RunsOn.device_of(model.model), set()
    compile_ahead = device.compile

    def kernels(executables):
        return {variant_of(launch) for executable in executables for launch in executable.launches}

    def of_call(*inputs):
        with device.watched() as executables:
            model.check(*inputs)
        return kernels(executables), executables

    device.compile = lambda executables: (ahead.update(kernels(executables)), compile_ahead(executables))
    return ahead, of_call


def test_samples_are_the_top_of_each_power_of_two():
    samples = sample_sizes({"a": range(3, 21), "b": [7]})
    assert [(each["a"], each["b"]) for each in samples] == [(20, 7), (16, 7), (8, 7), (4, 7), (3, 7)]
    assert [each["side"] for each in sample_sizes({"side": range(96, 400, 96)})] == [384, 192, 96]
    assert sample_sizes({}) == [{}]


def test_the_least_recently_used_executable_goes_and_warmed_ones_stay():
    executables = ExecutableCache()
    executables.keep({bucket(-1): "warmed"}, [], [bucket(-1)])
    for size in range(2 * MAX_EXECUTABLES):
        executables.add(bucket(size), size)
        assert executables.find(bucket(0)) == 0
    found = [executables.find(bucket(size)) for size in range(-1, 2 * MAX_EXECUTABLES)]
    assert [each for each in found if each is not None] == [
        "warmed",
        0,
        *range(MAX_EXECUTABLES + 1, 2 * MAX_EXECUTABLES),
    ]


def test_the_smallest_compiled_bucket_serves():
    executables = ExecutableCache()
    executables.keep(dict.fromkeys([bucket(64, 64), bucket(8, 16), bucket(16, 4)]), [bucket(64, 256)], [bucket(4, 0)])
    asked = [(4, 8), (16, 2), (16, 8), (8, 128), (8, 0), (2, 8), (128, 8)]
    served = [(8, 16), (16, 4), (64, 64), (64, 256), (16, 0), (2, 8), (128, 8)]
    assert [executables.serving(bucket(*each)).capacities for each in asked] == served


def test_no_call_in_the_ranges_needs_a_new_executable(build_for_gpu):
    model = build_for_gpu(LAYERS)
    ahead, of_call = watch_compiles(model)
    model.model.warmup(batch=range(1, 4), seq=range(5, 20))
    compiled, warmed = set(ahead), set(RunsOn.device_of(model.model).executables.warmed.values())
    model.check(normal(9, 33, 16))  # This outgrows the arena.
    for batch, seq in itertools.product((1, 2, 3), (5, 9, 17, 19)):
        kernels, executables = of_call(normal(batch, seq, 16))
        assert kernels <= compiled and warmed.issuperset(executables)


def test_a_size_that_is_read_back_needs_no_new_kernel(build_for_gpu):
    model = build_for_gpu(REPEATED)
    ahead, of_call = watch_compiles(model)
    model.model.warmup(lambda n: (normal(n), [2]), n=range(1, 9))
    compiled = set(ahead)
    for n, times in [(1, 1), (7, 3), (3, 0), (8, 100), (5, 3000)]:
        assert of_call(normal(n), np.array([times]))[0] <= compiled


def test_a_count_of_zero_needs_no_new_kernel(build_for_gpu):
    model = build_for_gpu("(float[n] x) => (y) { at = NonZero(x)  real = Cast<to=1>(at)  y = ReduceSumSquare(real) }")
    ahead, of_call = watch_compiles(model)
    model.model.warmup(n=64)
    compiled = set(ahead)
    assert of_call(np.zeros(64, np.float32))[0] <= compiled


def test_sizes_that_do_not_grow_with_the_dims_are_warmed_too(build_for_gpu):
    graph = """(float[a] x, float[b] other) => (y, z) {
        own = Shape(x)  theirs = Shape(other)  rest = Mod(own, eight)
        head = Slice(x, zero, rest)  y = Softmax(head)  tail = Slice(x, theirs, own)  z = Softmax(tail)
    }"""
    model = build_for_gpu(parse(graph, eight=[8], zero=[0]))
    ahead, of_call = watch_compiles(model)
    model.model.warmup(a=range(40, 65), b=range(40, 65))
    compiled = set(ahead)
    for a, b in [(41, 40), (47, 64), (60, 40), (63, 50)]:
        assert of_call(normal(a), normal(b))[0] <= compiled


@pytest.mark.parametrize(
    ("ranges", "error", "message"),
    [
        ({"batch": 1}, ValueError, "the sizes of dim 'seq'"),
        ({"batch": 1, "length": 2}, ValueError, "no dim 'length'; it has 'batch', 'seq'"),
        ({"batch": 1, "seq": range(0)}, ValueError, "'seq' needs at least one size"),
        ({"batch": 1, "seq": 2.5}, TypeError, "'seq' needs a size or a range"),
    ],
)
def test_bad_ranges_are_named(build, ranges, error, message):
    with pytest.raises(error, match=message):
        build(LAYERS).model.warmup(**ranges)


def test_sizes_that_the_model_refuses_are_named(build):
    model = build("(float[n] x, float[4] k) => (y) { y = Add(x, k) }")
    with pytest.raises(ValueError, match=r"cannot warm up for \{'n': 3\}.*x.shape\[0\] is 3"):
        model.model.warmup(n=3)
    model.check(normal(4), normal(4))


def test_executables_are_bounded_and_share_one_arena(build, monkeypatch):
    model = build(LAYERS)
    monkeypatch.setattr(
        importlib.import_module(f"{model.package.__name__}.runtime.execution.executables"), "MAX_EXECUTABLES", 2
    )
    _, of_call = watch_compiles(model)
    first, *others, again = (of_call(normal(1, seq, 16))[1][0] for seq in (64, 32, 16, 64))
    assert again is not first and again.bucket == first.bucket
    results = [executable.launches[0].args[4][0] for executable in (first, *others, again)]
    assert len({result.untyped_storage().data_ptr() for result in results}) == 1


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    assert list(progress.with_progress("abc", 3, "Compiling")) == ["a", "b", "c"]
    assert ("] 2/3" in stream.getvalue()) == is_terminal
