"""Neighbouring places of a window share their loads."""

import re

import numpy as np
import pytest

from support import normal, parse
from support.devices import H100, compile_for

WINDOWS = {
    "padded": "Conv<group=32, pads=[2,2,2,2]>(a, taps)",
    "unpadded": "Conv<group=32>(a, taps)",
    "strided": "Conv<group=32, strides=[2,2], pads=[1,0,0,3]>(a, taps)",
    "dilated": "Conv<group=32, dilations=[1,3], pads=[0,5,0,4]>(a, taps)",
    "strided and dilated": "Conv<group=32, dilations=[2,2], strides=[1,3], pads=[4,4,4,0]>(a, taps)",
    "largest": "MaxPool<kernel_shape=[3,5], pads=[1,2,1,2]>(a)",
    "overhanging": "MaxPool<kernel_shape=[4,7], strides=[1,2], ceil_mode=1>(a)",
    "mean": "AveragePool<kernel_shape=[5,5], pads=[2,2,2,2]>(a)",
}


def around(nodes, width, **weights):
    graph = f"(float[n,32,h,{width}] x) => (y) {{ a = Conv(x, mix)  {nodes}  y = Conv(b, mix) }}"
    return parse(graph, mix=normal(32, 32, 1, 1), taps=normal(32, 1, 5, 5), **weights)


@pytest.mark.parametrize("width", ["w", 56, 59])
@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_any_window_at_any_width(build_tiled, window, width):
    model = build_tiled(around(f"b = {window}", width))
    for each in (9, 14, 23) if width == "w" else [width]:
        model.check(normal(2, 32, 6, each))
    assert "strip=" in model.text("model.py")


def test_what_is_fused_beside_the_window_follows_the_strip(build_tiled):
    nodes = f"c = {WINDOWS['padded']}  d = {WINDOWS['largest']}  e = Add(c, a)  f = Sigmoid(d)  b = Mul(e, f)"
    model = build_tiled(around(nodes, "w"))
    model.check(normal(1, 32, 4, 11))
    assert model.launchers == ["matmul", "sliding", "matmul"] and "strip=" in model.text("model.py")


@pytest.mark.parametrize("width", ["w", 28])
def test_tokens_are_taken_apart_into_lines(build_tiled, width):
    graph = f"""(float[n,32,h,{width}] x) => (y) {{
        a = Conv(x, mix)  b = {WINDOWS["padded"]}  f = Reshape(b, flat)  t = Transpose<perm=[0,2,1]>(f)  y = Erf(t)
    }}"""
    model = build_tiled(parse(graph, mix=normal(32, 32, 1, 1) / 20, taps=normal(32, 1, 5, 5), flat=[0, 0, -1]))
    model.check(normal(2, 32, 3, 28 if width == 28 else 11))
    assert "strip=" in model.text("model.py")


def test_each_element_of_a_row_is_loaded_once(build):
    model = build(around(f"b = {WINDOWS['padded']}", 56))
    sliding = compile_for(H100, model.package, np.zeros((8, 32, 64, 56), np.float32))[1]
    strip = int(re.search(r"strip=(\d)", model.text("model.py"))[1])
    loads = re.findall(r"tt\.load %\S+, ", sliding.asm["ttgir"])
    assert len(loads) == (strip + 4) + 5


def test_a_norm_after_a_window_is_a_kernel_of_its_own(build):
    nodes = f"""c = {WINDOWS["padded"]}  d = Transpose<perm=[0,2,3,1]>(c)  e = LayerNormalization(d, gain)
        b = Transpose<perm=[0,3,1,2]>(e)"""
    model = build(around(nodes, "w", gain=normal(32)))
    model.check(normal(1, 32, 4, 11), tolerance=2e-5)
    assert model.launchers == ["matmul", "sliding", "reduce_rows", "matmul"]


def test_a_strip_does_not_run_on_from_one_picture_into_the_next(build):
    nodes = "a = Conv(x, mix)  b = Conv<group=512, pads=[2,0,2,0]>(a, taps)  y = Conv(b, mix)"
    graph = f"(float[701,512,2,1] x) => (y) {{ {nodes} }}"
    model = build(parse(graph, mix=normal(512, 512, 1, 1) / 20, taps=normal(512, 1, 5, 1)))
    model.check(normal(701, 512, 2, 1))
