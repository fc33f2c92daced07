import numpy as np
import pytest

from support import assert_close, normal, parse


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((130, 70), (70, 150)),
        ((2, 3, 17, 33), (33, 9)),
        ((17, 33), (4, 33, 9)),
        ((2, 1, 17, 33), (3, 33, 40)),
        ((33,), (2, 33, 5)),
        ((2, 5, 33), (33,)),
        ((33,), (33,)),
        ((0, 4), (4, 3)),
        ((3, 0), (0, 5)),
    ],
    ids=str,
)
def test_shapes_with_every_dim_dynamic(build_tiled, a, b):
    declared = [",".join(f"{name}{axis}" for axis in range(len(shape))) for name, shape in (("a", a), ("b", b))]
    model = build_tiled(f"(float[{declared[0]}] a, float[{declared[1]}] b) => (y) {{ y = MatMul(a, b) }}")
    left, right = normal(*a), normal(*b, seed=1)
    assert_close(model(left, right), np.asarray(left @ right))
    assert model.launchers == ["matmul"]


@pytest.mark.parametrize(("trans_a", "trans_b", "c"), [(0, 1, [45]), (1, 0, [37, 1]), (1, 1, [37, 45]), (0, 0, [1])])
def test_gemm_is_one_launch(build_tiled, trans_a, trans_b, c):
    a, b = [20, 37] if trans_a else [37, 20], [45, 20] if trans_b else [20, 45]
    node = f"y = Gemm<alpha=0.5, beta=-2.0, transA={trans_a}, transB={trans_b}>(a, b, c)"
    model = build_tiled(f"(float{a} a, float{b} b, float{c} c) => (y) {{ {node} }}")
    model.check(normal(*a), normal(*b), normal(*c))
    assert model.launchers == ["matmul"]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-6), ("fp16", 2e-3), ("bf16", 2e-2)])
@pytest.mark.parametrize("rows", [1, 300, 3000])
def test_each_tile_size_between_layers(build, rows, precision, tolerance):
    graph = "(float[n,72] x) => (y) { a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Neg(c)  y = MatMul(d, w) }"
    weights = {"u": normal(72, 200), "v": normal(200, 1000), "w": normal(1000, 520)}
    build(parse(graph, **weights), precision=precision).check(normal(rows, 72), tolerance=tolerance)


@pytest.mark.parametrize("name", ["float16", "double", "int32", "int64"])
def test_other_types(build, name):
    left, right = ((4 * normal(*shape)).round().astype(name) for shape in [(2, 9, 20), (20, 11)])
    model = build(f"({name}[2,m,k] a, {name}[k,11] b) => (y) {{ y = MatMul(a, b) }}")
    assert_close(model(left, right), left @ right, tolerance=0)


def test_infinities_pass_through(build):
    left = np.array([[np.inf, 1], [1, 2]], np.float32)
    y = build("(float[2,2] a, float[2,2] b) => (y) { y = MatMul(a, b) }")(left, np.ones((2, 2), np.float32))
    assert y.tolist() == [[np.inf, np.inf], [3, 3]]


@pytest.mark.parametrize(("batch", "launcher"), [("n", "elementwise"), ("3", "matmul")])
def test_many_tiny_products_are_pointwise(build_tiled, batch, launcher):
    model = build_tiled(f"(float[{batch},2,4,3] a, float[{batch},1,3,5] b) => (y) {{ y = MatMul(a, b) }}")
    model.check(normal(3, 2, 4, 3), normal(3, 1, 3, 5))
    assert model.launchers == [launcher]
