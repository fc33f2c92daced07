"""Attention, as ONNX's operator and spelled out."""

import numpy as np

from ..dice import need
from .idioms import dim, in_any_order, swap_last_axes, unsqueeze
from .masks import Masks
from .norms import layer_norm, spelled_norm
from .operands import new_input, weight
from .products import project
from .scores import probabilities

MAX_SEQUENCE = 600
HEADS_FIRST = [0, 2, 1, 3]


def attention(graph, x):
    merged = graph.add("Transpose", attend(graph, x), perm=HEADS_FIRST)
    return graph.add("Reshape", merged, [0, 0, -1])


def attend(graph, x):
    """From [batch, length, features] to [batch, heads, length, head size]."""
    need(x.is_float and x.rank == 3 and x.shape[2] and x.is_never_empty)
    need(x.peak < 8 and max(x.extents[1]) < MAX_SEQUENCE)  # Larger scores magnify the rounding of the projections.
    dice, source = graph.dice, _key_source(graph, x)
    heads, head_size = dice.one_of(1, 2, 2, 4), dice.choice(graph.scale.head_sizes)
    graph.need_room(heads * np.prod([x.extents[0], x.extents[1], source.extents[1]], axis=0))

    key_heads = dice.one_of(heads, heads, heads, 1, max(1, heads // 2))
    query, key = _heads(graph, x, heads, head_size), _heads(graph, source, key_heads, head_size)
    value = _heads(graph, source, key_heads, head_size * dice.one_of(1, 1, 1, 2))
    is_one_node = graph.opset >= 23 and dice.chance(0.5)
    return (_one_node if is_one_node else _spelled_out)(graph, query, key, value, Masks(graph, x, source))


def _key_source(graph, x):
    """The queries' own, another sequence, or a cache with the queries' at its end."""
    batch = graph.dim_for(x.extents[0])
    if batch is None or graph.dice.chance(0.65):
        return x
    source = new_input(graph, [batch, graph.dice.one_of("context", "context", 5), x.shape[2]])
    if graph.dice.chance(0.6):
        source = graph.add("Concat", source, x, axis=1)
    need(source.is_never_empty)
    return source


def _heads(graph, x, count, size):
    projected = graph.offer(project(graph, x, count * size), 0.05)
    split = graph.add("Reshape", projected, [0, 0, count, size])
    return graph.offer(graph.add("Transpose", split, perm=HEADS_FIRST), 0.05)


def _one_node(graph, query, key, value, masks):
    dice, mask, softcap = graph.dice, None, None
    if dice.chance(0.4):
        mask = graph.add("Less", masks.columns, graph.add("Add", masks.rows, [dice.one_of(1, 3)]))
    else:
        softcap = dice.one_of(None, 2.0)  # Releases of onnxruntime differ on whether it comes before a mask.
    attributes = {"is_causal": dice.randint(0, 1), "softcap": softcap, "scale": dice.one_of(None, 0.2)}
    return graph.add("Attention", query, key, value, mask, **attributes)


def _repeat_heads(graph, x, heads):
    repeats = heads // x.shape[1]
    if graph.dice.chance(0.3):
        return graph.add("Tile", x, [1, repeats, 1, 1])
    expanded = graph.add("Expand", unsqueeze(graph, x, 2), [1, 1, repeats, 1, 1])
    return graph.add("Reshape", expanded, [0, heads, dim(graph, x, 2), -1])


def _spelled_out(graph, query, key, value, masks):
    dice, heads, head_size = graph.dice, query.shape[1], query.shape[3]
    if key.shape[1] != heads and (key.shape[1] > 1 or dice.chance(0.5)):  # A single head may just broadcast.
        key, value = _repeat_heads(graph, key, heads), _repeat_heads(graph, value, heads)

    scale = head_size**-0.5 * dice.one_of(1, 1, 1, -1)
    scaled = dice.one_of("query", "key", "both", "scores", "scores", "each head", "after the mask")
    if scaled in ("query", "both"):
        query = in_any_order(graph, "Mul", query, scale)
    if scaled in ("key", "both"):
        key = graph.add("Div", key, np.float32([1 / scale]))

    is_flat = key.shape[1] == heads and dice.chance(0.2)

    def fold_heads(x):
        """Into the batch, as for torch.bmm."""
        return graph.add("Reshape", x, [-1, dim(graph, x, 2), x.shape[3] or dim(graph, x, 3)]) if is_flat else x

    def unfold_heads(x, columns):
        return graph.add("Reshape", x, [-1, heads, masks.queries, columns]) if is_flat else x

    scores = unfold_heads(graph.add("MatMul", fold_heads(query), swap_last_axes(graph, fold_heads(key))), masks.keys)
    if scaled in ("scores", "each head"):
        factor = scale if scaled == "scores" else weight(graph, heads, 1, 1, terms=head_size)
        scores = graph.offer(graph.add("Mul", scores, factor), 0.05)
    weights = probabilities(graph, scores, masks, abs(scale) if scaled == "after the mask" else None)
    if weights.extents[2] == weights.extents[3] and dice.chance(0.07):
        weights = swap_last_axes(graph, weights)
    return unfold_heads(graph.add("MatMul", fold_heads(weights), fold_heads(value)), value.shape[3])


def pixels_as_tokens(graph, x):
    """A transformer's layer in the middle of a picture model."""
    need(x.rank == 4 and x.shape[1] and x.is_never_empty)
    tokens = graph.add("Transpose", graph.add("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    layer = graph.dice.one_of(attention, attention, layer_norm, spelled_norm, None)
    worked = layer(graph, tokens) if layer else project(graph, tokens, x.shape[1])
    channels_first = graph.add("Transpose", graph.offer(worked, 0.2), perm=[0, 2, 1])
    return graph.add("Reshape", channels_first, [0, -1, dim(graph, x, 2), dim(graph, x, 3)])
