"""The graph's inputs as tensors, with the dims and values that the options bind."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import CompileError, refuse_unknown
from ..frontend.read import Graph
from ..ir.build import weight
from ..ir.containers import Form, Held, Value, members
from ..ir.dtypes import Array, DType
from ..ir.poly import Size
from ..ir.program import Argument, Port
from ..ir.sizes import Dim
from ..ir.tensors import Input, Tensor
from ..ir.typical import BATCH, LENGTH
from ..limits import refuse_elements, refuse_rank
from ..names import MAX_NAME_LENGTH, snake_case
from ..options import Options
from .scope import Scope

# Exporters write these for any dim that they have no name for.
NOT_LABELS = ("?", "-1", "None", "*")
_NUMBERED = re.compile(r"(p2o\.)?DynamicDimension\.\d+|unk__\d+")
"""Labels that exporters only number. They tell dims apart, but make poor names."""


def bind_inputs(graph: Graph, options: Options, scope: Scope) -> dict[str, Value]:
    labels = [dim for port in graph.inputs for dim in port.shape if isinstance(dim, str)]
    refuse_unknown("dynamic dim", list(options.dims), labels)
    refuse_unknown("input", list(options.consts), [port.name for port in graph.inputs])
    values: dict[str, Value] = {}
    for port in graph.inputs:
        dtype = _declared_type(port)
        refuse_rank(len(port.shape), f"input {port.name!r}")
        shape = tuple(options.dims.get(dim, dim) if isinstance(dim, str) else dim for dim in port.shape)
        refuse_elements(shape, f"input {port.name!r}")
        bound = replace(port, shape=shape)
        if port.name in options.consts:
            values[port.name] = weight(_constant(bound, dtype, options.consts[port.name]), port.name)
        else:
            argument = _argument(bound, dtype, graph.initializers.get(port.name), scope)
            scope.program.arguments.append(argument)
            values[port.name] = argument.value
            scope.claim(members(argument.value))
    return values


def _declared_type(port: Port) -> DType:
    if not port.onnx_type:
        raise CompileError(f"input {port.name!r} is not declared as a tensor with an element type")
    if not (port.has_rank or port.is_sequence or port.is_optional):
        raise CompileError(f"input {port.name!r} has no rank; give it a shape in the file, with names for dynamic dims")
    try:
        return DType.from_onnx(port.onnx_type)
    except CompileError as error:
        raise CompileError(f"input {port.name!r}: {error}") from None


def _argument(port: Port, dtype: DType, default: Array | None, scope: Scope) -> Argument:
    if port.is_sequence or port.is_optional:
        extents = tuple(extent if isinstance(extent, int) else None for extent in port.shape) if port.has_rank else None
        return Argument(port, Held(Form(dtype, extents, port.is_sequence, port.is_optional), port.name), {})
    shape: list[Size] = []
    dims: dict[int, Dim] = {}
    for axis, declared in enumerate(port.shape):
        if isinstance(declared, int):
            shape.append(declared)
            continue
        label = None if declared in NOT_LABELS else declared
        dims[axis] = dim = scope.new_dim(_dim_name(port, axis, label, scope), stretches=True)
        dim.known.typical = LENGTH if axis else BATCH if len(port.shape) > 1 else BATCH * LENGTH
        if label:
            scope.labels[dim] = label
        shape.append(dim.size)
    tensor = Tensor(tuple(shape), dtype, Input(), port.name)
    return Argument(port, tensor, dims, None if default is None else weight(default, port.name))


def _dim_name(port: Port, axis: int, label: str | None, scope: Scope) -> str:
    if label is None or _NUMBERED.fullmatch(label) or not 0 < len(snake_case(label)) <= MAX_NAME_LENGTH:
        return f"{port.name}_dim{axis}"
    return f"{port.name}_{label}" if label in scope.labels.values() else label


def _constant(port: Port, dtype: DType, value: Any) -> Array:
    if port.is_sequence or not port.has_rank:
        raise CompileError(f"{port.name!r} cannot be given a value, as it is not a tensor of a declared rank")
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            array = given.astype(dtype.numpy) if np.can_cast(given.dtype, np.float64) else None
    except (TypeError, ValueError, OverflowError, RuntimeError, MemoryError) as error:
        raise CompileError(f"the value for {port.name!r} is not an array of {dtype}: {error}") from None
    if array is None or not (dtype.is_float or np.array_equal(array, given)):
        raise CompileError(f"the value for {port.name!r} does not fit its type, {dtype}")
    fixed = zip(port.shape, array.shape, strict=False)
    if array.ndim != len(port.shape) or any(isinstance(want, int) and want != got for want, got in fixed):
        raise CompileError(f"the value for {port.name!r} has shape {list(array.shape)}, not {list(port.shape)}")
    return array
