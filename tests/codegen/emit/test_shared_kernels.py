"""Functions that differ only in their constants are one function, which is handed those that differ."""

import re

import numpy as np
import onnx
import pytest

from support import normal, parse
from support.devices import H100, compile_for


def functions(model):
    return re.findall(r"^def (\w+)", model.text("fused.py"), re.MULTILINE)


def two_layers(dtype, first, second, shift):
    """Each is a product with an epilogue, which scales by its own constant and shifts by one that they share."""
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = f"""(float[2,8] x, float[2,8] z) => (y, u) {{
        a = MatMul(x, w)  b = Cast<to={to}>(a)  c = Mul(b, first)  y = Add(c, shift)
        d = MatMul(z, w)  e = Cast<to={to}>(d)  f = Mul(e, second)  u = Add(f, shift) }}"""
    weights = np.arange(32, dtype=np.float32).reshape(8, 4) % 5
    return parse(graph, w=weights, first=dtype(first), second=dtype(second), shift=dtype(shift))


WHOLE = np.arange(16, dtype=np.float32).reshape(2, 8)


def test_only_a_constant_that_differs_is_an_argument(build):
    model = build(two_layers(np.float32, 0.3, 0.7, 0.0))
    model.check(WHOLE, WHOLE + 1, tolerance=0)
    assert len(functions(model)) == 1
    assert "(scale,) = args" in model.text("fused.py")
    assert ", 0.3)" in model.text("model.py") and ", 0.7)" in model.text("model.py")


@pytest.mark.parametrize(
    ("dtype", "first", "second"),
    [
        (np.float64, 0.1, 1 / 3),
        (np.int64, 2**29 + 1, -(2**29) - 3),
        (np.int64, 2**40 + 1, 2**31 + 1),
        (np.int32, 3, -7),
        (np.float32, 1e-40, 3e-41),
    ],
)
def test_a_constant_keeps_its_value_and_type(build, dtype, first, second):
    model = build(two_layers(dtype, first, second, 0))
    model.check(WHOLE, WHOLE + 1, tolerance=0)


def test_constants_that_are_equal_in_one_layer_stay_apart(build):
    graph = """(float[4] x, float[4] z) => (y, u) {
        a = Mul(x, two)  y = Add(a, two)  b = Mul(z, three)  u = Add(b, five) }"""
    model = build(parse(graph, two=np.float32(2), three=np.float32(3), five=np.float32(5)))
    model.check(normal(4), normal(4, seed=1))
    assert len(functions(model)) == 1


def test_static_sizes_that_differ_are_arguments(build):
    graph = "(float[a,24] x, float[b,40] z) => (y, u) { y = Softmax(x)  u = Softmax(z) }"
    model = build(graph)
    model.check(normal(3, 24), normal(5, 40))
    assert len(functions(model)) == 1 and "N_COLS: tl.constexpr" in model.text("fused.py")


def test_a_shared_function_compiles_to_what_its_own_would(build):
    def instructions(graph, *inputs):
        weights = {"w": normal(16, 8, 3, 3), "v": normal(32, 24, 3, 3), "p": np.float32(0.3), "q": np.float32(7)}
        kernels = compile_for(H100, build(parse(graph, **weights)).package, *inputs)
        return [sorted(re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]+)", each.asm["ptx"], re.MULTILINE)) for each in kernels]

    first = "a = Conv<pads=[1,1,1,1]>(x, w)  y = Div(a, p)"
    second = "b = Conv<pads=[1,1,1,1]>(z, v)  u = Div(b, q)"
    x, z = normal(1, 8, 6, 6), normal(1, 24, 10, 10)
    shared = instructions(f"(float[1,8,6,6] x, float[1,24,10,10] z) => (y, u) {{ {first} {second} }}", x, z)
    alone = instructions(f"(float[1,8,6,6] x) => (y) {{ {first} }}", x)
    assert alone == shared[: len(alone)]
