"""Programs that know nothing of this project give onnxruntime's results under `onnx2triton run`."""

from pathlib import Path

import numpy as np
import pytest
import torch

from support import assert_close

SEEDED = Path(__file__).with_name("seeded.py")
ON_GPU = torch.cuda.is_available()
SPEECH = "automatic-speech-recognition"


@pytest.mark.parametrize(
    ("model", "task", "prompt", "expected", "files"),
    [
        ("openai/whisper-tiny", SPEECH, None, "The weather is", 2),
        ("google-t5/t5-small", "text2text-generation", "translate English to German: Good morning", "Guten Morgen", 2),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation", "The capital of France is", "Paris", 1),
    ],
    ids=["whisper", "t5", "smollm2"],
)
def test_optimums_pipelines(both, python, speech, model, task, prompt, expected, files):
    python("-m", "optimum.exporters.onnx", "--model", model, "--task", f"{task}-with-past", "exported")
    ours, theirs = both("optimum_pipeline.py", "exported", task, prompt or speech, models=files)
    assert ours["text"] == theirs["text"] and expected in ours["text"]
    assert ours["binds"] == ON_GPU


@pytest.mark.parametrize("family", ["whisper", "t5", "llama"])
def test_optimum_with_io_binding(both, python, family):
    python(SEEDED, family, "exported")
    ours, theirs = both("optimum_binding.py", "exported", family, models=1 if family == "llama" else 2)
    assert ours["device"] == ("cuda" if ON_GPU else "cpu")
    assert_close([ours["tokens"], ours["scores"]], [theirs["tokens"], theirs["scores"]], 1e-4)


def test_sentence_transformers(both):
    ours, theirs = both("sentence_transformers_encode.py", models=1)
    assert_close(ours, theirs, 1e-4)
    assert ours[0] @ ours[1] > 0.5 > ours[0] @ ours[2]


def test_fastembed(both):
    ours, theirs = both("fastembed_embed.py", models=1)
    assert_close(ours, theirs, 1e-4)
    assert ours[0] @ ours[1] > 0.5 > ours[0] @ ours[2]


def test_faster_whispers_voice_detector(both, speech):
    ours, theirs = both("faster_whisper_vad.py", speech, models=1)
    assert ours["stretches"] == theirs["stretches"] and len(ours["stretches"]) == 1
    assert_close(ours["chances"], theirs["chances"], 1e-4)


def test_onnx_asrs_preprocessing(both, speech):
    (ours, odd), (theirs, _) = both("onnx_asr_features.py", speech, models=11)
    assert [*ours] == [*theirs]
    for name in theirs:
        assert_close(ours[name], theirs[name], 1e-3)
    # For such windows, onnxruntime's own STFT is over 1e-3 from the exact result, so it cannot be the oracle.
    for features, exact in odd.values():
        assert_close(features, exact.astype(np.float32), 1e-4)


def test_ultralytics_predict(both, python):
    python(SEEDED, "yolo", "yolo.pt")
    ours, theirs = both("ultralytics_predict.py", "yolo.onnx", models=1)
    assert ours["binds"] == ON_GPU and len({*theirs["scores"]}) == 5
    np.testing.assert_array_equal(ours["classes"], theirs["classes"])
    assert_close([ours["boxes"], ours["scores"]], [theirs["boxes"], theirs["scores"]], 1e-3)
