"""QDQ files from onnxruntime's static quantizer, beside our own float16."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantType

from .figures import figure
from .models import exporting
from .packages import checked_error, compiled
from .timing import Call, Measure, median_ms
from .workloads import WORKLOADS, Workload

PRODUCTS = ["Conv", "Gemm", "MatMul"]
MAX_ERROR = 0.25
"""One code that rounds the other way changes all after it, so two right answers are as far apart as either is from
the float model's."""


class Case(NamedTuple):
    title: str
    workload: str
    codes: QuantType
    quantizes_results: bool


CASES = {
    "bert_int8": Case("int8", "bert_32x128", QuantType.QInt8, False),
    "bert_int8_results": Case("int8, results too", "bert_32x128", QuantType.QInt8, True),
    "resnet_int8": Case("int8, results too", "resnet_32", QuantType.QInt8, True),
    "vit_fp8": Case("float8", "vit_32", QuantType.QFLOAT8E4M3FN, False),
}


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, *feeds: dict[str, Any]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def write(case: Case, workload: Workload, path: Path) -> None:
    """The products by weights are quantized, symmetrically. The ranges are those of the input that is timed."""
    with exporting(workload, path.with_suffix(".float.onnx")) as source:
        inputs = workload.seeded()[1]
    graph = onnx.load(source, load_external_data=False).graph
    weights = {each.name for each in graph.initializer}
    quantization.quantize_static(
        source,
        path,
        _Samples({port.name: x.numpy() for port, x in zip(graph.input, inputs, strict=True)}),
        op_types_to_quantize=PRODUCTS,
        nodes_to_quantize=[node.name for node in graph.node if node.op_type in PRODUCTS and node.input[1] in weights],
        per_channel=case.codes is QuantType.QInt8,
        activation_type=case.codes,
        weight_type=case.codes,
        calibrate_method=CalibrationMethod.MinMax if case.codes is QuantType.QInt8 else CalibrationMethod.Distribution,
        extra_options={
            "ActivationSymmetric": True,
            "OpTypesToExcludeOutputQuantization": [] if case.quantizes_results else PRODUCTS,
        },
    )


def _onnxruntime_answer(source: Path, inputs: list[torch.Tensor]) -> torch.Tensor:
    """With its optimizer off, it computes just what the file says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    feed = {port.name: x.cpu().numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return torch.from_numpy(session.run(None, feed)[0]).cuda()


def beside_float16(title: str, ours: Call, in_float16: Call, expected: Any) -> Measure:
    error = checked_error(ours, expected, MAX_ERROR)
    in_float16()

    def measure() -> list[dict[str, Any]]:
        ours_ms, float16_ms = median_ms(ours, in_float16)
        return [figure("quantized", title, ours_ms, "ms", float16_ms, "in float16") | {"error": error}]

    return measure


def prepare(name: str, folder: Path) -> Measure:
    case, source = CASES[name], folder / f"{name}.onnx"
    halved = WORKLOADS[case.workload]
    workload = halved._replace(dtype=torch.float32)
    with exporting(halved, folder / f"{name}_fp16.onnx") as halved_source:
        if not source.exists():
            write(case, workload, source)
    inputs = [x.cuda() for x in workload.seeded()[1]]
    ours = partial(compiled(source, folder / name, precision="fp16"), *inputs)
    halves = (x.half() if x.is_floating_point() else x for x in inputs)
    in_float16 = partial(compiled(halved_source, folder / f"{name}_fp16"), *halves)
    return beside_float16(f"{workload.title}, {case.title}", ours, in_float16, _onnxruntime_answer(source, inputs))
