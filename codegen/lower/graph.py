"""Lowering a model: its inputs, its nodes, and then its outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ..errors import CompileError, NeedsConstantError
from ..frontend.read import Graph, OnnxModel
from ..ir.build import copy
from ..ir.containers import Form, Listed, Stacked, Value, form_of
from ..ir.indexing import positions
from ..ir.poly import Poly, Size, lone_atom
from ..ir.program import Port, Program
from ..ir.sizes import Index, refreshed
from ..ir.tensors import Function, Input, Result, Tensor, Weight
from ..options import Options
from . import ops  # noqa: F401  (registers the operators)
from .appends import append_in_place
from .caches import share_cache_lengths
from .checks import simplify_checks
from .inputs import bind_inputs
from .nodes import Values
from .ops.quantization import has_asymmetric_activations
from .scope import Scope
from .strings import encode_strings
from .validate import refuse_unsupported
from .variables import at_hand, has_no_rank
from .waits import merge_read_backs

AnyFunction = TypeVar("AnyFunction", bound=Function)


def lower(model: OnnxModel, options: Options) -> Program:
    refuse_unsupported(model)
    for file in model.mapped:
        file.refuse_changed()
    try:
        return _as_general_as_possible(encode_strings(model.graph).graph, options)
    except NeedsConstantError as error:
        # An initializer that may be fed is fixed to its default if a rank or an axis depends on it.
        defaults = {name: model.graph.initializers[name] for name in error.inputs if name in model.graph.initializers}
        if not defaults:
            raise
        return lower(model, replace(options, consts={**options.consts, **defaults}))


def _as_general_as_possible(graph: Graph, options: Options) -> Program:
    """Allow for forks and for computed extents that stretch, or else lower again with checks that rule both out.

    Less is known of a shape that allows for them, which may be too little for a later node.
    """
    try:
        return _lower(graph, options, scope := Scope())
    except CompileError:
        if not scope.has_doubted:
            raise
    return _lower(graph, options, Scope(assumes_usual=True))


def _lower(graph: Graph, options: Options, scope: Scope) -> Program:
    scope.program.is_asymmetric = has_asymmetric_activations(graph)
    with scope.active():
        results = Values(graph, bind_inputs(graph, options, scope)).outputs()
        given_away: set[Tensor] = set()
        for declared, result in zip(graph.outputs, results, strict=True):
            scope.program.outputs.append((_port(declared, form_of(result), scope), _owned(result, given_away, scope)))
        share_cache_lengths(scope)
        append_in_place(scope)
    simplify_checks(scope)
    _refresh(scope.program)
    merge_read_backs(scope)
    return scope.program


def _owned(value: Value, given_away: set[Tensor], scope: Scope) -> Value:
    """Outputs belong to the caller, so each tensor needs memory of its own. The host copies those that it holds."""

    def own(tensor: Tensor) -> Tensor:
        if tensor in given_away or (isinstance(tensor.definition, Input | Weight) and tensor not in scope.unshared):
            tensor = copy(tensor)
        scope.claim([tensor])
        given_away.add(tensor)
        return tensor

    if isinstance(value, Stacked):
        return at_hand(value)
    if isinstance(value, Listed):
        return Listed(value.dtype, tuple(map(own, value.items)))
    return own(value) if isinstance(value, Tensor) else value


def _port(declared: Port, form: Form, scope: Scope) -> Port:
    if has_no_rank(form):
        return replace(declared, onnx_type=form.dtype.value)  # Its rank varies, so it keeps the file's shape.
    extents = form.extents or ()
    labels = declared.shape if len(declared.shape) == len(extents) else [None] * len(extents)
    shape = tuple(_shown(extent, label, scope) for extent, label in zip(extents, labels, strict=True))
    is_optional = form.is_optional or declared.is_optional
    port = Port(declared.name, form.dtype.value, shape, form.extents is not None, form.is_sequence, is_optional)
    return replace(port, strings=declared.strings, keys=declared.keys)


def _shown(extent: Size | None, declared: int | str | None, scope: Scope) -> int | str | None:
    if isinstance(extent, int):
        return extent
    if isinstance(declared, str):
        return declared
    return None if extent is None else scope.labels.get(lone_atom(extent))


def _refresh(program: Program) -> None:
    """Bring early tensors up to date with what later checks taught about their dims."""
    program.allocated = {tensor: tuple(map(refreshed, shape)) for tensor, shape in program.allocated.items()}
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
