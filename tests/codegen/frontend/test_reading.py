"""What a file may hold besides plain nodes and weights: functions of its own, sparse tensors, and oddities."""

import itertools

import numpy as np
import onnx
import pytest

from onnx2triton import CompileError
from support import normal, parse

FUNCTIONS = """
<domain: "com.acme", opset_import: ["" : 21]>
Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }

<domain: "com.acme", opset_import: ["" : 21, "com.acme" : 1]>
Gate <steep> (c, x) => (y) {
    y = If(c) <then_branch = a () => (t) { t = com.acme.Leak<slope: float = @steep>(x) },
               else_branch = b () => (e) { e = com.acme.Leak(x) }>
}
"""


def test_functions_nest_and_take_attributes_with_defaults(build):
    graph = "(bool c, float[n] x) => (z) { y = com.acme.Gate<steep=3.0>(c, x)  z = com.acme.Leak(y) }"
    model, x = build(graph + FUNCTIONS), normal(37)
    for flag, slope in ((True, 3 * 0.25), (False, 0.25 * 0.25)):
        np.testing.assert_allclose(model(flag, x), np.where(x < 0, slope * x, x), rtol=1e-6)


def test_a_function_keeps_the_meaning_of_its_own_opset(build):
    text = """(float[2,3,4] x) => (y) { y = com.acme.Old(x) }
        <domain: "com.acme", opset_import: ["" : 11]> Old (x) => (y) { y = Softmax(x) }"""
    np.testing.assert_allclose(build(text)(np.zeros((2, 3, 4), np.float32)), 1 / 12, rtol=1e-6)


def test_a_call_may_leave_out_inputs_and_attributes(build):
    text = """(float[n] x, float top) => (y) { y = com.acme.Bound(x, "", top) }
        <domain: "com.acme", opset_import: ["" : 21]>
        Bound <slope> (x, low, high) => (y) { c = Clip(x, low, high)  y = LeakyRelu<alpha: float = @slope>(c) }"""
    np.testing.assert_allclose(build(text)([-100, 1, 9], 2), [-1, 1, 2], rtol=1e-6)


def test_a_function_that_calls_itself_is_refused(build):
    text = """(float[2] x) => (y) { y = com.acme.Again(x) }
        <domain: "com.acme", opset_import: ["com.acme" : 1]> Again (x) => (y) { y = com.acme.Again(x) }"""
    with pytest.raises(CompileError, match="Again"):
        build(text)


def test_nodes_may_be_out_of_order_and_inputs_and_domains_unused(build):
    model = parse("(float[2] x, int64[k] spare) => (y) { y = Neg(t)  t = Abs(x)  dead = com.acme.Unknown(x) }")
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert build(model)([1, -2], [0]).tolist() == [-1, -2]


@pytest.mark.parametrize(("nodes", "made"), [("", "x"), ("y = Neg(x)", "y")], ids=["no_nodes", "a_node"])
def test_an_output_may_be_an_input_a_constant_or_listed_twice(build, nodes, made):
    x = np.float32([1, 2])
    outputs = build(parse(f"(float[n] x) => (x, w, {made}, {made}) {{ {nodes} }}", w=[7]))(x)
    assert [each.tolist() for each in outputs] == [[1, 2], [7], *[[-1, -2] if nodes else [1, 2]] * 2]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, *outputs], 2))


def sparse(name, indices):
    values = onnx.numpy_helper.from_array(np.array([5, 7], np.float32), name)
    return onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.array(indices)), [2, 3])


def test_sparse_tensors_have_flat_indices_or_coordinates(build):
    model = parse("(float[2,3] x) => (y, z) { y = Add(x, w)  z = Add(x, k) }")
    model.graph.sparse_initializer.append(sparse("w", [1, 5]))
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["k"], sparse_value=sparse("", [[0, 2], [1, 0]])))
    y, z = build(model)(np.ones((2, 3), np.float32))
    assert (y.tolist(), z.tolist()) == ([[1, 6, 1], [1, 1, 8]], [[1, 1, 6], [8, 1, 1]])


def test_a_sparse_index_out_of_range_is_refused(build):
    model = parse("(float[2,3] x) => (y) { y = Add(x, w) }")
    model.graph.sparse_initializer.append(sparse("w", [1, 6]))
    with pytest.raises(CompileError, match="sparse tensor 'w'"):
        build(model)
