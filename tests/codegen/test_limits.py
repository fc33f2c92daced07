"""A small file cannot make the compiler do a great deal."""

import numpy as np
import onnx
import pytest

from onnx2triton import CompileError
from support import normal, parse


def nested_functions(depth, calls):
    """Each function calls the one before `calls` times."""

    def function(level):
        callee = f"local.f{level - 1}" if level else "Neg"
        body = " ".join(f"v{call + 1} = {callee}(v{call})" for call in range(calls))
        return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> f{level} (v0) => (v{calls}) {{ {body} }}'

    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        graph (float[n] x) => (y) {{ y = local.f{depth - 1}(x) }} {" ".join(map(function, range(depth)))}""")


def test_nesting_up_to_the_limit_works(build):
    assert build(nested_functions(24, 1))(np.float32([1, 2])).tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nested_functions(25, 1), "nest more than 24 deep"),
        (nested_functions(2000, 1), "nest more than 24 deep"),
        (nested_functions(12, 10), r"1,111,111,111,111 nodes.*200,000"),
        (parse(f"(float{[1] * 33} x) => (y) {{ y = Neg(x) }}"), "input 'x' has rank 33"),
        (parse("(float[1] x) => (y) { y = Reshape(x, shape) }", shape=[1] * 33), "Reshape.*rank 33"),
        (
            parse("(float[1] x) => (y) { shape = Expand(one, long)  y = Reshape(x, shape) }", one=1, long=[10**12]),
            "Reshape.*16,384",
        ),
    ],
    ids=["nesting", "deep", "nodes", "input", "rank", "list"],
)
def test_a_model_past_a_limit_is_refused(build, model, cause):
    with pytest.raises(CompileError, match=cause):
        build(model)


def test_a_terabyte_of_constants_is_never_made(build):
    graph = """(float[4] x) => (y) {
        huge = ConstantOfShape<value=float[1] {2}>(shape)  scaled = Mul(huge, w)  row = Gather(scaled, zero)
        y = Add(x, row)
    }"""
    x, w = normal(4), normal(4, seed=1)
    np.testing.assert_allclose(build(parse(graph, shape=[2**36, 4], w=w, zero=0))(x), x + 2 * w, rtol=1e-6)
