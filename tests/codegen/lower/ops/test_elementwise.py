import numpy as np
import pytest

from support import normal, parse

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf
IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh
ThresholdedRelu""".split()
BINARY = "Add Sub Mul Div Max Min Sum Mean PRelu Pow Equal Less LessOrEqual Greater GreaterOrEqual".split()


def one_graph(inputs, operators, arguments):
    nodes = " ".join(f"y{number} = {operator}({arguments})" for number, operator in enumerate(operators))
    return f"({inputs}) => ({', '.join(f'y{number}' for number in range(len(operators)))}) {{ {nodes} }}"


def test_functions_of_one_float(build):
    x = np.concatenate([normal(1500), np.array([0, 0.5, 1.5, 2.5, -1, 1], np.float32)])
    build(one_graph("float[n] x", [*UNARY, 'Gelu<approximate="tanh">'], "x")).check(x)


def test_small_arguments_keep_their_digits(build):
    x = np.array([1e-30, -1e-12, 3e-7, -2e-4], np.float32)
    for y in build(one_graph("float[n] x", ["Tanh", "Sinh", "Asinh", "Atanh", "Elu", "Sin"], "x"))(x):
        np.testing.assert_allclose(y, x, rtol=2e-4)


def test_nan_is_never_dropped(build):
    graph = "(float[2] x) => (a, b, c, d) { a = Relu(x)  b = Min(x, one)  c = Clip(x, one)  d = ReduceMax(x) }"
    for y in build(parse(graph, one=np.float32(1)))(np.array([np.nan, 2], np.float32)):
        assert np.isnan(y[0])


def test_functions_of_two_floats_broadcast(build):
    build(one_graph("float[a,b,7] x, float[b,1] z", BINARY, "x, z")).check(np.abs(normal(3, 50, 7)), normal(50, 1))


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic_wraps_in_its_own_type(build, name):
    limits, rng = np.iinfo(name), np.random.default_rng(0)
    x, z = rng.integers(limits.min, limits.max, (2, 300), name)
    z[z == 0] = 1
    expected = {"Add": x + z, "Sub": x - z, "Mul": x * z, "Mod": x % z, "Max": np.maximum(x, z), "Less": x < z}
    expected |= {"BitwiseXor": x ^ z, "Div": (x - np.fmod(x, z)) // z}
    outputs = build(one_graph(f"{name}[n] x, {name}[n] z", list(expected), "x, z"))(x, z)
    for output, wanted in zip(outputs, expected.values(), strict=True):
        np.testing.assert_array_equal(output, wanted, strict=True)


def test_integer_division_and_remainder_signs(build):
    model = build(one_graph("int64[4] x, int64[4] z", ["Div", "Mod", "Mod<fmod=1>"], "x, z"))
    outputs = model(np.array([8, -8, 7, -7]), np.array([-3, 3, -2, 2]))
    assert [y.tolist() for y in outputs] == [[-2, -2, -3, -3], [-1, 1, -1, 1], [2, -2, 1, -1]]


def test_logic(build):
    graph = "(bool[n] x, bool[n] z) => (y) { a = And(x, z)  b = Not(a)  c = Or(x, z)  d = Xor(b, c)  y = Xor(d, yes) }"
    build(parse(graph, yes=True)).check(normal(40) > 0, normal(40, seed=1) > 0)


def test_float64_keeps_its_digits(build):
    graph = "(double[n] x) => (y) { a = Mul(x, third)  b = Max(a, third)  y = Sqrt(b) }"
    build(parse(graph, third=1 / 3)).check(normal(100, dtype=np.float64), tolerance=1e-15)


def test_no_cast_in_a_chain_is_dropped(build):
    model = build("(float[2] x) => (y) { whole = Cast<to=6>(x)  y = Cast<to=9>(whole) }")
    assert model(np.array([0.1, -0.1], np.float32)).tolist() == [False, False]


def test_scalars_and_empty_tensors(build):
    model = build("(float s, float[n,2] x) => (y, z) { y = Neg(s)  z = Add(x, s) }")
    model.check(normal(), normal(0, 2))
