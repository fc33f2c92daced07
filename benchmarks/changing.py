"""Calls whose shapes change: a growing cache, random batches, and a dynamic package beside a fixed one."""

import random
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

from .figures import compiles, figure
from .models import MAX_ERROR, exporting, reference
from .networks import encoder, minilm
from .packages import checked_error, compiled
from .timing import Measure, median_ms, seconds
from .workloads import WORKLOADS, Workload, on_gpu

CACHED, TOKENS = 256, 256
CALLS, BATCHES, LENGTHS = 1000, range(1, 33), range(4, 257)
TOKEN_AXES = ({0: "batch", 1: "length"},) * 2
MINILM, BERT = Workload("MiniLM-L6", partial(minilm, 2, 16)), Workload("BERT-base", partial(encoder, 2, 16))

Inputs = tuple[torch.Tensor, ...]


def tokens(batch: int, length: int) -> Inputs:
    """Ids, and a mask that pads each row."""
    mask = torch.arange(length) <= torch.randint(length // 2, length, (batch, 1))
    return torch.randint(30_000, (batch, length)).cuda(), mask.long().cuda()


def random_shapes(count: int) -> list[tuple[int, int]]:
    return random.Random(0).sample([(batch, length) for batch in BATCHES for length in LENGTHS], count)


def _dynamic_peer(model: torch.nn.Module, warm_up: Callable[[Any], object]) -> Any:
    with torch._inductor.config.patch(freezing=True, compile_threads=4):
        warm_up(peer := torch.compile(model, dynamic=True))
    return peer


def _check(ours: Any, model: torch.nn.Module, inputs: Inputs) -> None:
    checked_error(partial(ours, *inputs), reference(model, inputs)[0], MAX_ERROR[torch.float16])


@torch.no_grad()
def prepare_decoding(name: str, folder: Path) -> Measure:
    workload = WORKLOADS["llama_step"]
    model, inputs = on_gpu(workload.seeded())
    ids = [torch.randint(40_000, (1, 1)).cuda() for _ in range(TOKENS)]

    def decode(step: Any) -> Inputs:
        cache = inputs[1:]
        for token in ids:
            cache = step(token, *cache)[1:]
            torch.cuda.synchronize()
        return cache

    with exporting(workload, folder / f"{name}.onnx", ({}, *[{2: "past"}] * len(inputs[1:]))) as source:
        peer = _dynamic_peer(model, decode)
    ours, fixed = compiled(source, folder / name), compiled(source, folder / f"{name}_fixed", dims={"past": CACHED})
    ours.warmup(past=range(CACHED, CACHED + TOKENS))
    _check(ours, model, (ids[0], *decode(ours)))
    _check(fixed, model, inputs)

    @torch.no_grad()
    def measure() -> list[dict[str, Any]]:
        (fixed_ms,) = median_ms(partial(fixed, *inputs))
        ours_ms = 1e3 * statistics.median(seconds(partial(decode, ours)) for _ in range(5)) / TOKENS
        peer_ms = 1e3 * seconds(partial(decode, peer)) / TOKENS
        row = partial(figure, "changing", "Llama 135M, a token as the cache grows from 256 to 512", ours_ms, "ms")
        return [row(fixed_ms, "our step at a fixed 256"), row(peer_ms, "`torch.compile(dynamic=True)`")]

    return measure


def _each(model: Any, calls: Sequence[Inputs]) -> list[float]:
    return [1e3 * seconds(partial(model, *inputs)) for inputs in calls]


@torch.no_grad()
def prepare_random(name: str, folder: Path) -> Measure:
    model, _ = on_gpu(MINILM.seeded())
    calls, largest = [tokens(*shape) for shape in random_shapes(CALLS)], tokens(BATCHES[-1], LENGTHS[-1])
    with exporting(MINILM, folder / f"{name}.onnx", TOKEN_AXES) as source:
        peer = _dynamic_peer(model, partial(_each, calls=calls))
    cold, counts = compiled(source, folder / f"{name}_cold"), []
    with compiles() as built:
        for _ in range(10):
            for _ in range(CALLS):
                cold(*tokens(random.choice(BATCHES), random.choice(LENGTHS)))
            counts.append(len(built))
    cold.close()
    ours = compiled(source, folder / name)
    ours.warmup(batch=BATCHES, length=LENGTHS)

    @torch.no_grad()
    def measure() -> list[dict[str, Any]]:
        (largest_ms,) = median_ms(partial(ours, *largest))
        with compiles() as built:
            times = _each(ours, calls)
        peer_ms = statistics.mean(_each(peer, calls))
        for inputs in calls[:5]:
            _check(ours, model, inputs)
        row = partial(figure, "changing")
        return [
            row(
                "MiniLM-L6, the mean of 1,000 shapes",
                statistics.mean(times),
                "ms",
                peer_ms,
                "`torch.compile(dynamic=True)`",
            ),
            row("the slowest of those calls", max(times), "ms", largest_ms, "the steady time of the largest shape"),
            row("compiled in those calls", len(built), "kernels"),
            row("compiled in 10,000 calls with no warm-up", counts[-1], "kernels", counts[0], "in the first 1,000"),
        ]

    return measure


@torch.no_grad()
def prepare_dynamic(name: str, folder: Path) -> Measure:
    with exporting(BERT, folder / f"{name}.onnx", TOKEN_AXES) as source:
        model, _ = on_gpu(BERT.seeded())
    ours, pairs = compiled(source, folder / name), {}
    for batch in (1, 32):
        fixed = compiled(source, folder / f"{name}_{batch}", dims={"batch": batch, "length": 128})
        inputs = tokens(batch, 128)
        _check(ours, model, inputs)
        _check(fixed, model, inputs)
        pairs[f"BERT-base with dynamic dims, at {batch} x 128"] = partial(ours, *inputs), partial(fixed, *inputs)

    def measure() -> list[dict[str, Any]]:
        times = {title: median_ms(*pair) for title, pair in pairs.items()}
        return [figure("changing", title, ms, "ms", fixed, "compiled for it") for title, (ms, fixed) in times.items()]

    return measure
