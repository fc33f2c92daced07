"""Repeated layers as one function, and the loop that calls it."""

from collections.abc import Container, Sequence
from itertools import chain, repeat
from typing import Any

from ..ir.tensors import Origin, Tensor
from .calls import is_weight
from .host_names import Scope, buffer_name, comment_on, find_scope, shared_name
from .layers import Column, Layers
from .operands import Operands, label, scalar
from .syntax import BLANK, Code, Statement, call, filled_in, infix, listed, literal, name, packed, string, tupled
from .weights import plain_key

Result = tuple[Tensor, ...]
"""What one launch writes in each layer."""


class LayerLoop:
    """`index` is the variable of the loop. `read_later` has the tensors that launches after the last layer read."""

    def __init__(self, layers: Layers, operands: Operands, index: Code, read_later: Container[Tensor]) -> None:
        self._layers, self._operands, self._variables = layers, operands, operands.variables
        self._index, self._read_later = index, read_later
        scope = _scope(layers)
        self.name = self._variables.fresh(scope.noun if scope else "block", "block")
        self._scope = scope or Scope(f"{self.name}.")
        self.constants: list[Statement] = []
        """A tuple in the module for each scalar that differs between the layers."""
        self.buffers: dict[Tensor, str] = {}
        """The names that the recorder gives to the layers' buffers."""
        self._inside: dict[Column, Code] = {}
        """How the function spells each operand."""
        self._arguments: dict[Code, Code] = {}
        self._returned: dict[Result, Code] = {}
        """The variable in `forward` that takes each result of the function."""
        self._before: list[Statement] = []
        self._before_call: list[Statement] = []
        self._after_call: list[Statement] = []
        for (column, result), wish in zip(layers.carried.items(), _carried_names(), strict=False):
            self._carry(column, result, wish)
        self._body = [statement for place in layers.places for statement in self._launch(place)]

    def function(self) -> Statement:
        first = f"{self._scope.prefix}{self._scope.first}" if self._scope.prefix != f"{self.name}." else "the first"
        summary = Statement(Code(f'"""One of {len(self._layers)} layers. The comments name the nodes of {first}."""'))
        results = [self._inside[result] for result in self._returned]
        ending = [Statement(filled_in("return {}", _together(results)))] if results else []
        header = filled_in("def {}", call(self.name, *self._all_arguments()))
        return Statement(header, body=(summary, *self._body[1:], *ending))

    def loop(self) -> list[Statement]:
        targets = (_together([*self._returned.values()]),) if self._returned else ()
        body = (
            *self._before_call,
            Statement(call(self.name, *self._all_arguments().values()), targets),
            *self._after_call,
        )
        header = filled_in("for {} in range({})", self._index, len(self._layers))
        return [*self._before, Statement(header, body=body)]

    def _all_arguments(self) -> dict[Code, Code]:
        """By parameter, starting with those objects of `forward` that the function uses."""
        scope = filled_in('f"{}{{{}}}"', self._scope.prefix, self._counted_from(self._scope.first))
        common = {"recorder": name("recorder"), "weights": call("weights.under", scope), "dims": name("dims")}
        used = Statement(Code(""), body=tuple(self._body)).uses
        return {name(each): argument for each, argument in common.items() if each in used} | self._arguments

    def _counted_from(self, start: int) -> Code:
        return infix(self._index, "+", literal(start)) if start else self._index

    def _carry(self, column: Column, result: Result, wish: str) -> None:
        variable = self._inside[column] = self._returned[result] = self._variables.fresh(wish, "state")
        self._arguments[variable] = variable
        self._before.append(Statement(self._operands.operand(column[0]), (variable,)))

    def _launch(self, place: int) -> list[Statement]:
        first, results, columns = (
            self._layers.calls[0][place],
            self._layers.results(place),
            self._layers.operands(place),
        )
        allocations = [statement for result in results for statement in self._result(result, place)]
        for slot, column in zip(first.slots, columns, strict=True):
            if column not in self._inside:
                self._inside[column] = self._operand(column, self._inside[results[0]].text, slot.parameter)
        origins = [self._scope.relative(origin, 0) for origin in first.launch.kernel.origins]
        launch = first.spelled([self._inside[column] for column in columns], self._operands.size)
        return [BLANK, *comment_on(origins), *allocations, Statement(launch)]

    def _result(self, result: Result, place: int) -> list[Statement]:
        """Name it, and return its allocation, unless it is the caller's to give."""
        outside_arena, variables = self._operands.memory.outside_arena, self._variables
        if found := variables.slice_of(result):
            self._inside[result] = self._parameter(found[0].text, found[0].at(self._index))
            return []
        in_arena = [tensor for tensor in result if tensor not in outside_arena]
        variable = self._inside[result] = variables.fresh(self._shared_name(in_arena, place), "buffer")
        self.buffers |= {
            tensor: f"{variable}[{layer}]" if layer else variable.text for layer, tensor in enumerate(in_arena)
        }
        self._hand_on(result, in_arena, variable)
        buffer = self._operands.buffer(variable, result[0])
        if result[-1] not in outside_arena:
            return [Statement(buffer, (variable,))]
        choice = filled_in("{} if {} == {} else {}", variables[result[-1]], self._index, len(result) - 1, buffer)
        self._before_call.append(Statement(choice, (variable,)))
        self._arguments[variable] = variable
        return []

    def _shared_name(self, tensors: Sequence[Tensor], place: int) -> str:
        """The words that each layer's tensor is named by, within its layer."""
        wishes = []
        for layer, tensor in enumerate(tensors):
            origins = tensor.origins or self._layers.calls[layer][place].launch.kernel.origins
            # A layer may be cut so that it ends with the next one's first nodes.
            within = [self._scope.relative(self._scope.relative(origin, layer), layer + 1) for origin in origins]
            wishes.append(buffer_name(tensor, within))
        return shared_name(wishes) or (origins[-1].op_type if origins else "")

    def _hand_on(self, result: Result, in_arena: Sequence[Tensor], variable: Code) -> None:
        """Keep what is read after the loop: the last layer's buffer, or a list of all."""
        read = [tensor for tensor in in_arena if tensor in self._read_later]
        if not read:
            return
        kept = self._returned.setdefault(result, variable)
        if read == [result[-1]]:
            self._variables[result[-1]] = kept
        else:
            collected = self._variables.add_list(in_arena, f"each_{variable}")
            self._before.append(Statement(listed([]), (collected,)))
            self._after_call.append(Statement(call(collected.dot("append"), kept)))

    def _operand(self, column: tuple[Any, ...], owner: str, parameter: str) -> Code:
        """`owner` names the result of the launch that takes it."""
        first, role = column[0], parameter.removesuffix("_ptr")
        if is_weight(first):
            return name("weights").at(string(self._weight(column, f"{owner}.{'weight' if role == 'b' else role}")))
        if isinstance(first, Tensor):
            return self._tensor(column, role)
        if len(set(column)) == 1:
            return self._operands.operand(first)
        variable = self._variables.fresh(f"{owner}_{role}", "scalar")
        values = [label(each) if isinstance(each, Origin) else scalar(each) for each in column]
        table = name(variable.text.upper())
        self.constants.append(Statement(tupled(values), (table,)))
        self._arguments[variable] = table.at(self._index)
        return call("recorder.fault", variable) if isinstance(first, Origin) else variable

    def _weight(self, column: Sequence[Tensor], fallback: str) -> str:
        """Store each layer's under the same name in its scope: the file's own, if that is so orderly."""
        weights, scope = self._operands.weights, self._scope
        own = {scope.inside(tensor.name, layer) or tensor.name for layer, tensor in enumerate(column)}
        role = plain_key(own.pop()) if len(own) == 1 and column[0].name else fallback
        while any(scope.name(role, layer) in weights for layer in range(len(column))):
            role += "_"
        for layer, tensor in enumerate(column):
            weights.add(scope.name(role, layer), tensor)
        return role

    def _tensor(self, column: Sequence[Tensor], role: str) -> Code:
        """One from before the loop: the same for every layer, or each layer's own."""
        if len(set(column)) == 1:
            shared = self._variables[column[0]]
            return self._parameter(shared.text if shared.text.isidentifier() else self._fresh(role), shared)
        if found := self._variables.slice_of(column):
            items, start = found
        else:
            codes = [self._variables[tensor] for tensor in column]
            items, start = self._variables.fresh(shared_name(code.text for code in codes), role), 0
            self._before.append(Statement(listed(codes), (items,)))
        return self._parameter(items.text, items.at(self._counted_from(start)))

    def _parameter(self, wish: str, argument: Code) -> Code:
        variable = name(self._fresh(wish) if name(wish) in self._arguments else wish)
        self._arguments[variable] = argument
        return variable

    def _fresh(self, wish: str) -> str:
        return self._variables.namer.fresh(wish)


def _carried_names() -> chain[str]:
    """In the order of first use. Where a layer takes two, they are mostly a norm's result and its input."""
    return chain(["hidden", "residual"], repeat("state"))


def _together(values: Sequence[Code]) -> Code:
    return values[0] if len(values) == 1 else packed(values)


def _scope(layers: Layers) -> Scope | None:
    columns = [column for place in layers.places for column in layers.operands(place) if is_weight(column[0])]
    weights = [[each.name for each in column if isinstance(each, Tensor)] for column in columns]
    kernels = [[layer[place].launch.kernel for layer in layers.calls] for place in layers.places]
    nodes = [[kernel.origins[-1].name if kernel.origins else "" for kernel in each] for each in kernels]
    return find_scope(weights) or find_scope(nodes)
