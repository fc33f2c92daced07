"""Residual blocks, whose launches the compiler may join."""

from ..dice import need
from .elementwise import unary
from .idioms import in_any_order
from .norms import EPSILON, layer_norm, spelled_norm
from .operands import features, new_input, weight
from .products import gated_unit, project
from .windows import convolve


def _static(graph, x):
    """`x`, or else a new input, as some launches are joined only for a static number of rows."""
    if None in x.shape or x.rank < 2:
        return new_input(graph, [graph.dice.choice(graph.scale.dims["length"]), features(graph)])
    return x


def normed_block(graph, x):
    """As a transformer's, whose norm may be folded into the products around it."""
    dice, width, x = graph.dice, graph.dice.one_of(48, 80, 208, features(graph)), _static(graph, x)
    stream = project(graph, x, width)
    if dice.chance(0.5):
        stream = in_any_order(graph, "Add", stream, new_input(graph, stream.shape))
    need(graph.opset >= 17 and stream.peak < 30)
    op_type = "RMSNormalization" if graph.opset >= 23 and dice.chance(0.6) else "LayerNormalization"
    vectors = [weight(graph, width) for _ in range(1 + (op_type == "LayerNormalization" and dice.chance(0.7)))]
    normed = graph.offer(graph.add(op_type, stream, *vectors, epsilon=EPSILON), 0.1)
    inner = gated_unit(graph, normed) if dice.chance(0.3) else unary(graph, project(graph, normed, features(graph)))
    return in_any_order(graph, "Add", project(graph, inner, width), graph.offer(stream, 0.2))


def feed_forward_block(graph, x):
    """A long product before a norm, which may add up its parts."""
    dice, x = graph.dice, _static(graph, x)
    wide = unary(graph, project(graph, x, dice.one_of(1024, 1100, 1536)))
    stream = in_any_order(graph, "Add", graph.offer(project(graph, wide, x.shape[-1]), 0.1), x)
    return dice.one_of(layer_norm, spelled_norm)(graph, graph.offer(stream, 0.5))


def summed_products(graph, x):
    dice, width = graph.dice, features(graph)
    branches = [unary(graph, project(graph, x, dice.one_of(32, 32, 64, 96, 24))) for _ in range(dice.one_of(2, 2, 3))]
    total, *others = (graph.offer(project(graph, branch, width), 0.1) for branch in branches)
    for other in others:
        total = in_any_order(graph, dice.weighted({"Add": 8, "Sub": 1}), total, other)
    return total


def shortcut_block(graph, x):
    """As ResNet's, where the shortcut is a convolution too."""
    need(x.is_float and 3 <= x.rank <= 4 and x.shape[1] and x.is_never_empty)
    dice, axes, filters = graph.dice, x.rank - 2, graph.dice.choice(graph.scale.filters)
    graph.need_room(x.sizes * 64 / x.shape[1])

    def layer(source, width, side=1, stride=1):
        window = {"strides": [stride] * axes, "pads": [side // 2] * 2 * axes}
        graph.need_time(source.sizes * width * side**axes)
        return convolve(graph, source, ([width, source.shape[1], *[side] * axes], window))

    stem, stride = layer(x, dice.one_of(32, 64)), dice.one_of(1, 2)
    main = layer(unary(graph, layer(stem, dice.one_of(32, 64), stride=stride)), filters, dice.one_of(1, 3))
    return in_any_order(graph, "Add", graph.offer(main, 0.1), layer(stem, filters, stride=stride))
