"""Random graphs against NumPy. `--graphs` says how many."""

import numpy as np

from support.random_graphs import RandomGraph


def pytest_generate_tests(metafunc):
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
