import numpy as np
import pytest

from support import normal, parse

REDUCTIONS = ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]


@pytest.mark.parametrize("axes", [[0], [1], [-1], [0, 2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("declared", ["a,b,c", "5,33,70"])
def test_reductions_over_any_axes(build, declared, axes):
    nodes = " ".join(f"{name} = Reduce{name}<keepdims={n % 2}>(x, axes)" for n, name in enumerate(REDUCTIONS))
    build(parse(f"(float[{declared}] x) => ({', '.join(REDUCTIONS)}) {{ {nodes} }}", axes=axes)).check(
        normal(5, 33, 70)
    )


@pytest.mark.parametrize("name", ["int32", "int64", "double"])
def test_reductions_of_other_types(build_tiled, name):
    graph = (
        f"({name}[a,9] x) => (s, p, m) {{ s = ReduceSum(x, axes)  p = ReduceProd(x, axes)  m = ReduceMin(x, axes) }}"
    )
    build_tiled(parse(graph, axes=[1])).check((3 * normal(20, 9)).astype(name))


def test_reductions_of_nothing(build):
    graph = "(float[n,4] x) => (m, s) { m = ReduceMax(x, axes)  s = ReduceSum(x, axes) }"
    largest, total = build(parse(graph, axes=[0]))(normal(0, 4))
    assert (largest.tolist(), total.tolist()) == ([[-np.inf] * 4], [[0] * 4])


@pytest.mark.parametrize("axis", [0, 1])
def test_ties_in_arg_max(build_tiled, axis):
    graph = f"""(float[a,b] x) => (first, last) {{
        first = ArgMax<axis={axis}>(x)  last = ArgMin<axis={axis}, select_last_index=1, keepdims=0>(x)
    }}"""
    build_tiled(graph).check(normal(40, 300).round())


def test_softmax_before_opset_13_flattens(build):
    y = build(parse("(float[2,3,4] x) => (y) { y = Softmax(x) }", opset=11))(np.zeros((2, 3, 4), np.float32))
    np.testing.assert_allclose(y, 1 / 12, rtol=1e-6)


def test_norm_operators(build):
    graph = """(float[a,5,7] x, float[5,7] g, float[7] b) => (y, mean, inverse, rms, log) {
        y, mean, inverse = LayerNormalization<axis=1>(x, g, b)
        rms = RMSNormalization(x, b)  log = LogSoftmax<axis=1>(x)
    }"""
    build(parse(graph, opset=23)).check(normal(3, 5, 7), normal(5, 7), normal(7))
