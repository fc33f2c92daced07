"""Attention alone in float16, beside torch's."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.nn.functional import scaled_dot_product_attention

from .packages import checked_error, compiled
from .timing import Call, Measure, graphed, median_ms

REPEATS = 8
SHAPES = [(16, 4096, 4096, 40), (48, 4096, 4096, 128), (12, 1500, 1500, 64), (16, 4096, 77, 64), (16, 1, 32768, 128)]
"""Heads, queries, keys and the size of a head."""


def _repeated(call: Call) -> Call:
    return graphed(lambda: [call() for _ in range(REPEATS)])


def _prepared(heads: int, queries: int, keys: int, depth: int, folder: Path) -> Callable[[], dict[str, Any]]:
    shapes = {name: [1, heads, length, depth] for name, length in zip("qkv", (queries, keys, keys), strict=True)}
    graph = f"case ({', '.join(f'float16{shape} {name}' for name, shape in shapes.items())}) => (y)"
    source = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> {graph} {{ y = Attention(q, k, v) }}')
    q, k, v = (torch.randn(shape, device="cuda").half() for shape in shapes.values())
    ours = partial(compiled(source, folder), q, k, v)
    error = checked_error(ours, scaled_dot_product_attention(q.float(), k.float(), v.float()), 1e-3)
    rivals = _repeated(ours), _repeated(partial(scaled_dot_product_attention, q, k, v))

    def measure() -> dict[str, Any]:
        ours_ms, peer_ms = (ms / REPEATS for ms in median_ms(*rivals))
        row = {"title": f"{heads} x {queries:,} x {keys:,} x {depth}", "group": "attention", "error": error}
        return row | {"ms": ours_ms, "peer_ms": peer_ms, "ratio": peer_ms / ours_ms}

    return measure


def prepare(name: str, folder: Path) -> Measure:
    shapes = [_prepared(*shape, folder / f"{name}_{number}") for number, shape in enumerate(SHAPES)]
    return lambda: [measure() for measure in shapes]
