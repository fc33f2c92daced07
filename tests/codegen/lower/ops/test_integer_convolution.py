import numpy as np
import pytest
import torch

from support import assert_close, parse


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True))


def exact(x, w, x_zero, w_zero, group):
    """Doubles hold every sum exactly."""
    centered = x.astype(float) - x_zero, w.astype(float) - w_zero.reshape(-1, 1, 1, 1)
    return torch.conv2d(*map(torch.from_numpy, centered), stride=(2, 1), padding=1, groups=group).numpy()


@pytest.mark.parametrize(
    ("x_type", "w_type", "filters", "group"),
    [("uint8", "int8", 70, 1), ("int8", "uint8", 10, 2), ("uint8", "uint8", 12, 6)],
)
def test_conv_integer_pads_with_the_zero_point(build_tiled, x_type, w_type, filters, group):
    x, w = codes(x_type, 2, 6, 13, 11), codes(w_type, filters, 6 // group, 3, 3)
    x_zero, w_zero = codes(x_type), codes(w_type, filters)
    node = f"ConvInteger<group={group}, strides=[2,1], pads=[1,1,1,1]>(x, weight, x_zero, w_zero)"
    graph = f"({x_type}[n,6,h,w] x, {x_type} x_zero) => (y) {{ y = {node} }}"
    model = build_tiled(parse(graph, weight=w, w_zero=w_zero))
    assert_close(model(x, x_zero), exact(x, w, x_zero, w_zero, group).astype(np.int32))
    assert ("matmul" in model.launchers) == (group < 6)


def test_qlinear_conv_with_symmetric_weights_is_one_launch(build):
    x, w, bias = codes("int8", 2, 16, 13, 11), codes("int8", 21, 16, 3, 3), codes("int16", 21).astype(np.int32)
    # Powers of two scale exactly, so ties fall the same way on every device.
    scales = {"x_scale": np.float32(0.5), "w_scale": 2 ** -np.float32(np.arange(21) % 3), "scale": np.float32(256)}
    zeros = {"x_zero": np.int8(-7), "w_zero": np.zeros(21, np.int8), "zero": np.int8(5)}
    node = "QLinearConv<strides=[2,1], pads=[1,1,1,1]>(x, x_scale, x_zero, weight, w_scale, w_zero, scale, zero, bias)"
    model = build(parse(f"(int8[n,16,h,w] x) => (y) {{ y = {node} }}", weight=w, bias=bias, **scales, **zeros))
    total = exact(x, w, zeros["x_zero"], zeros["w_zero"], 1) + bias[:, None, None]
    expected = np.clip(np.rint(total * scales["w_scale"][:, None, None] / 512) + 5, -128, 127)
    assert_close(model(x), expected.astype(np.int8))
    assert model.launchers == ["matmul"]
