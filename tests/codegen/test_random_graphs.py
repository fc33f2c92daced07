"""Random graphs against NumPy. `--graphs` says how many. The smallest cases of what they found follow."""

import numpy as np

from support import normal, parse
from support.random_graphs import RandomGraph


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs")))


def test_random_graph(build, seed):
    graph = RandomGraph(seed)
    model = build(graph.model()).model
    for run in range(len(graph.runs)):
        outputs = model.run(None, {value.name: value.arrays[run] for value in graph.inputs})
        peak = max(np.abs(value.arrays[run].astype(float)).max(initial=1) for value in graph.values)
        for output, value in zip(outputs, graph.outputs, strict=True):
            tolerance = 2e-5 * peak if value.name in graph.inexact else 0
            np.testing.assert_allclose(output, value.arrays[run], 0, tolerance, err_msg=value.name, strict=True)


def test_a_comparison_of_scalars_joins_one_of_vectors(build):
    graph = "(float s, float[n] x) => (y) { small = Less(s, half)  signs = Cast<to=9>(x)  y = Xor(small, signs) }"
    build(parse(graph, half=np.float32(0.5))).check(np.array(0.1, np.float32), normal(9).round())


def test_one_checked_index_under_a_guard_that_varies(build):
    graph = """(float[n] x) => (y) { late = Gather(x, back)  raised = Max(x, late)  y = Concat<axis=0>(raised, x) }"""
    build(parse(graph, back=-2)).check(normal(9))
