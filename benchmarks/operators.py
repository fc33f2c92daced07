"""Single operators and short chains in float32, beside a device copy or torch's own kernel."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch

from .packages import checked_error, compiled, flat
from .timing import Measure, median_ms

MAX_ERROR = 1e-4


class Case(NamedTuple):
    title: str
    shape: tuple[int, ...]
    nodes: str
    oracle: Callable[..., Any]
    against_copy: bool = False
    """Whether the ratio is of bandwidths, to a device copy's. Otherwise the oracle is the peer."""
    indices: int = 0
    """How many random rows a second input picks."""


def _top(rows: int, length: int, k: int) -> Case:
    nodes = f"k = Constant<value_ints=[{k}]>()  y, at = TopK(x, k)"
    return Case(f"TopK {k:,} of {rows} x {length:,}", (rows, length), nodes, lambda x: x.topk(k))


def _along(shape: tuple[int, ...], axis: int) -> list[Case]:
    where = f"of {' x '.join(f'{extent:,}' for extent in shape)} along axis {axis}"
    total = f"axes = Constant<value_ints=[{axis}]>()  y = ReduceSum<keepdims=0>(x, axes)"
    running = f"axis = Constant<value_int={axis}>()  y = CumSum(x, axis)"
    return [
        Case(f"ReduceSum {where}", shape, total, lambda x: x.sum(axis)),
        Case(f"CumSum {where}", shape, running, lambda x: x.cumsum(axis)),
    ]


_GIB = 2**16, 2**12
CASES = {
    "bandwidth": [
        Case(
            "a chain of 7 elementwise operators",
            _GIB,
            "a = Mul(x, x)  b = Add(a, x)  c = Sigmoid(b)  d = Mul(c, x)  e = Sub(d, a)  f = Abs(e)  y = Max(f, x)",
            lambda x: torch.maximum((torch.sigmoid(x * x + x) * x - x * x).abs(), x),
            against_copy=True,
        ),
        Case("ReduceSumSquare of rows", _GIB, "y = ReduceSumSquare<axes=[1]>(x)", lambda x: (x * x).sum(1, True), True),
        Case("Softmax of rows", _GIB, "y = Softmax(x)", lambda x: x.softmax(1), against_copy=True),
        Case("Gather of 512-wide rows", (2**19, 512), "y = Gather(x, rows)", lambda x, rows: x[rows], True, 2**19),
    ],
    "topk": [_top(*shape, k) for shape in ((64, 50257), (1, 10**6)) for k in (5, 100, 1000)],
    "axes": [*_along((2**28,), 0), *_along((2**14, 2**14), 0), *_along((2**14, 2**14), 1), *_along((2**18, 2**10), 0)],
}


def _prepared(case: Case, folder: Path) -> Callable[[], dict[str, Any]]:
    ports = f"float{list(case.shape)} x" + f", int64[{case.indices}] rows" * bool(case.indices)
    graph = f"case ({ports}) => ({'y, at' if 'TopK' in case.nodes else 'y'}) {{ {case.nodes} }}"
    model = compiled(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> {graph}'), folder)

    inputs = [
        torch.randn(case.shape, device="cuda"),
        *[torch.randperm(case.indices, device="cuda")] * bool(case.indices),
    ]
    ours, x = partial(model, *inputs), inputs[0]
    error = checked_error(ours, case.oracle(x.double(), *inputs[1:]), MAX_ERROR)
    share_of_copy = (x.nbytes + flat(ours())[0].nbytes) / (2 * x.nbytes) if case.against_copy else 1
    torch.cuda.empty_cache()

    def measure() -> dict[str, Any]:
        ours_ms, peer_ms = median_ms(ours, x.clone if case.against_copy else partial(case.oracle, x))
        ratio = share_of_copy * peer_ms / ours_ms
        return {"title": case.title, "ms": ours_ms, "peer_ms": peer_ms, "ratio": ratio, "error": error}

    return measure


def prepare(group: str, folder: Path) -> Measure:
    cases = [_prepared(case, folder / f"{group}_{number}") for number, case in enumerate(CASES[group])]
    return lambda: [measure() | {"group": group} for measure in cases]
