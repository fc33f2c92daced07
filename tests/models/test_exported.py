"""Common architectures from both of torch's exporters, each compiled once for all its shapes."""

import onnx
import pytest

from support.architectures import ARCHITECTURES

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(build, tmp_path, name, exporter):
    architecture = ARCHITECTURES[name]
    source = architecture.export(tmp_path / "model.onnx", dynamo=exporter == "dynamo")
    for precision, tolerance in TOLERANCES.items():
        model = build(source, precision=precision)
        outputs = [model.check(*feed, tolerance=tolerance) for feed in architecture.feeds()]
        assert model.launchers.count("attention") == architecture.attentions

    operators = [node.op_type for node in onnx.load(source).graph.node]
    assert model.launchers.count("recurrent") == operators.count("LSTM") + operators.count("GRU")
    if name == "resnet":
        # Besides its convolutions it has two pools and a classifier.
        assert len(model.launchers) == operators.count("Conv") + 3
    if name == "yolo":
        assert [len(boxes) > 0 for boxes, _, _ in outputs] == [True, True, False]
