"""Sizes stay small however many dynamic pieces a graph cuts or joins, and so compile time stays linear."""

import numpy as np
import pytest

from onnx2triton.codegen import pipeline
from onnx2triton.codegen.frontend.read import read
from onnx2triton.codegen.ir.memo import memoizing
from onnx2triton.codegen.ir.poly import Poly
from onnx2triton.codegen.ir.terms import walk
from onnx2triton.codegen.lower.graph import lower
from onnx2triton.codegen.options import Options
from support import normal, parse


def chained(step, count):
    return " ".join(step.replace("#", str(n)).replace("@", str(n + 1)) for n in range(count))


def chunks(count):
    nodes = chained("s# = Slice(x, a#, a@, one)  t# = Tanh(s#)", count)
    graph = f"(float[b,s,3] x) => (y) {{ {nodes} y = Concat<axis=1>({chained('t#,', count)[:-1]}) }}"
    return parse(graph, one=[1], **{f"a{n}": [4 * n] for n in range(count + 1)})


def growing(count):
    nodes = chained("s# = Slice(x#, last, end, one)  t# = Tanh(s#)  x@ = Concat<axis=1>(x#, t#)", count)
    return parse(f"(float[b,s,3] x0) => (x{count}) {{ {nodes} }}", one=[1], last=[-1], end=[2**62])


def unnamed_batches(count):
    nodes = chained("a@ = Add(a#, x#)", count)
    return parse(f"({chained('float[?,4] x#,', count)} float[?,4] a0) => (a{count}) {{ {nodes} }}")


def classes(count):
    step = "b# = Greater(x#, zero)  s# = Compress(x#, b#)  n# = Shape(s#)  k# = Min(n#, top)  v#, i# = TopK(s#, k#)"
    nodes = f"{chained(step, count)} y = Concat<axis=0>({chained('v#,', count)[:-1]})"
    return parse(f"({chained('float[9] x#,', count)[:-1]}) => (y) {{ {nodes} }}", zero=np.float32(0), top=[4])


def lowered(proto):
    with memoizing():
        return lower(read(proto), Options())


def test_adjacent_slices_of_a_dynamic_axis_add_up_to_one_clamp(build):
    ((_, y),) = lowered(chunks(24)).outputs
    assert str(y.shape[1]) == "min(s, 96)"
    model = build(chunks(24))
    for length in (0, 5, 96, 101):
        model.check(normal(2, length, 3))


@pytest.mark.parametrize("graph", [growing, classes])
def test_no_size_grows_with_the_number_of_pieces(graph):
    def most_terms(count):
        bodies = [each.definition.body for each in lowered(graph(count)).tensors() if hasattr(each.definition, "body")]
        return max(len(term.terms) for term in walk(*bodies) if isinstance(term, Poly))

    assert most_terms(60) == most_terms(30)


def test_a_sequence_may_grow_by_its_own_last_element(build):
    model = build(growing(18))
    for length in (0, 1, 3):
        model.check(normal(2, length, 3))


def test_the_best_of_each_of_many_classes_are_joined(build):
    build(classes(15)).check(*normal(15, 9))


def test_the_text_of_a_package_grows_with_its_inputs_and_no_faster():
    def text_size(count):
        files = pipeline.build(read(unnamed_batches(count)), Options()).files
        return sum(len(files[name]) for name in ("model.py", "fused.py", "manifest.json"))

    assert text_size(160) < 2.2 * text_size(80)
