"""Kernels whose programs or threads talk to each other give the same, right bits every time, with every tile.

`make sanitize` also runs these under NVIDIA's racecheck.
"""

import numpy as np
import pytest

from support import assert_close, normal, onnxruntime_run, parse
from support.devices import tiles_in_turn

pytestmark = pytest.mark.gpu


@pytest.fixture
def check_repeatedly(request):
    """Two inputs take turns, so that what one call leaves in memory is wrong for the next."""

    def check(model, shapes, tolerance, kind=None):
        feeds = [{name: normal(*shape, seed=seed) for name, shape in shapes.items()} for seed in range(2)]
        expected, kinds = [onnxruntime_run(model.source, feed) for feed in feeds], []
        for tile in tiles_in_turn(model.model, feeds[0], kind) if kind else [None]:
            firsts = [model.model.run(None, feed) for feed in feeds]
            assert_close(firsts, expected, tolerance)
            for _ in range(request.config.getoption("--repeats")):
                for feed, first in zip(feeds, firsts, strict=True):
                    assert_close(model.model.run(None, feed), first, tolerance=0)
            kinds.append(tile)
        return kinds

    return check


def recurrent(operator, hidden, attributes=""):
    ways, units = 1 + ("bidirectional" in attributes), {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * hidden
    graph = f"(float[s,b,16] x) => (y) {{ y = {operator}<hidden_size={hidden}{attributes}>(x, w, r) }}"
    return parse(graph, w=normal(ways, units, 16) / 4, r=normal(ways, units, hidden) / (2 * hidden**0.5))


def recurrent_tile(tile):
    return tile.startswith("Tile(rows") and tile


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-5), ("fp16", 1e-2)])
@pytest.mark.parametrize(
    ("hidden", "steps", "batch"),
    [
        (5, 9, 70),
        (16, 3, 200),
        (32, 1, 128),
        (32, 9, 3),
        (64, 9, 128),
        (100, 9, 33),
        (256, 9, 1),
        (256, 3, 32),
        (600, 5, 16),
    ],
)
def test_an_lstm_with_each_tile(build, check_repeatedly, hidden, steps, batch, precision, tolerance):
    model = build(recurrent("LSTM", hidden), precision=precision)
    assert any(check_repeatedly(model, {"x": (steps, batch, 16)}, tolerance, recurrent_tile))


@pytest.mark.parametrize(("hidden", "batch"), [(24, 64), (32, 256), (130, 5), (300, 20)])
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("RNN", ""), ("GRU", ""), ("GRU", ", linear_before_reset=1"), ("LSTM", "")],
)
def test_recurrent_layers_in_both_directions(build, check_repeatedly, operator, attributes, hidden, batch):
    model = build(recurrent(operator, hidden, f', direction="bidirectional"{attributes}'))
    check_repeatedly(model, {"x": (7, batch, 16)}, 2e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 2e-3)])
@pytest.mark.parametrize(("rows", "width", "depth"), [(2, 8, 5000), (19, 24, 5000), (130, 200, 4096)])
def test_split_sums_with_each_tile(build, check_repeatedly, rows, width, depth, precision, tolerance):
    graph = f"(float[n,{depth}] x) => (y) {{ a = Relu(x)  y = MatMul(a, w) }}"
    model = build(parse(graph, w=normal(depth, width)), precision=precision)
    assert any(check_repeatedly(model, {"x": (rows, depth)}, tolerance, lambda tile: "split_k=1," not in tile and tile))


@pytest.mark.parametrize("shape", [(1, 300_001), (3, 70_000), (70_000, 3), (200, 5000)])
@pytest.mark.parametrize("node", ["CumSum(x, axis)", "CumSum<reverse=1>(x, axis)", "ReduceL1(x, axes)"])
def test_scans_and_long_reductions(build, check_repeatedly, node, shape):
    axis = int(np.argmax(shape))
    model = build(parse(f"(float[{shape[0]},{shape[1]}] x) => (y) {{ y = {node} }}", axis=axis, axes=[axis]))
    check_repeatedly(model, {"x": shape}, 2e-4)


@pytest.mark.parametrize(
    ("rows", "length", "k"),
    [
        (1, 20, 20),
        (5, 300, 7),
        (1, 5000, 100),
        (3, 130_000, 50),
        (1, 130_000, 3000),
        (2, 70_000, 70_000),
        (200, 1000, 1),
    ],
)
def test_top_k(build, check_repeatedly, rows, length, k):
    model = build(parse("(float[r,n] x) => (y, places) { y, places = TopK(x, k) }", k=[k]))
    check_repeatedly(model, {"x": (rows, length)}, 0)


@pytest.mark.parametrize("boxes", [10, 700])
def test_non_maximum_suppression(build, check_repeatedly, boxes):
    graph = "(float[1,n,4] boxes, float[1,3,n] scores) => (y) { y = NonMaxSuppression(boxes, scores, most, overlap) }"
    model = build(parse(graph, most=[200], overlap=np.float32([0.5])))
    check_repeatedly(model, {"boxes": (1, boxes, 4), "scores": (1, 3, boxes)}, 0)


@pytest.mark.parametrize(("count", "side"), [(50, 3), (2, 20)])
def test_determinants(build, check_repeatedly, count, side):
    check_repeatedly(build("(float[b,n,n] x) => (y) { y = Det(x) }"), {"x": (count, side, side)}, 1e-3)
