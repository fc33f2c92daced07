"""onnxruntime's operators from quantized tensors to quantized tensors. Every level must equal its own."""

import numpy as np
import pytest

from support import normal, onnxruntime_run, parse
from support.nodes import integers, microsoft, scales

EACH_TYPE = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def parameters(dtype):
    middle = 128 if dtype is np.uint8 else 0
    steps = {"xs": 0.031731, "ws": 0.023117, "ys": 0.047293, "fine": 0.0051377, "share": 1 / 255}
    zeros = {"xz": middle - 9, "wz": middle + 14, "yz": middle + 3, "least": middle - 128}
    return {name: np.float32(step) for name, step in steps.items()} | {name: dtype(at) for name, at in zeros.items()}


@EACH_TYPE
@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(x, xs, xz, w, ws, wz, ys, yz)",
        "QLinearMul(x, xs, xz, w, ws, wz, ys, yz)",
        "QLinearSigmoid(x, xs, xz, fine, least)",
        "QLinearLeakyRelu<alpha=0.2>(x, xs, xz, ws, yz)",
        "QLinearWhere(chosen, x, xs, xz, w, ws, wz, ys, yz)",
        "QLinearConcat<axis=-2>(ys, yz, x, xs, xz, w, ws, wz, x, ys, yz)",
        "QLinearSoftmax<opset=13, axis=1>(x, xs, xz, share, least)",
        "QLinearSoftmax<opset=11, axis=1>(x, xs, xz, share, least)",
    ],
)
def test_on_rows(build, call, dtype):
    name = dtype.__name__
    inputs = f"{name}[b,5,70] x, {name}[b,1,70] w"
    model = build(microsoft(inputs, f"y = {call}", chosen=normal(5, 70) > 0, **parameters(dtype)))
    model.check(integers(dtype, 7, 5, 70), integers(dtype, 7, 1, 70))
    assert len(model.launchers) == 1


@EACH_TYPE
def test_ties_in_a_sum_go_to_even(build, dtype):
    """A quantized Gelu adds 1 to levels from -1 to 1, which makes a tie of every element."""
    weights = parameters(dtype) | {"half": np.float32(0.031731) / 2, "one": dtype(np.iinfo(dtype).max)}
    node = "y = QLinearAdd(x, xs, xz, one, half, least, xs, yz)"
    build(microsoft(f"{dtype.__name__}[n] x", node, **weights)).check(integers(dtype, 999))


def test_a_zero_point_that_is_left_out_is_0(build):
    """onnxruntime's definition allows that, though its own type inference does not."""
    weights = parameters(np.int8) | {"nought": np.int8(0)}
    left_out, given = (
        microsoft("int8[n] x", f"y = QLinearAdd(x, xs, {zero}, x, ws, {zero}, ys)", **weights)
        for zero in ("", "nought")
    )
    given.graph.node[0].input.append("nought")
    build(left_out).check(integers(np.int8, 999), oracle=lambda _, feed: onnxruntime_run(given, feed))


@pytest.mark.parametrize(("dtype", "channels_last"), [(np.uint8, 0), (np.int8, 1)])
@pytest.mark.parametrize(
    "call",
    [
        "QLinearGlobalAveragePool<{}>(x, xs, xz, fine, yz)",
        "QLinearAveragePool<{}, kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x, xs, xz, ws, yz)",
        "QLinearAveragePool<{}, kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x, xs, xz, ws, yz)",
        "QLinearConv<{}, pads=[1,1,1,1], strides=[2,1]>(x, xs, xz, w, fine, wz, ys, yz, bias)",
    ],
)
def test_on_images(build, call, dtype, channels_last):
    axes, shape = ("b,h,v,6", (2, 11, 9, 6)) if channels_last else ("b,6,h,v", (2, 6, 11, 9))
    weights = {"w": integers(dtype, 20, 6, 3, 3), "bias": integers(np.int8, 20).astype(np.int32)} | parameters(dtype)
    node = "y = " + call.format(f"channels_last={channels_last}")
    build(microsoft(f"{dtype.__name__}[{axes}] x", node, **weights)).check(integers(dtype, *shape))


@pytest.mark.parametrize("operator", ["QLinearAveragePool<kernel_shape=[2,2]>", "QLinearGlobalAveragePool"])
def test_ties_in_an_average_go_to_even(build, operator):
    model = build(microsoft("uint8[b,c,2,2] x", f"y = {operator}(x, xs, xz, xs, xz)", **parameters(np.uint8)))
    model.check(integers(np.uint8, 9, 50, 2, 2))


@pytest.mark.parametrize("keepdims", [0, 1])
def test_reduce_mean(build, keepdims):
    """onnxruntime defines it and has no kernel for it, so it runs the definition."""
    attributes, weights = f"<axes=[0,-1], keepdims={keepdims}>", parameters(np.uint8)
    spelled = f"""(uint8[b,50,n] x) => (y) {{
        real = DequantizeLinear(x, xs, xz)  mean = ReduceMean{attributes}(real)  y = QuantizeLinear(mean, fine, yz)
    }}"""
    model = build(microsoft("uint8[b,50,n] x", f"y = QLinearReduceMean{attributes}(x, xs, xz, fine, yz)", **weights))
    model.check(
        integers(np.uint8, 3, 50, 7), oracle=lambda _, feed: onnxruntime_run(parse(spelled, 13, **weights), feed)
    )


@pytest.mark.parametrize(("dtype", "shape"), [(np.uint8, ()), (np.int16, (70,)), (np.uint16, ())])
def test_quantize_and_dequantize(build, dtype, shape):
    graph = """(float[b,n,70] x) => (levels, y) {
        levels = com.microsoft.QuantizeLinear<axis=2>(x, steps, zeros)
        y = com.microsoft.DequantizeLinear<axis=2>(levels, steps, zeros)
    }"""
    build(parse(graph, 11, steps=scales(*shape), zeros=integers(dtype, *shape))).check(normal(3, 9, 70), tolerance=0)
