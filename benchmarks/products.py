"""The matmul kernel alone in float16, at the models' shapes, beside cuBLAS."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from onnx2triton.kernels.matmul.tiled import matmul
from onnx2triton.runtime.cuda.gpu import Gpu
from onnx2triton.runtime.dims import Dims

from .packages import checked_error
from .timing import Measure, graphed, median_ms

REPEATS = 48
"""Products in one graph, each by a weight of its own, so that the host's share is small and L2 is no warmer."""


def _layer(rows: int, width: int) -> list[tuple[int, int, int]]:
    return [(rows, 3 * width, width), (rows, width, width), (rows, 4 * width, width), (rows, width, 4 * width)]


SHAPES = [
    *(shape for layer in ((128, 384), (8192, 384), (128, 768), (4096, 768), (6304, 768)) for shape in _layer(*layer)),
    *((1, 960, 576), (1, 3072, 576), (1, 576, 1536)),
]


def _prepared(m: int, n: int, k: int) -> Callable[[], dict[str, Any]]:
    x, device = torch.randn(m, k, device="cuda").half(), Gpu(torch.cuda.current_device())
    device.hold([("x", x), *((str(turn), torch.randn(n, k, device="cuda").half()) for turn in range(REPEATS))])
    result = x.new_empty(m, n)

    def forward(recorder: Any, weights: Any, dims: Any, last: Any) -> None:
        inner = recorder.scratch(m * n, torch.float16)
        for turn in range(REPEATS):
            out = inner if turn < REPEATS - 1 else last
            matmul(recorder, a=weights["x"], b=weights[str(turn)], out=out, batch=1, m=m, n=n, k=k, dot="fp16")

    def ours() -> torch.Tensor:
        device.play(forward, Dims(), result)
        return result

    error = checked_error(ours, x.float() @ device.weights[str(REPEATS - 1)].float().T, 1e-3)
    theirs = graphed(lambda: [torch.mm(x, device.weights[str(turn)].T, out=result) for turn in range(REPEATS)])

    def measure() -> dict[str, Any]:
        ours_ms, peer_ms = (ms / REPEATS for ms in median_ms(ours, theirs))
        row = {"title": f"{m:,} x {n:,} x {k:,}", "group": "matmul", "error": error}
        return row | {"ms": ours_ms, "peer_ms": peer_ms, "ratio": peer_ms / ours_ms}

    return measure


def prepare(name: str, folder: Path) -> Measure:
    shapes = [_prepared(*shape) for shape in SHAPES]
    return lambda: [measure() for measure in shapes]


def ceilings() -> dict[str, float]:
    """What this card does at best: a large copy, counting both directions, and a large float16 product."""
    data, square = torch.randn(2**28, device="cuda"), torch.randn(8192, 8192, device="cuda").half()
    copy_ms, product_ms = median_ms(data.clone, partial(torch.mm, square, square.T))
    return {"bytes_per_ms": 2 * data.nbytes / copy_ms, "operations_per_ms": 2 * 8192**3 / product_ms}
