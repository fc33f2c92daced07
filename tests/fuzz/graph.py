"""A graph under construction. onnxruntime runs each node as it is added, so a step needs no rules for shapes."""

import itertools
import math
from contextlib import contextmanager

import numpy as np
from onnx import helper

from .dice import UnsuitableError, need
from .oracle import open_session
from .protos import all_nodes, declare, make_model, nodes_for, outer_names
from .values import EXACT_OPERATORS, Value, has_few_bits

PRODUCTS = """Attention Conv ConvInteger ConvTranspose Einsum Gemm GroupQueryAttention GRU LSTM MatMul MatMulInteger
    MatMulNBits RNN""".split()
MAX_RANK = 6
MAX_DRAWS = 40
ATTEMPTS_FOR_A_STEP = 5
"""With only one, the steps that fit any value would crowd out the particular ones."""


class Graph:
    def __init__(self, dice, settings, theme):
        self.dice, self.settings, self.theme = dice, settings, theme
        self.opset, self.scale, self.runs = settings.opset, settings.scale, settings.runs
        self.nodes, self.values, self.outputs = [], {}, []
        self.offered = []
        """The values that later steps may build on."""
        self.steps = []
        """Those that were taken."""
        self.depth = 0
        """How many branches and loops enclose the next node."""
        self._serial, self._is_hiding = itertools.count(), False

    def grow(self, count):
        """Take up to `count` steps. A step gets the graph and an offered value, and returns a value or a list."""
        for _ in range(MAX_DRAWS):
            if count == 0:
                break
            step = self.theme.draw_step(self.dice)
            if any(self._attempt(step) for _ in range(ATTEMPTS_FOR_A_STEP)):
                count -= 1

    def _attempt(self, step):
        records = self.nodes, self.offered, self.outputs
        lengths = [len(record) for record in records]
        try:
            made = step(self, self.pick())
            for value in made if isinstance(made, list) else [made]:
                self.offer(value)
            need(sum(node.op_type in PRODUCTS for node in all_nodes(self.nodes)) <= self.scale.max_products)
        except UnsuitableError:
            for record, length in zip(records, lengths, strict=True):
                del record[length:]
            return False
        self.steps.append(step)
        return True

    def offer(self, value, probability=1):
        """Let later steps read `value`. If none does, it becomes an output."""
        if self.dice.chance(probability):
            value.need_moderate()
            self.offered.append(value)
        return value

    def pick(self, suits=lambda value: True):
        """An offered value. It is mostly a recent one, which makes the long chains that fuse."""
        suitable = [value for value in self.offered if suits(value)]
        need(suitable)
        return self.dice.choice(suitable[-2:] if self.dice.chance(0.7) else suitable)

    def need_room(self, elements):
        """Asked before a node is run whose result could fill the memory."""
        need(np.max(elements) <= self.scale.max_elements)

    def need_time(self, multiplications):
        need(np.max(multiplications) <= self.scale.max_multiplications)

    def dim_for(self, extent):
        """What to declare for an axis with this extent in each run: a number, a dim's name, or None if none fits."""
        if len(set(extent)) == 1:
            return extent[0]
        return next((dim for dim in self.scale.dims if extent == tuple(run[dim] for run in self.runs)), None)

    @contextmanager
    def hiding(self):
        """The values that are made meanwhile are hidden."""
        was_hiding, self._is_hiding = self._is_hiding, True
        try:
            yield
        finally:
            self._is_hiding = was_hiding

    def new_name(self, stem):
        return f"{stem}{next(self._serial)}"

    def new_value(self, name, arrays, is_exact=True, **traits):
        """`is_exact` says that no rounding went into it. Floats must also have few bits to count as exact."""
        arrays = [np.asarray(array) for array in arrays]
        if arrays[0].dtype.kind == "f":
            distinct = arrays[:1] if traits.get("is_constant") else arrays
            is_exact = is_exact and all(has_few_bits(array, self.settings.precision) for array in distinct)
        else:
            is_exact = True
        self.values[name] = Value(name, arrays, is_exact, self._is_hiding, **traits)
        return self.values[name]

    def input(self, dims, fill):
        """`dims` has numbers and the names of dynamic dims. `fill` makes an array of a given shape."""
        shapes = [[run.get(dim, dim) for dim in dims] for run in self.runs]
        self.need_room([math.prod(shape) for shape in shapes])
        return self.new_value(self.new_name("x"), map(fill, shapes))

    def constant(self, array, **traits):
        return self.new_value(self.new_name("w"), [array] * len(self.runs), is_constant=True, **traits)

    def operand(self, given):
        """A Python float becomes a float32 constant. A list of integers and int64 vectors becomes one vector."""
        if isinstance(given, Value):
            return given
        if not isinstance(given, list):
            return self.constant(np.float32(given) if type(given) is float else given)
        if not any(isinstance(part, Value) for part in given):
            return self.constant(np.array(given, np.int64))
        return self.add("Concat", *(part if isinstance(part, Value) else [part] for part in given), axis=0)

    def add(self, op_type, *operands, results=None, is_exact=None, **attributes):
        """A node's value, or a list of as many as `results` asks for. Operands and attributes of None are left out."""
        inputs = ["" if operand is None else self.operand(operand).name for operand in operands]
        while not inputs[-1]:
            inputs.pop()
        outputs = [self.new_name("v") for _ in range(results or 1)]
        made = self.add_nodes([helper.make_node(op_type, inputs, outputs, **attributes)], is_exact)
        return made if results else made[0]

    def add_nodes(self, nodes, is_exact=None):
        """The values of the last node. Those before it may pass on what is not a tensor."""
        operands = [self.values[name] for name in outer_names(nodes)]
        if is_exact is None:
            is_exact = nodes[-1].op_type in EXACT_OPERATORS and all(operand.is_exact for operand in operands)
        made = []
        for name, arrays in zip(nodes[-1].output, zip(*self._run(nodes, operands), strict=True), strict=True):
            need(len({array.ndim for array in arrays}) == 1 and arrays[0].ndim <= MAX_RANK)
            need(any(array.size for array in arrays))
            made.append(value := self.new_value(name, arrays, is_exact))
            if not value.is_hidden:
                value.need_moderate()
        self.nodes += nodes
        return made

    def _run(self, nodes, operands):
        """The last node's arrays for each run."""
        fed = [operand for operand in operands if not operand.is_constant]
        inputs = [declare(operand, [None] * operand.rank) for operand in fed]
        outputs = [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output]
        constants = [operand for operand in operands if operand.is_constant]
        model, answers = make_model(nodes, inputs, outputs, constants, self.opset), []
        try:
            session = open_session(model)
            for run in range(len(self.runs)):
                answers.append(session.run(None, {operand.name: operand.arrays[run] for operand in fed}))
                self.need_room([array.size for array in answers[-1]])
        except Exception as error:  # The opset lacks the operator, say, or the shapes do not fit.
            raise UnsuitableError from error
        return answers

    def body(self, formals, build):
        """A branch or a loop's body, and its results, which `build` returns. It may read any outer value."""
        outer_nodes, outer_offered = self.nodes, self.offered
        self.nodes, self.offered = [], list(outer_offered)
        self.depth += 1
        try:
            results = build()
            with self.hiding():
                results = [self.add("Identity", result) for result in results]  # A body must make its own outputs.
            nodes = nodes_for(self.nodes, [result.name for result in results])
        finally:
            self.nodes, self.offered = outer_nodes, outer_offered
            self.depth -= 1
        inputs = [declare(formal, [None] * formal.rank) for formal in formals]
        outputs = [declare(result, [None] * result.rank) for result in results]
        return helper.make_graph(nodes, self.new_name("body"), inputs, outputs), results
