"""Which keys a query may see, in the ways that exporters spell it."""

import numpy as np
from onnx import numpy_helper

from ..dice import need
from .idioms import as_scalar, cast, dim, positions, unsqueeze


class Masks:
    """For queries and keys that are projected from these two values, of shape [batch, length, features]."""

    def __init__(self, graph, query_source, key_source):
        self.graph, self._query_source, self._key_source = graph, query_source, key_source
        self.queries, self.keys = dim(graph, query_source, 1), dim(graph, key_source, 1)
        self.rows = unsqueeze(graph, positions(graph, query_source, 1), 1)
        self.columns = unsqueeze(graph, positions(graph, key_source, 1), 0)

    def draw(self):
        """True where a key is seen."""
        kinds = self._causal, self._causal, self._window, self._prefix, self._padding, self._stored, self._triangle
        return self.graph.dice.choice(kinds)()

    def _cached_keys(self):
        return self.graph.add("Sub", self.keys, self.queries)

    def _shift(self):
        dice = self.graph.dice
        return self._cached_keys() if dice.chance(0.3) else self.graph.operand([dice.one_of(0, 0, 1, -1, -3)])

    def _causal(self, diagonal=None):
        graph = self.graph
        diagonal = diagonal or graph.add("Add", self.rows, self._shift())
        how = graph.dice.one_of("not after", "before the next", "before", "after")
        if how == "not after":
            return graph.add("Not", graph.add("Greater", self.columns, diagonal))
        if how == "before the next":
            return graph.add("Less", self.columns, graph.add("Add", diagonal, [1]))
        return graph.add("Less" if how == "before" else "Greater", self.columns, diagonal)

    def _window(self):
        graph = self.graph
        diagonal = graph.add("Add", self.rows, self._shift())
        start = graph.add("Sub", diagonal, [graph.dice.one_of(2, 4, 70)])
        return graph.add("And", self._causal(diagonal), graph.add("Greater", self.columns, start))

    def _prefix(self):
        graph = self.graph
        return graph.add("Or", self._causal(), graph.add("Less", self.columns, [graph.dice.one_of(1, 3, 70)]))

    def _padding(self):
        graph, dice = self.graph, self.graph.dice
        dims = [graph.dim_for(extent) for extent in self._key_source.extents[:2]]
        need(None not in dims)
        direction, shortest = dice.one_of(1, -1), 0 if dice.chance(0.2) else 1

        def ones_for_tokens(shape):
            batch, keys = shape
            lengths = dice.arrays.integers(shortest, keys + 1, (batch, 1))
            return (np.arange(keys)[::direction] < lengths).astype(np.int64)

        mask = unsqueeze(graph, graph.input(dims, ones_for_tokens), 1, 2)
        if dice.chance(0.5):
            mask = graph.add("Expand", mask, [1, 1, self.queries, 1])
        return cast(graph, mask, bool)

    def _stored(self):
        """A corner of a constant triangle, as in GPT-2. Sometimes it has one flaw."""
        graph, dice = self.graph, self.graph.dice
        size = max(self._key_source.extents[1] + self._query_source.extents[1]) + dice.one_of(0, 3)
        triangle = np.tri(size, size, dice.one_of(0, 0, 1, -1), bool)
        if dice.chance(0.3):
            triangle[dice.randrange(size), dice.randrange(size)] ^= True
        first_row, last_row = (self._cached_keys(), self.keys) if dice.chance(0.5) else (0, self.queries)
        seen = graph.add("Slice", triangle[None, None], [first_row, 0], [last_row, self.keys], [2, 3])
        need(seen.extents[2] == self._query_source.extents[1])
        return seen

    def _triangle(self):
        graph = self.graph
        ones = graph.add("ConstantOfShape", [self.queries, self.keys], value=numpy_helper.from_array(np.float32([1])))
        triangle = graph.add("Trilu", ones, as_scalar(graph, self._shift()), upper=graph.dice.one_of(0, 0, 0, 1))
        return cast(graph, triangle, bool)
