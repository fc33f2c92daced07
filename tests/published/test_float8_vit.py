"""ViT-B with its published weights, through onnxruntime's quantizer to float8."""

import ml_dtypes
import numpy as np
import onnx
import skimage
import torch
import transformers
from onnxruntime import quantization

from support import onnxruntime_run

NAME = "google/vit-base-patch16-224"
CALIBRATION, PICTURE = ["astronaut", "coffee", "rocket", "hubble_deep_field"], "chelsea"


def feed(name):
    picture = skimage.transform.resize(getattr(skimage.data, name)(), (224, 224))
    return {"pixel_values": (2 * picture - 1).transpose(2, 0, 1)[None].astype(np.float32)}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = map(feed, CALIBRATION)

    def get_next(self):
        return next(self.feeds, None)


def quantize(source, path):
    """As `docs/quantization.md` says. The quantizer's own scales clip so much that it gets a cosine of 0.7 itself."""
    graph = onnx.load(source).graph
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    calibrator = quantization.create_calibrator(source, ["MatMul"], path.with_name("ranges.onnx"))
    calibrator.collect_data(Samples())
    values = weights | {name: each.range_value for name, each in calibrator.compute_data().items()}
    zero = np.array(0, ml_dtypes.float8_e4m3fn)
    scales = {
        name: [{"scale": np.array(np.abs(values[name]).max() / 448), "zero_point": zero}]
        for node in products
        for name in node.input
    }
    quantization.quantize_static(
        source,
        path,
        Samples(),
        op_types_to_quantize=["MatMul"],
        nodes_to_quantize=[node.name for node in products],
        activation_type=quantization.QuantType.QFLOAT8E4M3FN,
        weight_type=quantization.QuantType.QFLOAT8E4M3FN,
        calibrate_method=quantization.CalibrationMethod.Distribution,
        extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"], "TensorQuantOverrides": scales},
    )


def test_its_logits_stay_close_to_the_float_models(build, tabulate, tmp_path):
    network = transformers.ViTForImageClassification.from_pretrained(NAME).eval()
    source, path = tmp_path / "float.onnx", tmp_path / "float8.onnx"
    example = torch.from_numpy(feed(PICTURE)["pixel_values"])
    torch.onnx.export(network, (example,), source, dynamo=True, verbose=False, external_data=False)
    quantize(source, path)
    model = build(path, precision="fp16")
    ours, (exact,) = model(**feed(PICTURE))[0], onnxruntime_run(source, feed(PICTURE))[0]
    cosine = ours @ exact / np.linalg.norm(ours) / np.linalg.norm(exact)
    assert cosine > 0.99
    assert "cat" in network.config.id2label[ours.argmax()]
    assert model.dots.count("fp8") == 4 * 12
    tabulate("ViT-B/16, float8", "onnxruntime's tools", path, f"cosine {cosine:.4f}, with the float file", "fp16")
