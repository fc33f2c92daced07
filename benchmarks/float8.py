"""Llama's prompt in float8, beside our own float16. It is too large for onnxruntime's quantizer, so it has its own."""

from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from .models import exporting
from .packages import compiled
from .quantized import beside_float16
from .timing import Measure
from .workloads import WORKLOADS, on_gpu

FLOAT8 = torch.float8_e4m3fn
LARGEST = torch.finfo(FLOAT8).max


def _scale(x: torch.Tensor) -> float:
    """The file holds it in float16."""
    return float((x.abs().max().float() / LARGEST).half())


def _codes(x: torch.Tensor, scale: float) -> torch.Tensor:
    return (x.float() / scale).clamp(-LARGEST, LARGEST).to(FLOAT8)


def write(source: Path, path: Path, input_scale: float) -> None:
    """Both operands of each product by a weight get one scale, as in ModelOpt's files. Activations all share theirs."""
    model = onnx.load(source)
    graph, nodes = model.graph, []
    weights = {each.name: each for each in graph.initializer}
    constants = {"input_scale": np.float16(input_scale), "zero": np.zeros((), ml_dtypes.float8_e4m3fn)}
    made = set()
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in weights:
            x, w = node.input
            values = torch.tensor(numpy_helper.to_array(weights[w]), device="cuda")
            constants[f"{w}.scale"] = np.float16(scale := _scale(values))
            codes = _codes(values, scale).view(torch.uint8).cpu().numpy().view(ml_dtypes.float8_e4m3fn)
            weights[w].CopyFrom(numpy_helper.from_array(codes, w))
            nodes.append(helper.make_node("DequantizeLinear", [w, f"{w}.scale", "zero"], [f"{w}.rounded"]))
            if x not in made:
                made.add(x)
                nodes.append(helper.make_node("QuantizeLinear", [x, "input_scale", "zero"], [f"{x}.codes"]))
                nodes.append(
                    helper.make_node("DequantizeLinear", [f"{x}.codes", "input_scale", "zero"], [f"{x}.rounded"])
                )
            node.input[:] = f"{x}.rounded", f"{w}.rounded"
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")


def _calibrated(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[float, Any]:
    """The activations' scale, and what torch gives in float32 with every operand rounded as in the file."""
    layers, scales = [each for each in model.modules() if isinstance(each, torch.nn.Linear)], []
    hooks = [layer.register_forward_pre_hook(lambda _, given: scales.append(_scale(*given))) for layer in layers]
    model.float()(*inputs)
    input_scale = max(scales)
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        layer.weight.copy_(_codes(layer.weight, scale := _scale(layer.weight)).float() * scale)
        layer.register_forward_pre_hook(lambda _, given: _codes(given[0], input_scale).float() * input_scale)
    return input_scale, model(*inputs)


@torch.no_grad()
def prepare(name: str, folder: Path) -> Measure:
    workload, source = WORKLOADS["llama_prompt"], folder / f"{name}.onnx"
    with exporting(workload, folder / "llama_prompt.onnx") as halved_source:
        model, inputs = on_gpu(workload.seeded())
        input_scale, expected = _calibrated(model, inputs)
        del model
    if not source.exists():
        write(halved_source, source, input_scale)
    ours = partial(compiled(source, folder / name), *inputs)
    in_float16 = partial(compiled(halved_source, folder / f"{name}_fp16"), *inputs)
    return beside_float16(f"{workload.title}, float8", ours, in_float16, expected)
