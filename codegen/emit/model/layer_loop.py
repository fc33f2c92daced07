"""The loop over repeated layers, which hands each one's results to the next and keeps those that are read later."""

from collections.abc import Container, Sequence
from itertools import chain, repeat

from ...ir.tensors import Tensor
from ..syntax import Code, Statement, call, filled_in, listed, packed
from .calls import is_weight
from .layer_function import LayerFunction
from .layers import Column, Layers, Result
from .names import LayerScope, find_scope
from .operands import Operands

CARRIED_NAMES = "hidden", "residual"
"""In the order of first use. Where a layer takes two, they are mostly a norm's result and its input."""


class LayerLoop:
    """`index` is its variable. `read_later` has the tensors that launches after the last layer read."""

    def __init__(self, layers: Layers, operands: Operands, index: Code, read_later: Container[Tensor]) -> None:
        self._layers, self._operands, self._variables = layers, operands, operands.variables
        self._index, self._read_later = index, read_later
        scope = _scope(layers)
        self.name = self._variables.fresh(scope.noun if scope else "block", "block")
        self._scope = scope or LayerScope(f"{self.name}.")
        self.functions: list[Statement] = []
        self.constants: list[Statement] = []
        self.buffers: dict[Tensor, str] = {}
        self._before: list[Statement] = []
        self._given: dict[Column, Code] = {}
        self._kept: dict[Result, Code] = {}
        """The variable of each result that leaves its function."""
        sides = {each: role for one in layers.calls[0] for role, each in one.launch.kernel.side_results.items()}
        usual = chain(CARRIED_NAMES, repeat("state"))
        for column, result in layers.carried.items():
            wish = sides.get(result[0]) or next(usual)
            if result not in self._kept:
                self._kept[result] = self._variables.fresh(wish, "state")
                self._before.append(Statement(operands.operand(column[0]), (self._kept[result],)))
            self._given[column] = self._kept[result]
        first = f"{scope.prefix}{scope.first}" if scope else "the first"
        body = self._call(
            self.name, layers.head, f"One of {len(layers)} layers. The comments name the nodes of {first}."
        )
        if layers.tail:
            between = self._variables.fresh(f"after_{self.name}", "between")
            tail = self._call(between, layers.tail, "What leads from each layer to the next.")
            body.append(Statement(filled_in("if {} < {}", index, len(layers) - 1), body=tuple(tail)))
        loop = Statement(filled_in("for {} in range({})", index, len(layers)), body=tuple(body))
        self.statements = [*self._before, loop]

    def _call(self, name: Code, places: range, summary: str) -> list[Statement]:
        """Define the function for these places of a layer, and return the statements that call it."""
        function = LayerFunction(self._layers, places, self._scope, self._operands, self._index, self._given)
        self.constants += function.constants
        self.buffers |= function.buffers
        self._before += function.before_loop
        later = {column for place in self._layers.places[places.stop :] for column in self._layers.operands(place)}
        after_call = []
        for result, variable in function.results.items():
            if result[:-1] in later and result[0] in function.buffers:
                self._given[result[:-1]] = self._kept.setdefault(result, variable)
            after_call += self._keep(result, variable, [tensor for tensor in result if tensor in function.buffers])
        returned = {
            variable: self._kept[result] for result, variable in function.results.items() if result in self._kept
        }
        arguments = function.arguments()
        ending = [Statement(filled_in("return {}", _together([*returned])))] if returned else []
        body = Statement(Code(f'"""{summary}"""')), *function.body, *ending
        self.functions.append(Statement(filled_in("def {}", call(name, *arguments)), body=body))
        targets = (_together([*returned.values()]),) if returned else ()
        return [*function.before_call, Statement(call(name, *arguments.values()), targets), *after_call]

    def _keep(self, result: Result, variable: Code, buffers: Sequence[Tensor]) -> list[Statement]:
        """Keep what is read after the loop: the last layer's buffer, or a list of all."""
        read = [tensor for tensor in buffers if tensor in self._read_later]
        if not read:
            return []
        kept = self._kept.setdefault(result, variable)
        if read == [result[-1]]:
            self._variables[result[-1]] = kept
            return []
        collected = self._variables.add_list(buffers, f"each_{variable}")
        self._before.append(Statement(listed([]), (collected,)))
        return [Statement(call(collected.dot("append"), kept))]


def _together(values: Sequence[Code]) -> Code:
    return values[0] if len(values) == 1 else packed(values)


def _scope(layers: Layers) -> LayerScope | None:
    columns = [column for place in layers.head for column in layers.operands(place) if is_weight(column[0])]
    weights = [[each.name for each in column if isinstance(each, Tensor)] for column in columns]
    kernels = [[layer[place].launch.kernel for layer in layers.calls] for place in layers.head]
    nodes = [[kernel.origins[-1].name if kernel.origins else "" for kernel in each] for each in kernels]
    return find_scope(weights) or find_scope(nodes)
