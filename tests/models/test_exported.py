"""Common architectures from both of torch's exporters, each compiled once for all its shapes."""

import onnx
import pytest

from support.architectures import ARCHITECTURES

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


def fits(array, port):
    return all(not isinstance(dim, int) or dim == extent for dim, extent in zip(port.shape, array.shape, strict=True))


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(build, tmp_path, name, exporter):
    architecture = ARCHITECTURES[name]
    source = architecture.export(tmp_path / "model.onnx", dynamo=exporter == "dynamo")
    for precision, tolerance in TOLERANCES.items():
        model = build(source, precision=precision)
        # Torch 2.11's newer exporter fixes the length of a recurrent layer's input.
        feeds = [feed for feed in architecture.feeds() if fits(feed[0], model.model.get_inputs()[0])]
        assert len(feeds) == len(architecture.sizes) or (name in ("lstm", "gru") and len(feeds) == 2)
        outputs = [model.check(*feed, tolerance=tolerance) for feed in feeds]
        assert model.launchers.count("attention") == architecture.attentions

    operators = [node.op_type for node in onnx.load(source).graph.node]
    assert model.launchers.count("recurrent") == operators.count("LSTM") + operators.count("GRU")
    if name == "resnet":
        # Besides its convolutions it has two pools and a classifier.
        assert len(model.launchers) == operators.count("Conv") + 3
    if name == "yolo":
        assert [len(boxes) > 0 for boxes, _, _ in outputs] == [True, True, False]
