"""A small window is a loop over its taps."""

import re

import numpy as np
import pytest

from support import H100, normal, parse
from support.devices import compile_for

DEPTHWISE = "Conv<group=8, strides=[2,2], pads=[2,2,2,2]>(x, w)"


def test_a_depthwise_convolution_loops_over_its_taps_and_loads_each_once(build):
    model = build(parse(f"(float[n,8,h,v] x) => (y) {{ y = {DEPTHWISE} }}", w=normal(8, 1, 5, 5)))
    model.check(normal(2, 8, 7, 6))
    code = model.text("fused.py")
    assert "for kh in tl.static_range(5):" in code and "w = ow * 2 + kw - 2" in code
    assert "def depthwise_5x5_stride_2(" in code and code.count("tl.load(") == 2
    (kernel,) = compile_for(H100, model.package, normal(1, 8, 2, 2))
    assert len(re.findall(r"@%p\d+ ld\.global", kernel.asm["ptx"])) == 2 * 25


def test_an_infinite_weight_does_not_meet_the_padding(build):
    w = np.float32([[[np.inf, 1, 2]]])
    model = build(parse("(float[1,1,3] x) => (y) { y = Conv<pads=[1,1]>(x, w) }", w=w))
    (y,) = model.model.run(None, {"x": np.float32([[[1, 2, 3]]])})
    np.testing.assert_array_equal(y, [[[5, np.inf, np.inf]]])


@pytest.mark.parametrize(
    ("graph", "x"),
    [
        pytest.param(
            "(float[n,2,2,5] x) => (y, at) { y, at = MaxPool<kernel_shape=[3,2], pads=[1,0,0,0]>(x) }",
            normal(2, 2, 2, 5),
            id="an index that only a tap moves",
        ),
        pytest.param(
            "(int8[n,2,5] x) => (y) { y = MaxPool<kernel_shape=[3], pads=[1,1]>(x) }",
            (normal(2, 2, 5) * 40).astype(np.int8),
            id="integers",
        ),
        pytest.param(
            "(float[n,2,1,3] x) => (y) { y = ConvTranspose<group=2, strides=[2,2], pads=[1,0,1,0]>(x, w) }",
            normal(2, 2, 1, 3),
            id="transposed",
        ),
        pytest.param(
            """(float[n,1,2] x) => (y) {
                a = MaxPool<kernel_shape=[2], pads=[1,1]>(x)  y = AveragePool<kernel_shape=[2]>(a) }""",
            normal(2, 1, 2),
            id="a window of windows",
        ),
        pytest.param(
            "(float[n,2,v] x) => (y) { a = AveragePool<kernel_shape=[3], pads=[1,1]>(x)  y = Softmax(a) }",
            normal(2, 2, 9),
            id="inside a loop along a row",
        ),
        pytest.param(
            "(float[2,1,2,2] x) => (y) { a = AveragePool<kernel_shape=[2,2]>(w)  y = Add(x, a) }",
            normal(2, 1, 2, 2),
            id="of weights",
        ),
    ],
)
def test_a_window_gives_its_values_and_compiles(build, graph, x):
    model = build(parse(graph, w=normal(2, 1, 3, 3)))
    model.check(x)
    assert compile_for(H100, model.package, x)


def test_a_convolutions_hook_states_its_window(build):
    graph = "(float[n,8,h,v] x) => (y) { y = Conv<strides=[2,1], dilations=[1,2], pads=[1,2,1,2]>(x, w) }"
    model = build(parse(graph, w=normal(16, 8, 3, 3)))
    model.check(normal(2, 8, 5, 6))
    code = model.text("fused.py")
    assert "a 3x3 window with stride (2, 1), dilation (1, 2) and padding (1, 2, 1, 2)" in code
    assert "h = oh * 2 + kh - 1" in code and "(h >= 0) & (h < height)" in code
