"""What the manifest says of a model's caches and outputs, for calls that keep a state."""

from collections import Counter
from typing import Any

from ..ir.poly import Size
from ..ir.program import Program
from ..ir.sizes import refreshed
from ..ir.tensors import Tensor
from ..plan import Plan


def cache_entries(program: Program) -> list[dict[str, Any]]:
    inputs = {argument.value: place for place, argument in enumerate(program.arguments)}
    outputs = {value: place for place, (_, value) in enumerate(program.outputs) if isinstance(value, Tensor)}
    return [
        {"input": inputs[cache.past], "output": outputs[cache.present], "axis": cache.axis, "kind": cache.kind}
        | {"new": _in_shapes(refreshed(cache.new), program)}
        for cache in program.caches
    ]


def _in_shapes(size: Size, program: Program) -> int | list[int] | None:
    """The number itself, or an input and its axis that have this size."""
    if isinstance(size, int):
        return size
    axes = ((place, axis, dim) for place, each in enumerate(program.arguments) for axis, dim in each.dims.items())
    return next(([place, axis] for place, axis, dim in axes if refreshed(dim.size) == size), None)


def output_entries(plan: Plan) -> list[dict[str, Any]]:
    program = plan.program
    return [
        {"skippable": may_skip}
        | {"sizes": [_in_shapes(refreshed(size), program) for size in value.shape] if isinstance(value, Tensor) else []}
        for (_, value), may_skip in zip(program.outputs, _skippable(plan), strict=True)
    ]


def _skippable(plan: Plan) -> list[bool]:
    """For each output, whether nothing needs it once its own segment has run."""
    seen, kernels = Counter(plan.program.roots), [launch.kernel for launch in plan.launches]
    written_in = {tensor: kernel.segment for kernel in kernels for tensor in kernel.writes}
    read_later = {tensor for kernel in kernels for tensor in kernel.reads if written_in.get(tensor) != kernel.segment}
    return [
        isinstance(value, Tensor)
        and all(seen[each] == 1 and each not in read_later for each in plan.program.forms_of(value))
        for _, value in plan.program.outputs
    ]
