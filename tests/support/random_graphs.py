"""Seeded random graphs. NumPy computes each value as its node is added, and is the oracle."""

import functools
import math
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

LARGEST_TENSOR = 20_000


class Value(NamedTuple):
    name: str
    arrays: list
    """One for each run of the model."""
    shape: tuple
    """Numbers and labels. Equal labels have equal extents in every run."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return len(self.shape)


class UnsuitableError(Exception):
    """The step that was drawn does not fit the values at hand."""


def need(condition):
    if not condition:
        raise UnsuitableError


def joined(*extents):
    """The product of some extents, as a number or a label."""
    labels = sorted(part for extent in extents if isinstance(extent, str) for part in extent.split("*"))
    factor = math.prod(extent for extent in extents if isinstance(extent, int))
    return "*".join([str(factor)] * (factor != 1) + labels) if labels else factor


class RandomGraph:
    """Values are small whole numbers wherever a comparison or a cast could turn rounding into a different answer."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.runs = [{dim: self.rng.choice(sizes) for dim in "abc"} for sizes in ([2, 3, 5, 9, 17], [0, 1, 1, 2, 4])]
        self.nodes, self.weights, self.inputs, self.values, self.inexact = [], [], [], [], set()
        self.input([self.extent() for _ in range(self.rng.randint(1, 4))])
        wanted = self.rng.randint(2, 30)
        while len(self.nodes) < wanted:
            sizes = [len(items) for items in (self.nodes, self.values)]
            try:
                with np.errstate(all="ignore"):
                    self.rng.choice(STEPS)(self, self.pick())
            except UnsuitableError:
                del self.nodes[sizes[0] :], self.values[sizes[1] :]
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [value for value in self.values if value.name not in read or self.rng.random() < 0.05]

    def model(self):
        def declared(value, shape):
            return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)

        inputs = [declared(value, value.shape) for value in self.inputs]
        outputs = [declared(value, None) for value in self.outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def extent(self):
        return self.rng.choice([1, 2, 3, 4, 6, 8, "a", "b", "c"])

    def pick(self):
        return self.rng.choice(self.values[-3:] if self.rng.random() < 0.7 else self.values)

    def axis(self, value):
        need(value.rank)
        return self.rng.randrange(value.rank)

    def input(self, shape, dtype=None, span=(-3, 4)):
        need(all(isinstance(extent, int) or extent in self.runs[0] for extent in shape))
        dtype = dtype or self.rng.choice([np.float32, np.float32, np.float32, np.int64, np.int32, np.float64])
        arrays = [self.numbers.integers(*span, [run.get(n, n) for n in shape]).astype(dtype) for run in self.runs]
        name = f"in{len(self.inputs) + len(self.weights)}"
        if self.values and all(isinstance(extent, int) for extent in shape) and self.rng.random() < 0.5:
            return self.constant(arrays[0], name)
        self.inputs.append(value := Value(name, arrays, tuple(shape)))
        self.values.append(value)
        return value

    def constant(self, array, name=None):
        array = np.asarray(array)
        self.weights.append(onnx.numpy_helper.from_array(array, name or f"w{len(self.weights)}"))
        return Value(self.weights[-1].name, [array] * len(self.runs), array.shape)

    def add(self, op_type, operands, function, shape, *, exact=True, keep=True, **attributes):
        arrays = [np.asarray(function(*run)) for run in zip(*(operand.arrays for operand in operands), strict=True)]
        need(all(array.size <= LARGEST_TENSOR and array.ndim <= 5 for array in arrays))
        need(all(np.all(np.abs(array.astype(float)) < 1e4) for array in arrays))
        value = Value(f"v{len(self.nodes)}", arrays, tuple(shape))
        self.nodes.append(helper.make_node(op_type, [each.name for each in operands], [value.name], **attributes))
        self.values += [value] * keep
        if not exact or any(operand.name in self.inexact for operand in operands):
            self.inexact.add(value.name)
        else:
            self.inexact.discard(value.name)
        return value

    def partner(self, x):
        """A value that broadcasts with `x`, and the shape of the two together."""
        for other in self.rng.sample(self.values, len(self.values)):
            pairs = list(zip(*((1,) * (5 - each.rank) + each.shape for each in (x, other)), strict=True))
            if (
                other.dtype == x.dtype
                and all(1 in pair or pair[0] == pair[1] for pair in pairs)
                and self.rng.random() < 0.7
            ):
                return other, [left if right == 1 else right for left, right in pairs][5 - max(x.rank, other.rank) :]
        shape = [self.rng.choice([extent, extent, 1]) for extent in x.shape[self.rng.randint(0, x.rank) :]]
        return self.input(shape, x.dtype), x.shape


def unary(graph, x):
    need(x.dtype != bool)
    choices = [("Neg", np.negative, True), ("Abs", np.abs, True), ("Relu", lambda a: np.maximum(a, 0), True)]
    choices += [("Tanh", np.tanh, False), ("Sigmoid", lambda a: 1 / (1 + np.exp(-a)), False)] * (x.dtype.kind == "f")
    op_type, function, exact = graph.rng.choice(choices)
    graph.add(op_type, [x], function, x.shape, exact=exact)


def binary(graph, x):
    other, shape = graph.partner(x)
    choices = [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Max", np.maximum)]
    op_type, function = graph.rng.choice(
        [("And", np.logical_and), ("Xor", np.logical_xor)] if x.dtype == bool else choices
    )
    graph.add(op_type, graph.rng.sample([x, other], 2), function, shape)


def choose(graph, x):
    other, shape = graph.partner(x)
    need(x.dtype != bool and graph.inexact.isdisjoint([x.name, other.name]))
    condition = graph.add("Less", [x, other], np.less, shape)
    graph.add("Where", [condition, other, x], np.where, shape)


def cast(graph, x):
    dtype = np.dtype(graph.rng.choice([np.float32, np.float64, np.int32, np.int64, bool]))
    need(x.name not in graph.inexact)
    graph.add("Cast", [x], lambda a: a.astype(dtype), x.shape, to=helper.np_dtype_to_tensor_dtype(dtype))


def transpose(graph, x):
    need(x.rank > 1)
    order = graph.rng.sample(range(x.rank), x.rank)
    graph.add("Transpose", [x], lambda a: a.transpose(order), [x.shape[axis] for axis in order], perm=order)


def reshape(graph, x):
    """To the extents in another order or grouping, which the graph computes from the input's shape."""
    shape = graph.add("Shape", [x], lambda a: np.array(a.shape, np.int64), [x.rank], keep=False)
    axes = graph.rng.sample(range(x.rank), x.rank) if graph.rng.random() < 0.3 else list(range(x.rank))
    pieces, extents = [graph.constant([1])] * (not axes), [1] * (not axes)
    while axes:
        count = graph.rng.randint(1, 2)
        group, axes = axes[:count], axes[count:]
        extent = joined(*(x.shape[axis] for axis in group))
        if isinstance(extent, int):
            parts = [2, extent // 2] if extent % 2 == 0 else [extent]
            pieces.append(graph.constant(parts))
            extents += parts
        else:
            taken = graph.add("Gather", [shape, graph.constant(group)], np.take, [len(group)], keep=False)
            pieces.append(graph.add("ReduceProd", [taken], functools.partial(np.prod, keepdims=True), [1], keep=False))
            extents.append(extent)
    target = graph.add("Concat", pieces, lambda *parts: np.concatenate(parts), [len(extents)], keep=False, axis=0)
    graph.add("Reshape", [x, target], np.reshape, extents, allowzero=1)


def slice_(graph, x):
    axis, (start, end, step) = (
        graph.axis(x),
        graph.rng.choice([(1, 99, 1), (0, -1, 1), (0, 999, 2), (-1, -999, -1), (-2, 99, 1)]),
    )
    cut, extent = slice(start, end, step), x.shape[axis]
    extent = (
        len(range(extent)[cut]) if isinstance(extent, int) else f"({extent})[{start}:{end}:{step}]".replace("*", "x")
    )
    need(extent != 0 and (start >= -1 or step > 0))
    bounds = [graph.constant([bound]) for bound in (start, end, axis, step)]
    shape = [*x.shape[:axis], extent, *x.shape[axis + 1 :]]
    graph.add("Slice", [x, *bounds], lambda a, *_: a[(slice(None),) * axis + (cut,)], shape)


def concat(graph, x):
    axis = graph.axis(x)

    def others(value):
        return value.dtype, value.rank, value.shape[:axis], value.shape[axis + 1 :]

    other = graph.rng.choice([value for value in graph.values if others(value) == others(x)])
    pair = x.shape[axis], other.shape[axis]
    extent = sum(pair) if all(isinstance(n, int) for n in pair) else "({}+{})".format(*pair).replace("*", "x")
    shape = [*x.shape[:axis], extent, *x.shape[axis + 1 :]]
    graph.add("Concat", [x, other], lambda *parts: np.concatenate(parts, axis), shape, axis=axis)


def reduce(graph, x):
    need(x.dtype != bool and x.rank)
    axes, keep = graph.rng.sample(range(x.rank), graph.rng.randint(1, min(2, x.rank))), graph.rng.random() < 0.7
    op_type, function = graph.rng.choice([("ReduceSum", np.sum), ("ReduceMax", np.max), ("ReduceMin", np.min)])
    need(op_type == "ReduceSum" or all(array.shape[axis] for array in x.arrays for axis in axes))
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keep or axis not in axes]

    def reduced(a, _):
        return function(a, tuple(axes), keepdims=keep).astype(a.dtype)

    result = graph.add(op_type, [x, graph.constant(axes)], reduced, shape, keepdims=keep)
    if keep and graph.rng.random() < 0.5:
        graph.add("Sub", [x, result], np.subtract, x.shape)


def softmax(graph, x):
    need(x.dtype.kind == "f" and (x.name not in graph.inexact or all(np.all(abs(a) < 20) for a in x.arrays)))
    axis = graph.axis(x)

    def normalized(a):
        exponentials = np.exp(a - a.max(axis, keepdims=True, initial=-np.inf))
        return exponentials / exponentials.sum(axis, keepdims=True)

    graph.add("Softmax", [x], normalized, x.shape, exact=False, axis=axis)


def gather(graph, x):
    axis = graph.axis(x)
    need(shortest := min(array.shape[axis] for array in x.arrays))
    indices = graph.input([graph.extent() for _ in range(graph.rng.randint(0, 2))], np.int64, (-shortest, shortest))
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    graph.add("Gather", [x, indices], lambda a, i: np.take(a, i, axis), shape, axis=axis)


def matmul(graph, x):
    need(x.rank > 1 and x.dtype != bool)
    alike = [
        value for value in graph.values if (value.dtype, value.shape[:-1]) == (x.dtype, (*x.shape[:-2], x.shape[-1]))
    ]
    if alike and graph.rng.random() < 0.8:
        other = graph.rng.choice(alike)
    elif graph.rng.random() < 0.4:
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        other = graph.add("Transpose", [x], lambda a: a.mT, [x.shape[axis] for axis in order], perm=order)
    else:
        other = graph.input([x.shape[-1], graph.extent()], x.dtype)
    graph.add("MatMul", [x, other], np.matmul, [*x.shape[:-1], other.shape[-1]])


def cum_sum(graph, x):
    need(x.dtype != bool)
    axis = graph.constant(graph.axis(x))
    graph.add("CumSum", [x, axis], lambda a, along: np.cumsum(a, int(along), a.dtype), x.shape)


STEPS = [
    unary,
    binary,
    binary,
    choose,
    cast,
    transpose,
    reshape,
    slice_,
    concat,
    reduce,
    softmax,
    gather,
    matmul,
    cum_sum,
]
