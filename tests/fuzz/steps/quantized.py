"""Products of 8-bit values."""

import math

import numpy as np
from ml_dtypes import float8_e4m3fn
from onnx import helper

from ..dice import need
from .elementwise import binary, unary
from .idioms import cast
from .movement import concat, pad, roll, slice_axis, transpose
from .operands import features, weight
from .windows import draw_convolution

ZERO_POINTS = {np.uint8: [0, 3, 100, 127, 128, 255], np.int8: [0, 3, 100, 127, -5, -128]}


def _quantize(graph, x, dtype):
    """The codes, the scale and the zero point. Most scales are powers of two, which makes many ties."""
    need(x.is_float and x.is_exact and x.rank > 1 and x.is_never_empty)
    need(graph.opset >= 13 and not graph.settings.is_float16)
    scale = graph.operand(graph.dice.one_of(1 / 2, 1 / 4, 1 / 16, 1 / 64, 0.3, 0.017))
    zero_point = graph.constant(dtype(graph.dice.choice(ZERO_POINTS[dtype])))
    return graph.add("QuantizeLinear", x, scale, zero_point), scale, zero_point


def _draw_product(graph, x):
    """Whether it is a convolution, the shape of its weight, and its attributes."""
    if x.rank > 2 and x.shape[1] and (x.shape[-1] is None or graph.dice.chance(0.3)):
        return True, *draw_convolution(graph, x)
    need(x.shape[-1])
    terms, columns = x.shape[-1], features(graph)
    graph.need_time(x.sizes * columns)
    graph.need_room(x.sizes // terms * columns)
    return False, [terms, columns], {}


def _codes(graph, shape, dtype):
    graph.need_room(math.prod(shape))
    return graph.dice.arrays.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def integer_product(graph, x):
    """Both sides are unsigned, since on some processors onnxruntime saturates when their signs differ."""
    codes, _, zero_point = _quantize(graph, x, np.uint8)
    is_convolution, shape, attributes = _draw_product(graph, x)
    operands = codes, _codes(graph, shape, np.uint8), zero_point, np.uint8(graph.dice.one_of(0, 128, 131))
    with graph.hiding():
        sums = graph.add("ConvInteger" if is_convolution else "MatMulInteger", *operands, **attributes)
    if graph.dice.chance(0.3):
        graph.outputs.append(sums)
    with graph.hiding():
        real = cast(graph, sums, np.float32)
    return graph.add("Mul", real, 1e-4)


def dequantized_product(graph, x):
    """As in a QDQ file. A node after the DequantizeLinear may or may not let the product stay in 8 bits."""
    dice = graph.dice
    if graph.opset >= 19 and dice.chance(0.5):
        x, dequantized_weight = _through_float8(graph, x), _float8_weight
    else:
        x = graph.add("DequantizeLinear", *_quantize(graph, x, dice.one_of(np.uint8, np.int8)))
        dequantized_weight = _integer_weight
    x = graph.offer(x, 0.2)
    if dice.chance(0.4):
        x = dice.one_of(pad, transpose, slice_axis, concat, roll, unary, binary)(graph, x)
        need(x.is_never_empty)
    made = []
    for _ in range(dice.one_of(1, 1, 2)):
        is_convolution, shape, attributes = _draw_product(graph, x)
        if is_convolution:
            bias = weight(graph, shape[0]) if dice.chance(0.5) else None
            filters = dequantized_weight(graph, shape, terms=math.prod(shape[1:]))
            made.append(graph.add("Conv", x, filters, bias, **attributes))
        else:
            made.append(graph.add("MatMul", x, dequantized_weight(graph, shape, terms=shape[0])))
    return made


def _through_float8(graph, x):
    """Both nodes are added at once, as onnxruntime cannot return the codes."""
    need(x.is_float and x.is_exact and x.rank > 1 and x.is_never_empty and not graph.settings.is_float16)
    scale, zero_point = graph.operand(graph.dice.one_of(1 / 4, 1 / 256, 0.017)), graph.constant(float8_e4m3fn(0))
    codes, parameters = graph.new_name("codes"), [scale.name, zero_point.name]
    there = helper.make_node("QuantizeLinear", [x.name, *parameters], [codes])
    back = helper.make_node("DequantizeLinear", [codes, *parameters], [graph.new_name("v")])
    return graph.add_nodes([there, back])[0]


def _float8_weight(graph, shape, terms):
    graph.need_room(math.prod(shape))
    dice, axis = graph.dice, graph.dice.one_of(None, 0, 1)
    scales = dice.arrays.uniform(0.5, 1.5, [] if axis is None else [shape[axis]]) / (50 * math.sqrt(terms))
    codes = dice.arrays.normal(0, 50, shape).astype(float8_e4m3fn)
    return graph.add("DequantizeLinear", codes, np.float32(scales), axis=axis)


def _integer_weight(graph, shape, terms):
    dice = graph.dice
    dtype, axis = dice.one_of(np.int8, np.int8, np.uint8), dice.one_of(None, 0, 1)
    scale_shape = [] if axis is None else [shape[axis]]
    scales = dice.arrays.uniform(0.5, 1.5, scale_shape) / (70 * math.sqrt(terms))  # Random codes spread by about 70.
    zero_points = np.full(scale_shape, 128 if dtype == np.uint8 else 0)
    if dice.chance(0.5):
        zero_points += dice.arrays.integers(-9, 9, scale_shape)
    codes = _codes(graph, shape, dtype)
    return graph.add("DequantizeLinear", codes, np.float32(scales), zero_points.astype(dtype), axis=axis)
