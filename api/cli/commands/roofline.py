"""The most that this GPU does in a second, measured with a large copy and large matrix products of torch's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

COPIED_BYTES, SIDE, REPEATS = 2**28, 8192, 5
PLAIN = "fp32"
"""Arithmetic outside the tensor cores."""

_DTYPES = {PLAIN: "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16", "int8": "int8"}
_MEASURED_AS = {"tf32x3": ("tf32", 3), "fp8": ("int8", 1), "fp8_in_fp16": ("fp16", 1)}
"""The product whose rate limits these, and how many of it each takes."""


@dataclass(frozen=True)
class Roofline:
    bytes_per_second: float
    operations_per_second: dict[str, float]
    """For `PLAIN`, and for each way that the model multiplies."""


def measure_roofline(dots: Iterable[str]) -> Roofline:
    import torch

    source = torch.empty(COPIED_BYTES, dtype=torch.uint8, device="cuda")
    bandwidth = 2 * COPIED_BYTES / _least_seconds(partial(torch.empty_like(source).copy_, source))
    ways = {dot: _MEASURED_AS.get(dot, (dot, 1)) for dot in sorted({PLAIN, *dots})}
    return Roofline(bandwidth, {dot: _product_rate(measured) / count for dot, (measured, count) in ways.items()})


def _product_rate(dot: str) -> float:
    import torch

    matrix = torch.randn(SIDE, SIDE, device="cuda").to(getattr(torch, _DTYPES[dot]))
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if dot == "tf32" else "highest")
    try:
        return 2 * SIDE**3 / _least_seconds(partial(torch._int_mm if dot == "int8" else torch.mm, matrix, matrix.T))
    finally:
        torch.set_float32_matmul_precision(before)


def _least_seconds(work: Callable[[], object]) -> float:
    """The work is queued ahead, so the host's time does not count."""
    import torch

    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    for event in events:
        work()
        event.record()
    torch.cuda.synchronize()
    return min(float(start.elapsed_time(end)) for start, end in pairwise(events)) / 1e3
