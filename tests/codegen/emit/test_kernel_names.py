"""Kernels, their operands and their indices are named for what they are, however the graph spells that."""

import re

import numpy as np
import pytest

from support import normal, parse

CONSTANTS = {"one": 1, "half": 0.5, "three": 3, "six": 6, "zero": 0, "root2": 1.4142135, "small": 1e-5, "k": 0.044715}


def compiled(build, graph, **weights):
    constants = {name: np.float32(value) for name, value in CONSTANTS.items()}
    return build(parse(graph, last=[-1], **constants, **weights))


@pytest.mark.parametrize(
    ("nodes", "name"),
    [
        ("y = Gelu(x)", "gelu"),
        ('y = Gelu<approximate="tanh">(x)', "gelu"),
        ("a = Div(x, root2)  b = Erf(a)  c = Add(b, one)  d = Mul(x, half)  y = Mul(c, d)", "gelu"),
        ("a = Sigmoid(x)  y = Mul(a, x)", "swish"),
        ("a = Add(x, three)  b = Clip(a, zero, six)  c = Div(b, six)  y = Mul(x, c)", "hard_swish"),
        ("y = HardSwish(x)", "hard_swish"),
        ("y = LayerNormalization(x, w, w)", "layer_norm"),
        (
            """m = ReduceMean(x, last)  s = Mul(x, x)  q = ReduceMean(s, last)  mm = Mul(m, m)  v = Sub(q, mm)
            e = Add(v, small)  r = Sqrt(e)  i = Reciprocal(r)  c = Sub(x, m)  n = Mul(c, i)  y = Gelu(n)""",
            "layer_norm_gelu",
        ),
        ("s = Mul(x, x)  q = ReduceMean(s, last)  e = Add(q, small)  r = Sqrt(e)  y = Div(x, r)", "rms_norm"),
        ("m = ReduceMax(x, last)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, last)  y = Div(e, s)", "softmax"),
        ("a = Add(x, w)  y = Relu(a)", "bias_relu"),
        ("y = QuantizeLinear(x, half)", "quantize_kernel"),
        ("y = Softplus(x)", "softplus"),
    ],
)
def test_a_kernel_is_named_for_what_it_computes(build, nodes, name):
    model = compiled(build, f"(float[n,6] x) => (y) {{ {nodes} }}", w=normal(6))
    assert re.findall(r"^def (\w+)", model.text("fused.py"), re.MULTILINE) == [name]


def test_attention_speaks_of_heads_tokens_and_its_mask(build):
    graph = """(float[b,s,32] x, float[b,1,s,s] m) => (y) {
        split = Reshape(x, heads)  q = Transpose<perm=[0,2,1,3]>(split)  keys = Transpose<perm=[0,2,3,1]>(split)
        scores = MatMul(q, keys)  hidden = Erf(m)  soft = Softmax(hidden)  masked = Add(scores, soft)
        p = Softmax(masked)  y = MatMul(p, q) }"""
    model = compiled(build, graph, heads=[0, 0, 2, 16])
    model.check(normal(2, 5, 32), normal(2, 1, 5, 5), tolerance=1e-4)
    code = model.text("fused.py")
    assert "head = batch % 2" in code and "token * 32 + head * 16" in code and "scores + attention_mask" in code


def test_an_index_from_data_is_not_worked_out_before_the_wait(build):
    graph = """(float[b,s,16] x, int64[n] at) => (y, picked) {
        keys = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, keys)  p = Softmax(scores)  y = MatMul(p, x)
        turned = Transpose<perm=[0,2,1]>(x)  flat = Reshape(turned, all)  picked = Gather(flat, at) }"""
    model = compiled(build, graph, all=[-1])
    model.check(normal(2, 5, 16), np.array([3, 77, 159]), tolerance=1e-4)
    code = model.text("fused.py").partition("def gather")[2]
    assert "% s" in code and code.index("wait_for_inputs()") < code.index("tl.load(at_ptr")


def test_a_rotation_names_its_cosine_and_sine(build):
    graph = """(float[n,8] x, float[n,8] a, float[n,8] b) => (y) {
        low, high = Split<axis=1, num_outputs=2>(x)  minus = Neg(high)  turned = Concat<axis=1>(minus, low)
        along = Mul(x, a)  across = Mul(turned, b)  y = Add(along, across) }"""
    assert "def rotary(x_ptr, cos_ptr, sin_ptr, out_ptr" in compiled(build, graph).text("fused.py")
