"""Lowering a graph, node by node."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ..errors import CompileError, NeedsConstantError
from ..ir.build import copy, weight
from ..ir.indexing import positions
from ..ir.poly import Poly, Size, lone_atom
from ..ir.program import DeclaredShape, Port, Program
from ..ir.sizes import Index, refreshed
from ..ir.tensors import Function, Input, Result, Tensor, Weight
from ..names import snake_case
from ..options import Options
from ..read import Model, Node
from . import ops  # noqa: F401  (registers the operators)
from .inputs import bind_inputs
from .registry import OPERATORS, signature_of
from .scope import Scope
from .validate import check_against_schema, refuse_unsupported

AnyFunction = TypeVar("AnyFunction", bound=Function)


def lower(model: Model, options: Options) -> Program:
    refuse_unsupported(model)
    try:
        return _lower(model, options)
    except NeedsConstantError as error:
        # An initializer that may be fed is fixed to its default if a rank or an axis depends on it.
        defaults = {name: model.graph.initializers[name] for name in error.inputs if name in model.graph.initializers}
        if not defaults:
            raise
        return lower(model, replace(options, consts={**options.consts, **defaults}))


def _lower(model: Model, options: Options) -> Program:
    graph, scope = model.graph, Scope()
    with scope.active():
        values = bind_inputs(graph, options, scope)
        scope.claim(values.values())

        def value(name: str) -> Tensor:
            if name not in values:
                values[name] = weight(graph.initializers[name], name)
            values[name].shape = tuple(map(refreshed, values[name].shape))
            return values[name]

        for node in graph.nodes:
            scope.origin = node.origin
            try:
                results = _lower_node(node, [value(name) if name else None for name in node.inputs])
            except CompileError as error:
                error.args = (f"{node.origin}: {error}",)
                raise
            for name, result in zip(node.outputs, results, strict=False):
                if name and result:
                    values[name], result.name = result, result.name or name
                    scope.claim([result])
        for name, declared in graph.outputs:
            _add_output(name, declared, value(name), scope)
    _refresh(scope.program)
    return scope.program


def _lower_node(node: Node, inputs: list[Tensor | None]) -> Sequence[Tensor | None]:
    check_against_schema(node, inputs)
    lowering = OPERATORS[node.domain, node.origin.op_type]
    signature = signature_of(lowering)
    keywords = {snake_case(name): value for name, value in node.attributes.items()}
    context = {"opset": node.opset, "outputs": len(node.outputs)}
    keywords |= {name: value for name, value in context.items() if name in signature.parameters}
    try:
        signature.bind(*inputs, **keywords)
    except TypeError as error:
        raise CompileError(f"this form of the operator is not supported ({error})") from None
    results = lowering(*inputs, **keywords)
    results = [results] if isinstance(results, Tensor) else results
    if missing := [name for place, name in enumerate(node.outputs) if name and not any(results[place : place + 1])]:
        raise CompileError(f"its output {missing[0]!r} is not supported")
    return results


def _add_output(name: str, declared: DeclaredShape, tensor: Tensor, scope: Scope) -> None:
    """Outputs belong to the caller, so each needs memory of its own."""
    program = scope.program
    if isinstance(tensor.definition, Input | Weight) or any(tensor is other for _, other in program.outputs):
        tensor = copy(tensor)
        scope.claim([tensor])
    labels = declared if len(declared) == tensor.rank else [None] * tensor.rank
    shape = tuple(_shown(extent, label, scope) for extent, label in zip(tensor.shape, labels, strict=True))
    program.outputs.append((Port(name, tensor.dtype.value, shape), tensor))


def _shown(extent: Size, declared: int | str | None, scope: Scope) -> int | str | None:
    if isinstance(extent, int):
        return extent
    return declared if isinstance(declared, str) else scope.labels.get(lone_atom(extent))


def _refresh(program: Program) -> None:
    """Bring early tensors up to date with what later checks taught about their dims."""
    for tensor in program.tensors():
        tensor.shape = tuple(map(refreshed, tensor.shape))
        if isinstance(tensor.definition, Function):
            tensor.definition = _refreshed_function(tensor.definition)
        elif isinstance(tensor.definition, Result):
            call = tensor.definition.call
            call.hooks = {name: _refreshed_function(hook) for name, hook in call.hooks.items()}
            call.tile = call.tile and _refreshed_axes(call.tile)
            call.settings = {
                name: refreshed(value) if isinstance(value, Poly) else value for name, value in call.settings.items()
            }
            for sibling in call.results.values():
                sibling.shape = tuple(map(refreshed, sibling.shape))


def _refreshed_axes(axes: Sequence[Index]) -> tuple[Index, ...]:
    return tuple(Index(axis.name, refreshed(axis.extent)) for axis in axes)


def _refreshed_function(function: AnyFunction) -> AnyFunction:
    axes = _refreshed_axes(function.axes)
    return replace(function, axes=axes, body=function(positions(axes)))
