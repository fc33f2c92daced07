import numpy as np
import pytest

from support import normal, parse
from support.devices import kernels_of


def top_k(name="float", shape="a,b", attributes="axis=-1"):
    return f"({name}[{shape}] x, int64[1] k) => (v, i) {{ v, i = TopK<{attributes}>(x, k) }}"


@pytest.mark.parametrize("largest", [0, 1])
def test_any_k_and_length_with_many_ties(build_tiled, largest):
    model = build_tiled(top_k(attributes=f"largest={largest}"))
    for length, k in [(1, 1), (6, 0), (100, 7), (300, 300), (5000, 70)]:
        model.check((4 * normal(2, length)).round(), np.array([k]), tolerance=0)
    assert model.launchers == ["topk"]


def test_ties_go_to_the_lower_index(build):
    model = build(parse("(int64[6] x) => (i) { v, i = TopK(x, k) }", k=[3]))
    assert model(np.array([3, 2, 3, 2, 1, 1])).tolist() == [0, 2, 1]


def test_an_inner_axis(build):
    build(top_k(shape="a,b,c", attributes="axis=1")).check(normal(2, 300, 3), np.array([4]), tolerance=0)


@pytest.mark.parametrize("name", ["float16", "double", "int8", "uint8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("length", [40, 700])
def test_every_type(build, name, length):
    dtype, rng = np.dtype(name), np.random.default_rng(0)
    if dtype.kind == "f":
        x = normal(2, length, dtype=dtype)
    else:
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, length), dtype, endpoint=True)
    values, indices = build(top_k(name, attributes="largest=0"))(x, np.array([30]))
    np.testing.assert_array_equal(indices, np.argsort(x, kind="stable")[:, :30])
    np.testing.assert_array_equal(values, np.sort(x)[:, :30], strict=True)


def test_nan_is_largest_and_zeros_tie(build):
    x = np.array([[-0.0, np.inf, 0.0, np.nan, -np.inf, -0.0]], np.float32)
    assert build(top_k())(x, np.array([6]))[1].tolist() == [[3, 1, 0, 2, 5, 4]]


def test_k_past_the_axis_is_an_error(build):
    with pytest.raises(ValueError, match="K to be at most the size of its axis"):
        build(top_k())(normal(2, 3), np.array([4]))


@pytest.mark.parametrize("k", [3, 1100, 2500])
def test_a_long_row_is_narrowed_in_rounds(build_for_gpu, k):
    x = (300 * normal(1, 20_000)).round()
    x[0, -5000:] = -np.inf
    build_for_gpu(parse("(float[1,n] x) => (v, i) { v, i = TopK(x, k) }", k=[k])).check(x, tolerance=0)


@pytest.mark.parametrize(("name", "length", "k"), [("float", 4100, 4100), ("int64", 5000, 4500), ("float", 9000, 3000)])
def test_a_large_k_is_a_stable_sort(build_tiled, name, length, k):
    x = (30 * normal(2, length)).round().astype(np.int64 if name == "int64" else np.float32)
    x[1, ::7] = np.iinfo(x.dtype).min if name == "int64" else -np.inf
    model = build_tiled(top_k(name))
    model.check(x, np.array([k]), tolerance=0)
    assert "merge_runs_kernel" in [each.kernel.__name__ for each in kernels_of(model.model, x, np.array([k]))]
