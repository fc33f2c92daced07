"""Kernels with several results: side outputs, and siblings over the same loops."""

import numpy as np
import pytest

from onnx2triton.codegen import plan
from support import normal, parse
from support.devices import H100, compile_for

RESIDUAL = """({0}[b,s,48] x, {0}[b,s,48] skip) => (y, total) {{
    total = Add(x, skip)  y = LayerNormalization(total, gain, bias)
}}"""
ROTARY = "(float[b,s,1] position) => (y, z) { angle = Mul(position, rate)  y = Cos(angle)  z = Sin(angle) }"
APPEND = """(float[b,2,past,8] past_k, float[b,2,past,8] past_v, float[b,2,s,24] qkv) => (ks, vs, y) {
    q, k, v = Split<axis=3, num_outputs=3>(qkv)  ks = Concat<axis=2>(past_k, k)  vs = Concat<axis=2>(past_v, v)
    t = Transpose<perm=[0,1,3,2]>(ks)  scores = MatMul(q, t)  p = Softmax(scores)  y = MatMul(p, vs)
}"""


def results(model):
    return [[buffer["name"] for buffer in launch["writes"]] for launch in model.launches]


def residual(dtype=np.float32):
    name = {np.float32: "float", np.float16: "float16"}[dtype]
    return parse(RESIDUAL.format(name), gain=normal(48, dtype=dtype), bias=normal(48, dtype=dtype, seed=1))


@pytest.fixture
def assert_unchanged(build, monkeypatch):
    """Compares a model's bits with those that it has when no kernels are merged."""

    def compare(model, *inputs, **options):
        with monkeypatch.context() as patch:
            patch.setattr(plan, "merge_launches", lambda launches, memory: launches)
            apart = build(model.source, **options)
        assert len(apart.launches) > len(model.launches)
        feed = {port.name: value for port, value in zip(model.model.get_inputs(), inputs, strict=True)}
        for actual, expected in zip(model.model.run(None, feed), apart.model.run(None, feed), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)

    return compare


def test_a_residual_is_stored_by_its_norm(build_tiled):
    model = build_tiled(residual())
    for shape in (2, 37, 48), (1, 1, 48):
        model.check(normal(*shape), normal(*shape, seed=1))
    assert model.launchers == ["reduce_rows"]
    assert results(model) == [["total", "y"]]


def test_the_report_counts_a_side_output_as_written_and_not_as_read(build):
    (launch,) = build(residual()).launches
    assert launch["reads"] == ["x", "skip"]
    assert [node["op_type"] for node in launch["nodes"]] == ["Add", "LayerNormalization"]
    assert eval(launch["bytes"], {"b": 2, "s": 5}) == 4 * (4 * 2 * 5 * 48 + 2 * 48)


def test_a_norm_reads_its_16_bit_residual_as_it_is_stored(build, assert_unchanged):
    model = build(residual(np.float16))
    assert_unchanged(model, normal(2, 9, 48, dtype=np.float16), normal(2, 9, 48, dtype=np.float16, seed=1))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_narrowed_value_is_rounded_for_its_reader_too(build, assert_unchanged, precision):
    graph = """(float[n,32] x, float[n,32] skip) => (y) {
        total = Add(x, skip)  normed = LayerNormalization(total, gain)
        a = MatMul(normed, w)  b = MatMul(total, v)  y = Add(a, b)
    }"""
    model = build(parse(graph, gain=normal(32), w=normal(32, 8), v=normal(32, 8, seed=1)), precision=precision)
    assert [buffer["stored_as"][-2:] for buffer in model.launches[0]["writes"]] == ["16", "16"]
    assert_unchanged(model, normal(9, 32), normal(9, 32, seed=1), precision=precision)


@pytest.mark.parametrize(("precision", "stored_as"), [("fp32", "float32"), ("fp16", "float16")])
def test_an_embedding_is_gathered_once_and_stored_by_its_norm(build_tiled, precision, stored_as):
    graph = """(int64[b,s] ids) => (y) {
        embedded = Gather(table, ids)  normed = LayerNormalization(embedded, gain)
        p = MatMul(normed, w)  y = Add(p, embedded)
    }"""
    model = build_tiled(parse(graph, table=normal(512, 32), gain=normal(32), w=normal(32, 32)), precision=precision)
    model.check(np.array([[3, 511, -1], [0, 7, 7]]), tolerance=1e-5 if precision == "fp32" else 2e-3)
    assert results(model) == [["embedded", "normed"], ["y"]]
    assert model.launches[0]["writes"][0]["stored_as"] == stored_as
    assert model.text("fused.py").count("checked_index(") == 1
    with pytest.raises(IndexError, match="512"):
        model(np.array([[512]]))


def test_the_sum_of_two_embeddings_is_the_side_output(build):
    graph = """(int64[b,3] ids) => (y) {
        words = Gather(table, ids)  embedded = Add(words, places)  normed = LayerNormalization(embedded, gain)
        p = MatMul(normed, w)  y = Add(p, embedded)
    }"""
    model = build(parse(graph, table=normal(50, 32), places=normal(3, 32), gain=normal(32), w=normal(32, 32)))
    model.check(np.array([[3, 49, -1], [0, 7, 7]]))
    assert results(model) == [["embedded", "normed"], ["y"]]


def test_a_sine_is_computed_beside_its_cosine(build_tiled):
    model = build_tiled(parse(ROTARY, rate=normal(16)))
    model.check(normal(3, 50, 1))
    assert model.launchers == ["elementwise"]
    assert model.text("fused.py").count("tl.load(") == 2


@pytest.mark.parametrize("past", [0, 21])
def test_k_is_appended_beside_v(build_tiled, past):
    model = build_tiled(APPEND)
    model.check(normal(3, 2, past, 8), normal(3, 2, past, 8, seed=1), normal(3, 2, 5, 24))
    assert results(model) == [["ks", "vs"], ["y"]]


def test_the_caches_of_equal_layers_go_in_pairs(build):
    layers = range(3)
    inputs = ", ".join(f"float[past,8] k{n}, float[past,8] v{n}" for n in layers)
    outputs = ", ".join(f"ks{n}, vs{n}" for n in layers)
    body = " ".join(
        f"""k_new{n} = MatMul(x{n}, wk)  v_new{n} = MatMul(x{n}, wv)
        ks{n} = Concat<axis=0>(k{n}, k_new{n})  vs{n} = Concat<axis=0>(v{n}, v_new{n})  t{n} = Transpose(ks{n})
        scores{n} = MatMul(x{n}, t{n})  p{n} = Softmax(scores{n})  x{n + 1} = MatMul(p{n}, vs{n})"""
        for n in layers
    )
    weights = {"wk": normal(8, 8) / 4, "wv": normal(8, 8, seed=1) / 4}
    model = build(parse(f"(float[s,8] x0, {inputs}) => (x3, {outputs}) {{ {body} }}", **weights))
    model.check(normal(4, 8), *(normal(6, 8, seed=seed) for seed in range(6)))
    assert model.launchers == ["matmul", "append", "attention"] * 3
    assert [*map(len, results(model))] == [1, 2, 1] * 3


def test_reductions_of_one_tensor_share_its_passes(build_tiled):
    graph = "(float[n,m] x) => (low, high) { low = ReduceMin(x, last)  high = ReduceMax(x, last) }"
    model = build_tiled(parse(graph, last=[1]))
    model.check(normal(3, 5000), tolerance=0)
    assert model.launchers == ["loop_rows"]
    assert model.text("fused.py").count("tl.load(") == 1


def test_a_norm_stores_what_is_computed_from_its_result(build_tiled):
    model = build_tiled("(float[n,24] x) => (y, z) { y = Softmax(x)  z = Cast<to=10>(y) }")
    model.check(normal(70, 24), tolerance=1e-3)
    assert results(model) == [["y", "z"]]


def test_a_side_output_may_have_another_shape_than_its_reader(build_tiled):
    graph = "(float[n,24] x, float[24] b) => (total, y) { total = Add(x, b)  r = Reshape(total, to)  y = Softmax(r) }"
    model = build_tiled(parse(graph, to=[0, 4, 6]))
    model.check(normal(70, 24), normal(24))
    assert results(model) == [["total", "y"]]


def test_a_value_that_only_merged_kernels_read_is_not_stored(build):
    model = build("(float[n] x) => (y, z) { t = Tanh(x)  y = Neg(t)  z = Abs(t) }")
    model.check(normal(9))
    assert results(model) == [["y", "z"]]


def test_a_copied_16_bit_value_is_still_widened_for_arithmetic(build, assert_unchanged):
    model = build("(float16[n] x) => (y, z) { y = Identity(x)  square = Mul(x, x)  z = Div(square, x) }")
    assert_unchanged(model, np.float16([300, 1e-4, 3]))


APART = {
    "another element": "a = Add(x, b)  y = Transpose(a)",
    "another axis": "a = Add(x, b)  y = Softmax<axis=0>(a)",
    "a product into a sum": "a = Mul(x, b)  y = Add(a, x)",
    "exact beside inexact": "a = Div(x, b)  q = Div(b, x)  y = Floor(q)",
    "a reader between": "a = Add(x, b)  p = MatMul(a, b)  s = Softmax(p)  y = Add(s, a)",
}


@pytest.mark.parametrize("body", APART.values(), ids=APART)
def test_kernels_stay_apart_where_merging_would_change_values_or_slow_them(build, body):
    model = build(f"(float[16,16] x, float[16,16] b) => (a, y) {{ {body} }}")
    model.check(normal(16, 16), normal(16, 16, seed=1))
    assert results(model)[0] == ["a"]


def test_a_long_row_does_not_compute_a_side_output_in_each_pass(build):
    model = build("(float[n,m] x, float[n,m] b) => (a, y) { a = Add(x, b)  y = Softmax(a) }")
    model.check(normal(3, 50), normal(3, 50, seed=1))
    assert model.launchers == ["elementwise", "loop_rows"]


def test_windows_count_each_of_their_taps(build):
    graph = """(float[1,4,9,9] x, float[1,4,9,9] other) => (y, z) {
        y = MaxPool<kernel_shape=[3,3]>(x)  z = AveragePool<kernel_shape=[3,3]>(other)
    }"""
    model = build(graph)
    model.check(normal(1, 4, 9, 9), normal(1, 4, 9, 9, seed=1))
    assert results(model) == [["y"], ["z"]]


@pytest.mark.parametrize("shapes", [((3, 5), (700,)), ((4, 90), (2, 3, 7)), ((), (6,))])
def test_small_kernels_of_different_sizes_share_a_launch(build, assert_unchanged, shapes):
    first, second = (f"[{','.join(map(str, shape))}]" * bool(shape) for shape in shapes)
    nodes = "y = Tanh(x)  t = Neg(other)  z = Concat<axis=0>(t, other)"
    graph = f"(float{first} x, float{second} other) => (y, z) {{ {nodes} }}"
    model, inputs = build(graph), [normal(*shape) for shape in shapes]
    model.check(*inputs)
    assert results(model) == [["y", "z"]]
    assert_unchanged(model, *inputs)


def test_a_small_kernel_checks_only_its_own_indices(build):
    graph = "(float[9] x, int64[2] ids, float[500] other) => (y, z) { g = Gather(x, ids)  y = Neg(g)  z = Exp(other) }"
    model = build(graph)
    model.check(normal(9), np.array([8, -9]), normal(500))
    assert len(model.launches) == 1
    with pytest.raises(IndexError):
        model(normal(9), np.array([0, 9]), normal(500))


def test_many_siblings_are_merged_a_few_at_a_time(build):
    names = [f"y{n}" for n in range(10)]
    body = " ".join(f"{name} = Add(x, c{name})" for name in names)
    model = build(parse(f"(float[n] x) => ({', '.join(names)}) {{ {body} }}", **{f"c{y}": normal() for y in names}))
    model.check(normal(9))
    assert [*map(len, results(model))] == [4, 4, 2]


@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        (residual(np.float16), [normal(2, 9, 48, dtype=np.float16)] * 2),
        (parse(ROTARY, rate=normal(16)), [normal(3, 50, 1)]),
    ],
    ids=["residual", "rotary"],
)
def test_a_merged_kernel_compiles_for_a_gpu(build, source, inputs):
    first, *_ = compile_for(H100, build(source).package, *inputs)
    assert first.asm["ttir"].count("tt.store") == 2


@pytest.mark.parametrize("outputs", ["empty, one", "one, empty"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_small_kernel_still_runs_beside_an_empty_one(build, outputs, rows):
    graph = f"(float[2,6] x, float[{rows}] v) => ({outputs}) {{ all, empty = Split<axis=0>(x, sizes)  one = Neg(v) }}"
    build(parse(graph, sizes=[2, 0])).check(normal(2, 6), normal(rows))
