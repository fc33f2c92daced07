"""Random graphs against onnxruntime. `--graphs` says how many. The smallest cases of what they found follow."""

import numpy as np

from fuzz.cases import case_of
from fuzz.judge import judge
from fuzz.settings import SMALL
from fuzz.themes import draw_graph
from fuzz.verdicts import Verdict
from support import normal, parse


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs")))


def test_random_graph(build, seed):
    verdict, detail = judge(case_of(draw_graph(seed, SMALL)), build)
    assert not verdict.is_failure, f"{detail}\nTo shrink it: cd tests && python -m fuzz --seeds {seed}"
    assert verdict is not Verdict.SKIPPED, detail


def test_a_comparison_of_scalars_joins_one_of_vectors(build):
    graph = "(float s, float[n] x) => (y) { small = Less(s, half)  signs = Cast<to=9>(x)  y = Xor(small, signs) }"
    build(parse(graph, half=np.float32(0.5))).check(np.array(0.1, np.float32), normal(9).round())


def test_one_checked_index_under_a_guard_that_varies(build):
    graph = """(float[n] x) => (y) { late = Gather(x, back)  raised = Max(x, late)  y = Concat<axis=0>(raised, x) }"""
    build(parse(graph, back=-2)).check(normal(9))


def test_a_gathered_place_that_only_a_guard_ties_to_its_loop(build):
    graph = "(float[8] x) => (y) { picked = GatherND(x, equal_rows)  y = Pad(picked, pads) }"
    build(parse(graph, equal_rows=np.tile([[-5], [-6], [-7], [-8]], (5, 1, 1)), pads=[3, 2, -1, 3])).check(normal(8))
