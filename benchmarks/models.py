"""Whole models in fp16, from the ONNX file, beside torch.compile with frozen weights in a CUDA graph."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
import transformers

from .packages import compiled, relative_error
from .timing import device_work, graphed, median_ms

LARGEST_ERROR = 1e-2

Workload = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


class Encoder(torch.nn.Module):
    def __init__(self, **config: int) -> None:
        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(**config), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def minilm(batch: int, length: int) -> Workload:
    model = Encoder(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    lengths = torch.randint(length // 2, length, (batch, 1))
    return model, (torch.randint(30522, (batch, length)), (torch.arange(length) < lengths).long())


MODELS: dict[str, Callable[[], Workload]] = {
    "minilm_1x128": partial(minilm, 1, 128),
    "minilm_64x128": partial(minilm, 64, 128),
}


def seeded(name: str) -> Workload:
    """The workload in fp16. Exporters drop biases of 0 and gains of 1, so those are perturbed."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    for parameter in model.requires_grad_(False).parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    return model.eval().half(), inputs


@torch.no_grad()
def race(name: str, scratch: Path) -> dict[str, Any]:
    model, inputs = seeded(name)
    torch.onnx.export(model, inputs, scratch / f"{name}.onnx", dynamo=True, verbose=False)
    model, inputs = model.cuda(), tuple(tensor.cuda() for tensor in inputs)
    ours = partial(compiled(scratch / f"{name}.onnx", scratch / name), *inputs)
    expected = copy.deepcopy(model).float()(*inputs)
    # The third call is the first to replay a graph that an earlier one captured.
    error = max(relative_error(ours(), expected) for _ in range(3))
    if not error < LARGEST_ERROR:
        raise SystemExit(f"{name}: the relative error is {error:.1e}")
    torch.compiler.reset()
    with torch._inductor.config.patch(freezing=True):
        peer = graphed(partial(torch.compile(model, dynamic=False), *inputs))
    ours_ms, peer_ms = median_ms(ours, peer)
    kernels = {"launches": sum(device_work(ours).values()), "peer_launches": sum(device_work(peer).values())}
    return {
        "ms": ours_ms,
        "peer": "torch.compile",
        "peer_ms": peer_ms,
        "ratio": peer_ms / ours_ms,
        "error": error,
    } | kernels
