"""A package's `report.json`: what the compiler knew of each launch, for the commands that have only the package.

docs/package.md describes the format. A size in it is a Python expression of the dims in `model.py`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NotRequired, TypedDict

from ..emit import Emitted
from ..emit.model.expressions import formula
from ..emit.model.forward import Placed
from ..frontend.read import Graph, OnnxModel
from ..fuse.kernels import Kernel
from ..ir.indexing import axes_of, positions
from ..ir.inline import inline, is_view
from ..ir.matmul import before_less_128
from ..ir.poly import Size, total
from ..ir.program import Derive, Program, ReadBack
from ..ir.scalars import TRUE, Cast, Expr
from ..ir.tensors import Input, Load, Lookup, Origin, Tensor, Weight, has_lookup
from ..ir.terms import substitute, walk
from ..plan import Plan
from ..plan.costs import costs_of
from ..plan.floors import bytes_moved, operations
from .input_sizes import InputSizes

REPORT, REPORT_VERSION = "report.json", 2


class NodeEntry(TypedDict):
    name: str
    op_type: str


class ValueEntry(TypedDict):
    """A value of the ONNX graph, as a strided view of a buffer."""

    name: str
    node: NodeEntry
    shape: list[str]
    strides: list[str]
    start: str
    less_128: bool
    """Whether the value is uint8, and the buffer holds it as int8."""


class BufferEntry(TypedDict):
    name: str
    dtype: str
    stored_as: str
    shape: list[str]
    values: list[ValueEntry]


class LayerEntry(TypedDict):
    function: str
    index: int
    count: int


class LaunchEntry(TypedDict):
    launcher: str
    functions: dict[str, str]
    """Those of `fused.py` that it is handed, by role."""
    layer: LayerEntry | None
    nodes: list[NodeEntry]
    reads: list[str]
    writes: list[BufferEntry]
    stored_because: str
    dot: str | None
    bytes: str
    operations: str
    sector_bytes: str
    additions: str


class ReadBackEntry(TypedDict):
    dims: list[str]
    value: str
    node: NodeEntry | None
    in_loop: NotRequired[bool]


class InputEntry(TypedDict):
    name: str
    variable: str
    dims: list[str | None]
    least: NotRequired[list[int | None]]
    indexes: int | None


class Report(TypedDict):
    format_version: int
    nodes: int
    kernels: int
    weight_bytes: int
    inputs: list[InputEntry]
    output_shapes: list[list[str] | None]
    derived_dims: dict[str, str]
    read_backs: list[ReadBackEntry]
    launches: list[LaunchEntry]


def report(model: OnnxModel, plan: Plan, emitted: Emitted) -> Report:
    program, values = plan.program, _values(model, plan)
    variants = {(each.call.launch.launcher, *each.call.functions.values()) for each in emitted.calls}
    return {
        "format_version": REPORT_VERSION,
        "nodes": len(list(model.graph.all_nodes())),
        "kernels": len(variants),
        "weight_bytes": sum(array.nbytes for array in emitted.weights.values()),
        "inputs": _inputs(plan, emitted),
        "output_shapes": [_spelled(value.shape) if isinstance(value, Tensor) else None for _, value in program.outputs],
        "derived_dims": {step.dim.name: formula(step.value) for step in program.steps if isinstance(step, Derive)},
        "read_backs": _read_backs(program),
        "launches": [_launch(placed, plan, emitted, values) for placed in emitted.calls],
    }


def _spelled(sizes: Sequence[Size]) -> list[str]:
    return [formula(size) for size in sizes]


def _node(origin: Origin) -> NodeEntry:
    return {"name": origin.label, "op_type": origin.op_type}


def _launch(placed: Placed, plan: Plan, emitted: Emitted, values: Mapping[Tensor, list[ValueEntry]]) -> LaunchEntry:
    call, function, index, count = placed
    kernel, memory = call.launch.kernel, plan.memory
    costs = costs_of(call.launch, memory)
    writes: list[BufferEntry] = [
        {
            "name": emitted.names[tensor],
            "dtype": str(tensor.dtype),
            "stored_as": str(memory.dtype(tensor)),
            "shape": _spelled(tensor.shape),
            "values": values.get(tensor, []),
        }
        for tensor in kernel.writes
    ]
    return {
        "launcher": call.launch.launcher,
        "functions": call.functions,
        "layer": {"function": function, "index": index, "count": count} if function else None,
        "nodes": [*map(_node, kernel.origins)],
        "reads": [emitted.names[tensor] for tensor in kernel.reads if not isinstance(tensor.definition, Weight)],
        "writes": writes,
        "stored_because": plan.stored_because(kernel),
        "dot": memory.dots.get(kernel.call) if kernel.call else None,
        "bytes": formula(bytes_moved(kernel, memory)),
        "operations": formula(operations(kernel)),
        "sector_bytes": formula(costs.sector_bytes),
        "additions": formula(costs.additions),
    }


def _read_backs(program: Program) -> list[ReadBackEntry]:
    return [
        {
            "dims": [dim.name for dim in step.dims],
            "value": step.tensor.name,
            "node": None if isinstance(step.tensor.definition, Input) else _node(step.tensor.origins[0]),
            "in_loop": bool(block.counters),
        }
        for block in program.main.nested()
        for step in block.steps
        if isinstance(step, ReadBack)
    ]


def _inputs(plan: Plan, emitted: Emitted) -> list[InputEntry]:
    lengths: dict[object, list[int]] = defaultdict(list)
    for launch in plan.launches:
        for tensor, length in _indexed_by(launch.kernel):
            lengths[tensor].append(length)
    sizes = InputSizes(plan.program)
    return [
        {
            "name": each.port.name,
            "variable": emitted.names[each.value],
            "dims": [dim.name if dim else None for dim in map(each.dims.get, range(len(each.port.shape)))],
            "least": sizes.least_sizes(each),
            "indexes": min(lengths[each.value], default=None),
        }
        for each in plan.program.arguments
    ]


def _indexed_by(kernel: Kernel) -> Iterator[tuple[Tensor, int]]:
    """Each tensor whose elements the kernel takes as indices into a static axis, with that axis's length."""
    for term in walk(*kernel.values, *(hook.body for hook in kernel.hooks.values())):
        if isinstance(term, Lookup) and term.checker and isinstance(term.extent, int):
            index: Expr = term.value
            while isinstance(index, Cast):
                index = index.value
            if isinstance(index, Load):
                yield index.tensor, term.extent


def _values(model: OnnxModel, plan: Plan) -> dict[Tensor, list[ValueEntry]]:
    """For each stored tensor, the value of the graph that it is; or, if it is none, the nearest views that are."""
    makers: dict[str, list[Origin]] = defaultdict(list)
    for name, origin in _produced(model.graph):
        makers[name].append(origin)
    stored = {tensor for launch in plan.launches for tensor in launch.kernel.writes}
    found: dict[Tensor, list[ValueEntry]] = defaultdict(list)
    nameless: set[Tensor] = set()
    for tensor in plan.program.tensors():
        if tensor in stored or (is_view(tensor) and tensor.sources[0] in nameless):
            unsigned = before_less_128(tensor)
            named = unsigned if unsigned and unsigned not in stored else tensor
            # A name inside a function or a loop may also be that of another value outside it.
            maker = next((each for each in makers[named.name] if each in named.origins or not named.origins), None)
            element = inline(tensor.at(positions(axes_of(tensor.shape))), lambda each: each not in stored)
            if maker is None:
                nameless.add(tensor)
            elif isinstance(element, Load) and element.guard is TRUE:
                offset = plan.memory.offset(element.tensor, element.indices)
                found[element.tensor] += filter(None, [_strided(named, maker, offset, less_128=named is not tensor)])
    return found


def _produced(graph: Graph) -> Iterator[tuple[str, Origin]]:
    """The values that a call computes at most once, which are those of the graph and its branches."""
    for node in graph.nodes:
        yield from ((name, node.origin) for name in node.outputs if name)
        for branch in node.graphs if node.origin.op_type == "If" else ():
            yield from _produced(branch)


def _strided(tensor: Tensor, maker: Origin, offset: Size, *, less_128: bool) -> ValueEntry | None:
    """None unless `offset`, that of the tensor's element in its buffer, is linear in the element's index."""
    axes = axes_of(tensor.shape)
    corner = dict.fromkeys(axes, 0)
    start = substitute(offset, corner)
    strides = [substitute(offset, corner | {axis: 1}) - start for axis in axes]
    linear = start + total(stride * index for stride, index in zip(strides, positions(axes), strict=True))
    if linear != offset or has_lookup(offset):
        return None
    return {
        "name": tensor.name,
        "node": _node(maker),
        "shape": _spelled(tensor.shape),
        "strides": _spelled(strides),
        "start": formula(start),
        "less_128": less_128,
    }
