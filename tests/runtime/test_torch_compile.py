"""A model inside `torch.compile` is one custom operator, with the shapes of its outputs."""

import gc
import importlib
import weakref

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import onnx2triton
from support import assert_close, normal, onnxruntime_run, parse

SCALE = parse("(float[n,4] x) => (y) { y = Mul(x, w) }", w=normal(4))
SHAPES = parse(
    """(float[n,c,h] x, float[m,c,h] z) => (joined, pooled, total) {
        joined = Concat<axis=0>(x, z)  pooled = MaxPool<kernel_shape=[3], strides=[2]>(x)
        total = ReduceSum<keepdims=0>(z)
    }"""
)
SIBLINGS = "(float[n] x) => (a, b, c, d, same) { a = Neg(x) b = Abs(x) c = Relu(x) d = Floor(x) same = Identity(x) }"
LOOKUP = parse("(int64[n] i) => (y) { rows = Gather(table, i)  y = Neg(rows) }", table=normal(9, 4))


pytestmark = pytest.mark.filterwarnings("ignore:there is no GPU")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def whole(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def on(model, array):
    return torch.as_tensor(array, device=model.device)


def host(value):
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else [*map(host, value)]


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_have_the_shapes_that_the_inputs_give(build, dynamic):
    model, backend = build(SHAPES).model, CompileCounterWithBackend("aot_eager")

    def program(x, z):
        outputs = model(x + 1, z=z)
        return [each + torch.ones(each.shape, device=x.device) for each in outputs]

    compiled = whole(program, backend, dynamic=dynamic)
    for n, m, c, h in [(2, 3, 4, 9), (5, 2, 3, 12)]:
        x, z = normal(n, c, h), normal(m, c, h)
        expected = [each + 1 for each in onnxruntime_run(SHAPES, {"x": x + 1, "z": z})]
        assert_close(host(compiled(on(model, x), on(model, z))), [*map(np.asarray, expected)])
    assert backend.frame_count == (1 if dynamic else 2)
    assert sum("onnx2triton" in str(node.target) for node in backend.graphs[0].graph.nodes) == 1


@pytest.mark.parametrize(
    ("graph", "sizes"),
    [
        ("(float[n] x, float[m] z) => (y) { y = Add(x, z) }", [(1, 5), (5, 1), (3, 3)]),
        ("(float[n] x, float[m] z) => (y) { y = Slice(x, zero, four) }", [(2, 3), (9, 3)]),
        ("(float[n] x, float[m] z) => (y) { y = Resize(x, , scale) }", [(10, 3), (7, 3)]),
    ],
    ids=["broadcast", "least", "float"],
)
def test_derived_sizes(build, graph, sizes):
    built = build(parse(graph, zero=[0], four=[4], scale=np.float32([0.7])))
    compiled = whole(lambda x, z: ((y := built.model(x, z)), y.shape[0]), dynamic=True)
    for n, m in sizes:
        (expected,) = onnxruntime_run(built.source, {"x": normal(n), "z": normal(m)})
        y, length = compiled(on(built.model, normal(n)), on(built.model, normal(m)))
        assert_close(host(y), expected)
        assert length == len(expected)


def test_a_size_that_depends_on_data_needs_no_new_graph(build):
    model = build("(float[n] x) => (places, twice) { places = NonZero(x)  twice = Add(places, places) }").model
    after, backend = (
        build("(int64[1,k] i) => (y) { y = Concat<axis=1>(i, i) }").model,
        CompileCounterWithBackend("eager"),
    )
    compiled = whole(lambda x: after(torch.add(*model(x))), backend)
    for values, expected in [([0, 1, 1], [3, 6]), ([0, 0, 0], []), ([1, 0, 0], [0])]:
        assert compiled(on(model, np.float32(values))).tolist() == [expected * 2]
    assert backend.frame_count == 1


@pytest.mark.c_compiler
def test_a_module_under_inductor(build):
    """Its outputs share no memory, so that Inductor may reuse each as soon as it is read."""

    class Program(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.gain = build(SIBLINGS).model, torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, x):
            return self.model.run(["d", "same", "a", "d"], {"x": x}), self.model(x)[1] * self.gain

    program = Program()
    compiled = whole(program.to(program.model.device), "inductor", dynamic=True)
    for length in (8, 5):
        x = on(program.model, given := normal(length)).requires_grad_()
        outputs, scaled = compiled(x)
        assert_close(host(outputs), [np.floor(given), given, -given, np.floor(given)])
        assert len({each.untyped_storage().data_ptr() for each in (x, *outputs)}) == 5
        scaled.sum().backward()
        assert x.grad is None
    assert_close(host(program.gain.grad), np.asarray(abs(normal(8)).sum() + abs(normal(5)).sum()))


def test_torchs_own_checks_of_an_operator_pass(build):
    model = build(SIBLINGS).model
    arguments = model._operator._handle, [on(model, normal(12))[::2]], ["x"], [], True
    assert {*torch.library.opcheck(torch.ops.onnx2triton.call.default, arguments).values()} == {"SUCCESS"}


def test_an_input_with_a_default_may_be_given_or_not(build):
    model = build(parse("(float[n] x, float[m] w) => (y) { y = Concat<axis=0>(x, w) }", w=normal(3))).model
    x = on(model, normal(2))
    outputs = whole(lambda: [each.view(each.shape[0]) for each in (model(x), model(x, w=x))])()
    assert_close(host(outputs), [np.concatenate([normal(2), normal(n)]) for n in (3, 2)])


def test_models_of_several_packages_and_of_a_reloaded_one(build, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    onnx2triton.compile(SCALE, tmp_path / "pkg_0")
    old = (package := importlib.import_module("pkg_0")).load()
    compiled, x = whole(lambda model, x: model(x) + 1), on(old, normal(3, 4))
    assert_close(host(compiled(old, x)), normal(3, 4) * normal(4) + 1)
    onnx2triton.compile(parse("(float[n,4] x) => (y) { y = Transpose(x) }"), tmp_path / "pkg_0")
    new, other = importlib.reload(package).load(), build("(float[a,b] x) => (y) { y = Neg(x) }").model
    assert_close(host(compiled(new, x)), normal(3, 4).T + 1)
    assert_close(host(whole(lambda x: other(new(old(x))))(x)), -(normal(3, 4) * normal(4)).T)


def test_a_compiled_function_keeps_no_model_alive(build):
    package, compiled = build(SCALE).package, whole(lambda model, x: model(x))
    for _ in range(2):
        model = package.load()
        assert_close(host(compiled(model, on(model, normal(3, 4)))), normal(3, 4) * normal(4))
        reference = weakref.ref(model)
        del model
        gc.collect()
        assert reference() is None


def test_errors_of_a_call_come_through(build):
    model = build(LOOKUP).model
    compiled, enqueued = whole(lambda i: model(i)), whole(lambda i: model.enqueue(i))
    with pytest.raises(IndexError, match="index 9 is out of range"):
        compiled(on(model, [1, 9]))
    assert_close(host(compiled(on(model, [1, 2]))), -normal(9, 4)[[1, 2]])
    enqueued(on(model, [1, 9]))
    with pytest.raises(IndexError, match="index 9 is out of range"):
        model.wait()
    for wrong, message in [
        (lambda i: model(i.float()), "must be int64, not float32"),
        (lambda i: model(i[None]), r"must have shape \[n\]"),
        (lambda i: model(j=i), "has no input"),
        (lambda i: model.run(["z"], {"i": i}), "has no output"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            whole(wrong)(on(model, [1, 2]))
    model.close()
    with pytest.raises(ValueError, match="closed"):
        compiled(on(model, [1, 2]))


UNTRACEABLE = {
    "is not a torch tensor": lambda model, x: torch.as_tensor(model.run(["y"], {"x": [1.0, 2.0]})[0]),
    "`into`": lambda model, x: model.run(["y"], {"x": x}, into={"y": torch.empty_like(x)})[0],
    "'both' is a sequence": lambda model, x: model(x)[1][1],
}


@pytest.mark.parametrize("cause", UNTRACEABLE)
def test_what_cannot_be_traced_says_why_or_runs_between_graphs(build, cause):
    model = build("(float[n] x) => (y, both) { y = Neg(x)  both = SequenceConstruct(x, y) }").model
    x = on(model, [1.0, 2.0])
    assert whole(lambda: model.run(["y"], {"x": x}))()[0].tolist() == [-1, -2]
    with pytest.raises(RuntimeError, match=f"cannot trace this call of an onnx2triton model: .*{cause}"):
        whole(UNTRACEABLE[cause])(model, x)
    torch.compiler.reset()
    assert torch.compile(UNTRACEABLE[cause], backend="eager")(model, x).tolist() == [-1, -2]


def test_a_call_with_a_state_runs_between_graphs(build):
    model = build("(float[2] x, float[2] total) => (y, more) { more = Add(total, x)  y = Neg(more) }").model
    summing, x = model.stateful(pairs={"total": "more"}), on(model, [1.0, 2.0])
    with pytest.raises(RuntimeError, match="it keeps a state"):
        whole(lambda: summing(x))()
    compiled = torch.compile(lambda x: summing(x * 2) + 1, backend="eager")
    assert [compiled(x).tolist() for _ in range(2)] == [[-1, -3], [-3, -7]]


def test_a_session(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(tmp_path))
    session = onnx2triton.InferenceSession(SCALE.SerializeToString())
    compiled = whole(lambda x: session.run(None, {"x": x})[0] + 1)
    assert_close(host(compiled(on(session, normal(3, 4)))), normal(3, 4) * normal(4) + 1)


@pytest.mark.gpu
@pytest.mark.c_compiler
def test_reduce_overhead(build):
    """Torch's graphs are replayed around the model's, while other calls grow the model's arena."""
    model = build(parse("(float[n,4] x) => (y) { h = MatMul(x, w)  y = MatMul(h, w) }", w=normal(4, 4))).model
    compiled = whole(lambda x: model(x + 1) * 2, "inductor", mode="reduce-overhead")
    for seed, rows in enumerate([3, 3, 3, 3, 70, 70, 70, 70, 3]):
        x = normal(rows, 4, seed=seed)
        assert_close(host(compiled(on(model, x))), (x + 1) @ normal(4, 4) @ normal(4, 4) * 2)
        model(normal(4**seed, 4))


@pytest.mark.gpu
@pytest.mark.c_compiler
def test_on_a_side_stream_and_in_the_callers_graph(build):
    model = build(SCALE).model
    compiled, x = whole(lambda x: model(x + 1) * 2, "inductor"), on(model, normal(3, 4))
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # A call on any other stream would read `x` before it is filled.
        assert_close(host(compiled(x.fill_(1))), np.tile(normal(4) * 4, (3, 1)))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = compiled(x)
    x.fill_(2)
    graph.replay()
    assert_close(host(y), np.tile(normal(4) * 6, (3, 1)))
