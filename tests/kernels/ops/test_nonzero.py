import numpy as np

from support import assert_close, normal


def test_any_size_and_density(build_tiled):
    model = build_tiled("(float[a,b,c] x) => (y) { y = NonZero(x) }")
    for shape, threshold in [((3, 40, 50), 1), ((2, 3, 4), 9), ((1, 33, 40), -9), ((0, 2, 2), 0)]:
        x = np.where(normal(*shape) > threshold, normal(*shape, seed=1), 0)
        assert_close(model(x), np.array(np.nonzero(x)))


def test_later_nodes_take_the_count(build):
    graph = """(float[n] x) => (y) {
        zero = Constant<value_float=0.0>()  positive = Greater(x, zero)  places = NonZero(positive)
        picked = Gather(x, places)  y = Softmax(picked)
    }"""
    model = build(graph)
    for length in (9, 2000, 9):
        model.check(normal(length))
