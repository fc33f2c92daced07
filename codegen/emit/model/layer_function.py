"""The function that stands for the same launches of every layer."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from ...ir.tensors import Origin, Tensor
from ..syntax import BLANK, Code, Statement, call, filled_in, infix, listed, literal, name, string, tupled, uses_of
from ..weights import plain_key
from .calls import is_weight
from .layers import Column, Layers, Result
from .names import LayerScope, Names, buffer_names, comment_on, shared_name, told_apart
from .operands import Operands, label, scalar

MAX_SCALAR_PARAMETERS = 6
"""With more, as a quantized layer has, the function takes the layer's number and looks each up."""


class LayerFunction:
    """It makes the calls at these `places`, and names their weights.

    `index` is the variable of the loop, and `given` has the loop's variable for each result that it passes in.
    """

    def __init__(
        self,
        layers: Layers,
        places: range,
        scope: LayerScope,
        operands: Operands,
        index: Code,
        given: Mapping[Column, Code],
    ) -> None:
        self._layers, self._scope, self._index, self._given = layers, scope, index, given
        self._operands, self._variables = operands, operands.variables
        self.results: dict[Result, Code] = {}
        self.buffers: dict[Tensor, str] = {}
        """The names that the recorder gives to the layers' buffers."""
        self.constants: list[Statement] = []
        """For the module: a tuple for each scalar that differs between the layers."""
        self.before_loop: list[Statement] = []
        self.before_call: list[Statement] = []
        self._inside: dict[Column, Code] = {}
        self._tensors: dict[Code, Code] = {}
        self._scalars: dict[Code, Code] = {}
        columns = {column for place in places for column in layers.operands(place)}
        differing = [column for column in columns if not isinstance(column[0], Tensor) and len(set(column)) > 1]
        self._looks_up_scalars = len(differing) > MAX_SCALAR_PARAMETERS
        self._wishes = told_apart(
            {result: self._shared_names(result, place) for place in layers.places for result in layers.results(place)}
        )
        self.body = [statement for place in places for statement in self._launch(place)][1:]

    def arguments(self) -> dict[Code, Code]:
        """By parameter, starting with those objects of `forward` that the function uses."""
        scope = filled_in('f"{}{{{}}}"', self._scope.prefix, self._counted_from(self._scope.first))
        common = {"recorder": name("recorder"), "weights": call("weights.under", scope), "dims": name("dims")}
        used = uses_of(*self.body)
        return {name(each): value for each, value in common.items() if each in used} | self._tensors | self._scalars

    def _counted_from(self, start: int) -> Code:
        return infix(self._index, "+", literal(start)) if start else self._index

    def _launch(self, place: int) -> list[Statement]:
        first, columns = self._layers.calls[0][place], self._layers.operands(place)
        results = self._layers.results(place)
        allocations = [statement for result in results for statement in self._result(result)]
        for slot, column in zip(first.slots, columns, strict=True):
            if column not in self._inside:
                role, owner = slot.parameter.removesuffix("_ptr"), self.results[results[-1]].text
                self._inside[column] = self._operand(column, self._module(place) if role == "b" else None, owner, role)
        origins = [self._scope.relative(origin, 0) for origin in first.launch.kernel.origins]
        launch = first.spelled([self._inside[column] for column in columns], self._operands.size)
        return [BLANK, *comment_on(origins), *allocations, Statement(launch)]

    def _result(self, result: Result) -> list[Statement]:
        """Name it, and return its allocation, unless the loop passes it in."""
        outside_arena, variables = self._operands.memory.outside_arena, self._variables
        if result[0] in outside_arena:
            self.results[result] = self._inside[result] = self._tensor(result, "result")
            return []
        in_arena = [tensor for tensor in result if tensor not in outside_arena]
        variable = variables.fresh(self._wishes[result], "buffer")
        self.results[result] = self._inside[result] = variable
        self.buffers |= {tensor: f"{variable}[{at}]" if at else variable.text for at, tensor in enumerate(in_arena)}
        buffer = self._operands.buffer(variable, result[0])
        if result[-1] not in outside_arena:
            return [Statement(buffer, (variable,))]
        choice = filled_in("{} if {} == {} else {}", variables[result[-1]], self._index, len(result) - 1, buffer)
        self.before_call.append(Statement(choice, (out := variables.fresh("out", "out"),)))
        self._tensors[variable] = out
        return []

    def _shared_names(self, result: Result, place: int) -> Names:
        """The words that every layer's buffer is named by, within its layer."""
        each = []
        for layer, tensor in enumerate(result):
            if not layer or tensor not in self._operands.memory.outside_arena:
                writer = self._layers.calls[layer][place]
                origins = [self._scope.relative(origin, layer) for origin in writer.origins_of(tensor)]
                each.append(buffer_names(tensor, origins, writer.role_of(tensor)))
        fallback = origins[-1].op_type if origins else ""
        return tuple(shared_name(names) or fallback for names in zip(*each, strict=True))

    def _module(self, place: int) -> str | None:
        """The module within the layer that this place's product was exported from, such as `mlp.up_proj`."""
        product = self._layers.calls[0][place].launch.kernel.call
        origins = [origin for result in (product.results.values() if product else ()) for origin in result.origins]
        paths = {(self._scope.within(origin.name, 0) or "").rpartition("/")[0] for origin in origins}
        return paths.pop().replace("/", ".") if len(paths) == 1 else None

    def _operand(self, column: tuple[Any, ...], module: str | None, owner: str, role: str) -> Code:
        """`owner` names the result of the launch that takes it."""
        first = column[0]
        if is_weight(first):
            fallback = f"{module or owner}.{'weight' if role == 'b' else role}"
            return name("weights").at(string(self._weight(column, fallback)))
        if isinstance(first, Tensor):
            return self._tensor(column, role)
        if len(set(column)) == 1:
            return self._operands.operand(first)
        variable = self._variables.fresh(f"{owner}_{role}", "scalar")
        table = name(variable.text.upper())
        values = [label(each) if isinstance(each, Origin) else scalar(each) for each in column]
        self.constants.append(Statement(tupled(values), (table,)))
        if self._looks_up_scalars:
            self._scalars[self._index], value = self._index, table.at(self._index)
        else:
            self._scalars[variable], value = table.at(self._index), variable
        return call("recorder.fault", value) if isinstance(first, Origin) else value

    def _weight(self, column: Sequence[Tensor], fallback: str) -> str:
        """Store each layer's under the same name in its scope: the file's own, if that is so orderly."""
        weights, scope = self._operands.weights, self._scope
        own = {scope.within(tensor.name, layer) or tensor.name for layer, tensor in enumerate(column)}
        key = wish = plain_key(own.pop() if len(own) == 1 and column[0].name else fallback)
        for number in count(2):
            if not any(scope.name(key, layer) in weights for layer in range(len(column))):
                break
            key = f"{wish}_{number}"
        for layer, tensor in enumerate(column):
            weights.add(scope.name(key, layer), tensor)
        return key

    def _tensor(self, column: Result, role: str) -> Code:
        """The parameter for one that is passed in: by the loop, the same for all layers, or from a list."""
        if column in self._given:
            return self._parameter(self._given[column], self._given[column], role)
        if len(set(column)) == 1:
            return self._parameter(self._variables[column[0]], self._variables[column[0]], role)
        if found := self._variables.slice_of(column):
            items, start = found
        else:
            codes = [self._variables[tensor] for tensor in column]
            items, start = self._variables.fresh(shared_name(code.text for code in codes), role), 0
            self.before_loop.append(Statement(listed(codes), (items,)))
        return self._parameter(items, items.at(self._counted_from(start)), role)

    def _parameter(self, wish: Code, argument: Code, role: str) -> Code:
        is_free = wish.text.isidentifier() and wish not in self._tensors
        variable = wish if is_free else self._variables.fresh(role, "operand")
        self._tensors[variable] = argument
        return variable
