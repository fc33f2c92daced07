"""Generated kernels over 1 GiB of float32, beside a device copy."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch

from .packages import compiled, relative_error
from .timing import median_ms

ROWS, COLS = 2**16, 2**12
LARGEST_ERROR = 1e-5


class Stream(NamedTuple):
    nodes: str
    oracle: Callable[[torch.Tensor], torch.Tensor]


STREAMS = {
    "elementwise_chain": Stream(
        "a = Mul(x, x)  b = Add(a, x)  c = Sigmoid(b)  d = Mul(c, x)  e = Sub(d, a)  f = Abs(e)  y = Max(f, x)",
        lambda x: torch.maximum((torch.sigmoid(x * x + x) * x - x * x).abs(), x),
    ),
    "row_reduction": Stream("y = ReduceSumSquare<axes=[1]>(x)", lambda x: (x * x).sum(1, keepdim=True)),
    "row_softmax": Stream("y = Softmax(x)", lambda x: x.softmax(1)),
}


def race(name: str, scratch: Path) -> dict[str, Any]:
    """The ratio is of bandwidths, counting the bytes that each side reads and writes."""
    graph = f"stream (float[rows, {COLS}] x) => (y) {{ {STREAMS[name].nodes} }}"
    source = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> {graph}')
    x = torch.randn(ROWS, COLS, device="cuda")
    ours, expected = partial(compiled(source, scratch / name), x), STREAMS[name].oracle(x)
    error = max(relative_error(ours(), expected) for _ in range(3))
    if not error < LARGEST_ERROR:
        raise SystemExit(f"{name}: the relative error is {error:.1e}")
    ours_ms, peer_ms = median_ms(ours, partial(torch.empty_like(x).copy_, x))
    speed, peer_speed = (x.nbytes + expected.nbytes) / ours_ms / 1e6, 2 * x.nbytes / peer_ms / 1e6
    result = {"ms": ours_ms, "peer": "device copy", "peer_ms": peer_ms, "ratio": speed / peer_speed, "error": error}
    return result | {"gb_per_s": speed, "peer_gb_per_s": peer_speed}
