"""From a seed to a graph. Its theme gives it an input and steps that suit each other, as in one kind of model."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .dice import Dice, UnsuitableError, need
from .graph import Graph
from .protos import outer_names
from .settings import draw_settings
from .steps import (
    attention,
    blocks,
    control,
    decoders,
    dims,
    elementwise,
    epilogues,
    extremes,
    indexing,
    movement,
    norms,
    products,
    quantized,
    rare,
    recurrent,
    reductions,
    resize,
    selection,
    unusual,
    windows,
)
from .steps.operands import features, new_input

# An entry is as likely as the number of times that it is listed. One that is itself a list stands for any of its steps.
MOVES = [
    *[movement.transpose, movement.change_rank, movement.reshape, movement.slice_axis, indexing.gather] * 2,
    *[movement.split, movement.concat, movement.roll, movement.pad, movement.partition, movement.expand],
    [movement.tile, indexing.gather_elements, indexing.gather_points],
]
FROM_DIMS = [dims.count_up, dims.count_up, dims.fill, dims.size_as_number, dims.size_itself, dims.one_hot]
OVERFLOWS = [dims.past_32_bits, dims.wrapping_int32]
CASTS = [elementwise.convert, elementwise.convert, elementwise.through_narrow_type]
NORMS = [norms.softmax, norms.softmax, norms.layer_norm, norms.spelled_norm, norms.channel_norm]
ORDERING = [reductions.arg_extreme, reductions.top_k]
SELECTIONS = [selection.non_zero, selection.non_zero, selection.compress, selection.unique, selection.slice_to_count]
SCATTERS = [indexing.scatter_elements, indexing.scatter_rows]
POOLS = [windows.pool, windows.pool, windows.pool, windows.global_pool]
RESIZES = [resize.nearest, resize.nearest_as_torch_exports, resize.interpolate]
QUANTIZED = [quantized.dequantized_product] * 3 + [quantized.integer_product]
EXTREMES = [*[extremes.equals_reduced, extremes.fetch_winners] * 2, extremes.equals_pooled, extremes.equals_top]
LOOPS = [control.loop, control.loop, control.scan]
UNUSUAL = [unusual.squeezed, unusual.stretched, unusual.running_total, unusual.bags, selection.filter_twice]
RARE = [rare.reverse_sequence, rare.normalize_or_hardmax, rare.fourier, rare.rotary_embedding]
RARE_FOR_PICTURES = [rare.grid_sample, rare.local_response, rare.roi_align, rare.columns_to_image]

GENERAL_STEPS = [
    *MOVES,
    *[elementwise.binary, reductions.reduce, NORMS, EXTREMES, RARE] * 2,
    *[elementwise.unary, elementwise.where, CASTS, movement.triangle, reductions.running_sum, ORDERING],
    *[products.linear, products.matmul, epilogues.matmul_epilogue, QUANTIZED, windows.convolution, POOLS],
    *[norms.batch_norm, FROM_DIMS, OVERFLOWS, SELECTIONS, SCATTERS, control.branch, LOOPS, control.sequence],
    UNUSUAL,
]
PICTURE_STEPS = [
    *[windows.convolution, RESIZES] * 4,
    *[POOLS, RARE_FOR_PICTURES] * 3,
    *[windows.transposed_convolution, windows.separable_block, epilogues.convolution_epilogue, QUANTIZED] * 2,
    *[movement.pad, movement.concat, windows.dense_block, blocks.shortcut_block, elementwise.binary] * 2,
    *[movement.depth_to_space, movement.space_to_depth, movement.slice_axis, movement.split],
    *[attention.pixels_as_tokens, norms.batch_norm, norms.channel_norm, NORMS, extremes.equals_pooled, EXTREMES],
]
SEQUENCE_STEPS = [
    *[attention.attention] * 6,
    *[products.linear, epilogues.matmul_epilogue, QUANTIZED, elementwise.binary, NORMS] * 2,
    *[epilogues.attention_epilogue, recurrent.recurrent, products.matmul, products.gated_unit, EXTREMES, RARE],
    *[movement.slice_axis, movement.concat, movement.split, blocks.normed_block, blocks.summed_products],
]
MATRIX_STEPS = [
    *[epilogues.matmul_epilogue] * 4,
    EXTREMES,
    EXTREMES,
    products.linear,
    products.gated_unit,
    norms.layer_norm,
    *[blocks.normed_block, blocks.normed_block, blocks.feed_forward_block, blocks.summed_products],
]
DECODER_STEPS = [
    *[decoders.packed_products, decoders.grouped_attention] * 3,
    *[norms.spelled_norm, elementwise.binary, attention.attention],
]
QUANTIZED_STEPS = [*[QUANTIZED] * 8, elementwise.binary, elementwise.unary, norms.layer_norm]
STREAM_STEPS = [recurrent.many_streams, recurrent.many_streams, recurrent.recurrent]
SHAPE_STEPS = [
    *MOVES,
    *[FROM_DIMS] * 6,
    *[OVERFLOWS, elementwise.binary] * 3,
    *[SELECTIONS, movement.triangle, CASTS, reductions.reduce],
]
CONTROL_STEPS = [
    *[control.branch, LOOPS, UNUSUAL] * 3,
    *[SCATTERS, SELECTIONS, elementwise.binary] * 2,
    *[control.sequence, movement.slice_axis, movement.concat, products.linear, elementwise.unary],
]
LONG_ROW_STEPS = [
    *[reductions.reduce] * 5,
    *[EXTREMES, EXTREMES, NORMS, ORDERING, reductions.running_sum, SELECTIONS, products.matmul, OVERFLOWS],
    *[elementwise.unary, elementwise.binary, CASTS],
    *[movement.slice_axis, movement.concat, movement.pad, movement.transpose],
]


def _any_tensor(graph):
    dice = graph.dice
    choices = [1, 2, 3, 4, 6, 8, "batch", "length", "context", "height", features(graph)]
    dtype = dice.weighted({np.float32: 6, np.int64: 1, np.int32: 1})
    x = new_input(graph, dice.choices(choices, k=dice.randint(1, 4)), dtype)
    need(x.sizes.max() >= graph.scale.least_elements or dice.chance(0.1))
    return x


def _picture(graph):
    dice = graph.dice
    static = [dice.choice(graph.scale.dims[dim]) for dim in ("height", "width")]
    others = [["height", "height"], ["length"], ["length"], static, [dice.randint(2, 4), "height", "width"]]
    space = ["height", "width"] if dice.chance(0.55) else dice.choice(others)
    return new_input(graph, [dice.one_of("batch", "batch", 1, 2), dice.choice(graph.scale.channels), *space])


def _sequence(graph):
    length = "length" if graph.dice.chance(0.65) else graph.dice.one_of(1, 8, 16)
    return new_input(graph, [graph.dice.one_of("batch", "batch", 1, 2), length, features(graph)])


def _matrix(graph):
    return new_input(graph, [graph.dice.one_of("length", "length", "streams", 1, 64), features(graph)])


def _streams(graph):
    return new_input(graph, [graph.dice.one_of(1, 3, "batch"), "streams", graph.dice.one_of(8, 16)])


def _long_rows(graph):
    dice = graph.dice
    short = [dice.randint(1, 3) for _ in range(dice.randint(0, 2))]
    return new_input(graph, dice.shuffled([dice.one_of("samples", "samples", 32768, 33001), *short]))


class Theme(NamedTuple):
    share: float
    first_input: Callable
    steps: list
    max_steps: tuple = (6, 10, 16)

    def draw_step(self, dice):
        step = dice.choice(self.steps if dice.chance(0.75) else GENERAL_STEPS)
        return dice.choice(step) if isinstance(step, list) else step


THEMES = [
    Theme(6, _any_tensor, GENERAL_STEPS),
    Theme(7, _picture, PICTURE_STEPS, max_steps=(4, 8, 12)),
    Theme(6, _sequence, SEQUENCE_STEPS, max_steps=(3, 5, 9)),
    Theme(2, _sequence, DECODER_STEPS, max_steps=(3, 5)),
    Theme(1.5, _sequence, QUANTIZED_STEPS, max_steps=(2, 4)),
    Theme(1, _picture, QUANTIZED_STEPS, max_steps=(2, 4)),
    Theme(3, _matrix, MATRIX_STEPS, max_steps=(2, 5)),
    Theme(1.5, _streams, STREAM_STEPS, max_steps=(2,)),
    Theme(4, _any_tensor, SHAPE_STEPS),
    Theme(4, _any_tensor, CONTROL_STEPS, max_steps=(4, 6, 10)),
    Theme(2, _any_tensor, MOVES),
    Theme(1, _long_rows, LONG_ROW_STEPS, max_steps=(4,)),
]


def draw_graph(seed, scale):
    dice = Dice(seed)
    (theme,) = dice.choices(THEMES, [theme.share for theme in THEMES])
    while True:
        graph = Graph(dice, draw_settings(dice, scale), theme)
        with suppress(UnsuitableError):  # The input may be too small or too large.
            graph.offer(theme.first_input(graph))
            graph.grow(dice.randint(2, dice.choice(theme.max_steps)))
            _choose_outputs(graph)
            if graph.outputs:
                return graph


def _choose_outputs(graph):
    """What no node reads, and a few values that some do, which must then be stored as well as fused."""
    dice = graph.dice
    read = {name for node in graph.nodes for name in outer_names([node])}
    made = [graph.values[name] for node in graph.nodes for name in node.output if name in graph.values]
    outputs = []
    for value in made:
        if value in graph.offered:
            is_output = value.name not in read or dice.chance(0.12)
        else:
            is_output = not value.is_hidden and value.name in read and dice.chance(0.015)
        if is_output or value in graph.outputs:
            outputs.append(value)
    # A copy of an input or of another output must get memory of its own.
    copies = [graph.add("Identity", value) for value in graph.offered if dice.chance(0.02)]
    graph.outputs = outputs + copies
