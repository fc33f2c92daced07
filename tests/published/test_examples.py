"""The examples, with real weights and real input, give what onnxruntime gives on the same files."""

import importlib
import sys
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import skimage.data
import torch
import transformers
from PIL import Image

from onnx2triton import InferenceSession
from support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:there is no GPU")

# The interpreter gets less to do.
HAS_GPU = torch.cuda.is_available()


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Imports an example, in an empty working directory and with an empty cache of packages."""
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)
    return importlib.import_module


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example's command line, and returns what it prints."""

    def run(module, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", [module.__file__, *map(str, arguments)])
        module.main()
        return capsys.readouterr().out

    return run


def record(monkeypatch, owner, name):
    """A list that collects the arguments and the result of each call of a function."""
    calls, function = [], getattr(owner, name)

    def recorded(*args):
        calls.append((args, function(*args)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recorded)
    return calls


def test_gpt2_writes_the_same_text(example, run, monkeypatch):
    gpt2, prompt, count = example("generate_text"), "The lighthouse keeper climbed the stairs and", 40 if HAS_GPU else 5
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2.REPOSITORY)
    oracle = onnxruntime.InferenceSession(gpt2.exported("gpt2", gpt2.export))
    steps = record(monkeypatch, InferenceSession, "run")
    printed = run(gpt2, prompt, "--tokens", count)
    assert len(steps) == count
    # The oracle reads the whole text at each step, so a fault in how the example passes its cache on would show too.
    no_past = {port.name: np.zeros((1, 12, 0, 64), np.float32) for port in oracle.get_inputs()[1:]}
    ids = tokenizer.encode(prompt)
    for (session, *_), outputs in steps:
        (logits,) = oracle.run(["logits"], {"input_ids": np.array([ids]), **no_past})
        assert {tensor.device for tensor in outputs} == {session.device}
        assert_close(outputs[0].cpu().numpy(), logits, 1e-4)
        ids.append(int(logits.argmax()))
    assert printed == tokenizer.decode(ids) + "\n"


def test_detr_draws_the_same_boxes(example, run, monkeypatch):
    detr, size = example("detect_objects"), 800 if HAS_GPU else 320
    picture = Image.fromarray(skimage.data.coffee())
    expected = detr.detect(onnxruntime.InferenceSession(detr.exported("detr-resnet-50", detr.export)), picture, size)
    assert {each.label for each in expected} == {"cup", "spoon", "dining table"}
    calls = record(monkeypatch, detr, "detect")
    picture.save("coffee.png")
    printed = run(detr, "coffee.png", "--size", size, "-o", "boxes.png")
    ((_, found),) = calls
    assert [each.label for each in found] == [each.label for each in expected]
    np.testing.assert_allclose([each.score for each in found], [each.score for each in expected], rtol=0, atol=1e-3)
    np.testing.assert_allclose([each.box for each in found], [each.box for each in expected], rtol=0, atol=0.1)
    drawn = Image.open("boxes.png")
    for label, _, (left, top, _, bottom) in expected:
        assert label in printed
        assert drawn.getpixel((int(left) + 1, int(top + bottom) // 2)) == (0, 255, 0)


def test_resnet_names_the_same_top_five(example):
    name = "microsoft/resnet-50"

    def export():
        model = transformers.ResNetForImageClassification.from_pretrained(name).eval()
        return torch.onnx.export(model, (torch.zeros(2, 3, 224, 224),), dynamic_shapes=({0: "batch"},), verbose=False)

    path = example("exporting").exported("resnet-50", export)
    pictures = [skimage.data.chelsea(), skimage.data.coffee()]
    feed = dict(transformers.AutoImageProcessor.from_pretrained(name)(pictures, return_tensors="np"))
    ours, theirs = (kind(path).run(None, feed)[0] for kind in (InferenceSession, onnxruntime.InferenceSession))
    assert_close(ours, theirs, 1e-4)
    np.testing.assert_array_equal((-ours).argsort()[:, :5], (-theirs).argsort()[:, :5])
    labels = transformers.AutoConfig.from_pretrained(name).id2label
    cat, coffee = (labels[index] for index in ours.argmax(1))
    assert ("cat" in cat, coffee) == (True, "espresso")


def samples_in(path):
    with wave.open(path) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32)


def test_piper_says_the_same_and_silero_finds_it(example, run, monkeypatch):
    speech = example("speak_and_listen")
    text = "Good morning. The ferry leaves at noon." if HAS_GPU else "Hello. Come in."
    searches = record(monkeypatch, speech, "find_speech")
    printed = run(speech, text, "--steady", "-o", "ours.wav")
    monkeypatch.setattr(speech, "InferenceSession", onnxruntime.InferenceSession)
    assert printed.replace("ours", "theirs") == run(speech, text, "--steady", "-o", "theirs.wav")
    assert_close(samples_in("ours.wav"), samples_in("theirs.wav"), 1e-3)
    (_, ours), (_, theirs) = searches
    assert ours == theirs
    (first_start, first_end), (second_start, _) = ours
    assert first_start == pytest.approx(speech.PAUSE_SECONDS, abs=0.15)
    assert second_start - first_end == pytest.approx(speech.PAUSE_SECONDS, abs=0.25)
