"""How large a model may be. Each limit is far above what real ones need, and keeps a small file from costing much."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import onnx

from .errors import CompileError

MAX_NODES = 200_000
MAX_NESTING = 24
MAX_RANK = 32
MAX_ELEMENTS = 2**63 - 1
"""Of one tensor. ONNX counts them in an int64."""
MAX_LIST_LENGTH = 2**14
"""Of a tensor whose elements are sizes or axes."""
MAX_EXPANDED_BYTES = 2**28
"""What sparse tensors and inlined functions may expand to, beyond `MAX_EXPANSION_RATIO` times the file's size."""
MAX_EXPANSION_RATIO = 32

# Past these, a constant is not folded, but computed at run time.
MAX_SCRATCH = 2**25
"""How many more elements the intermediates of folding one constant may have than its weights and its result."""
MAX_FOLDED_BYTES = 2**28
"""Of all folded constants, beyond twice the model's own weights."""


class _Extent(NamedTuple):
    nodes: int
    nesting: int


def refuse_oversized(model: onnx.ModelProto) -> None:
    """A function counts once for each call, but is measured only once: a few lines can stand for billions of nodes."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    measured: dict[tuple[str, str, str], _Extent] = {}

    def refuse_past(nesting: int) -> None:
        if nesting > MAX_NESTING:
            raise CompileError(f"its subgraphs and functions nest more than {MAX_NESTING} deep, which is the limit")

    def measure(nodes: Iterable[onnx.NodeProto], outer: int) -> _Extent:
        refuse_past(outer)
        count = nesting = 0
        for node in nodes:
            graphs = [graph for each in node.attribute for graph in (*each.graphs, *[each.g] * each.HasField("g"))]
            inside = [measure(graph.node, outer + 1) for graph in graphs]
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                if key not in measured:
                    measured[key] = _Extent(0, 0)  # Reading refuses a function that calls itself.
                    measured[key] = measure(functions[key].node, outer + 1)
                inside.append(measured[key])
            count += 1 + sum(each.nodes for each in inside)
            nesting = max([nesting, *(each.nesting + 1 for each in inside)])
        return _Extent(count, nesting)

    whole = measure(model.graph.node, 0)
    refuse_past(whole.nesting)
    if whole.nodes > MAX_NODES:
        raise CompileError(f"it has {whole.nodes:,} nodes once its functions are inlined; the limit is {MAX_NODES:,}")


class Expansion:
    """Counts the bytes that reading makes beyond those in the file."""

    def __init__(self, file_bytes: int) -> None:
        self._bytes, self._limit = 0, MAX_EXPANDED_BYTES + MAX_EXPANSION_RATIO * file_bytes

    def add(self, count: int, what: str) -> None:
        self._bytes += max(count, 0)
        if self._bytes > self._limit:
            raise CompileError(f"with {what} the file expands to {self._bytes:,} bytes; its limit is {self._limit:,}")


def refuse_rank(rank: int, what: str) -> None:
    if rank > MAX_RANK:
        raise CompileError(f"{what} has rank {rank}, and the limit is {MAX_RANK}")


def refuse_elements(shape: Sequence[object], what: str) -> None:
    """Only the static extents count, and an empty axis does not excuse the others."""
    if math.prod(extent for extent in shape if isinstance(extent, int) and extent) > MAX_ELEMENTS:
        raise CompileError(f"{what} has shape [{', '.join(map(str, shape))}], and the limit is 2**63 - 1 elements")


@contextmanager
def refusing_overflow() -> Iterator[None]:
    """Refuse a size that overflows in a tensor of the compiler's own, such as a convolution's im2col matrix."""
    try:
        yield
    except OverflowError as error:
        raise CompileError("a size does not fit in 64 bits; the limit is 2**63 - 1 elements in a tensor") from error
