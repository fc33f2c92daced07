"""However long or wide a graph is, its kernels stay small. `benchmarks/scale.py` times far larger ones."""

import numpy as np
import pytest

from support import normal, parse

WEIGHTS = {"c0": normal(12), "cube": [-1, 3, 4], "flat": [-1, 12], "zero": [0], "one": [1], "end": [2**62]}


@pytest.mark.parametrize(
    ("step", "count"),
    [
        ("v@ = Neg(v#)", 1100),
        ("a# = Sigmoid(v#)  b# = Mul(v#, a#)  v@ = Sub(a#, b#)", 100),
        ("a# = ReduceMean(v#, zero)  v@ = Sub(a#, v#)", 40),
        ("a# = Reshape(v#, cube)  b# = Transpose<perm=[0,2,1]>(a#)  v@ = Reshape(b#, flat)", 25),
        ("v@ = Slice(v#, one, end, zero)", 40),
        ("c@ = Sin(c#)  v@ = Add(v#, c@)", 140),
    ],
    ids=["chain", "ladder", "reductions", "shuffles", "shrinking", "constants"],
)
def test_a_long_graph(build, step, count):
    nodes = " ".join(step.replace("#", str(n)).replace("@", str(n + 1)) for n in range(count))
    compiled = build(parse(f"(float[n,12] v0) => (v{count}) {{ {nodes} }}", **WEIGHTS))
    compiled.check(normal(45, 12))
    assert max(map(len, compiled.text("fused.py").split("@triton.jit"))) < 20_000


@pytest.mark.parametrize(("operator", "count"), [("Mean", 300), ("Concat<axis=0>", 130)])
def test_a_node_with_hundreds_of_inputs_takes_several_kernels(build, operator, count):
    names = [f"x{n}" for n in range(count)]
    inputs = ", ".join(f"float[2] {name}" for name in names)
    compiled = build(f"({inputs}) => (y) {{ y = {operator}({', '.join(names)}) }}")
    compiled.check(*normal(count, 2))
    assert max(kernel.count("tl.load(") for kernel in compiled.text("fused.py").split("@triton.jit")) < count


def test_a_wide_sum_of_16_bit_floats_rounds_once(build):
    model = build(f"(float16[1] x, float16[1] big) => (y) {{ y = Sum(big, {'x, ' * 199} x) }}")
    assert model(np.float16([0.5]), np.float16([4096])).tolist() == [4196]
