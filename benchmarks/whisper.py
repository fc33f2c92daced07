"""Optimum's Whisper-tiny on both libraries. `python -m benchmarks.whisper FOLDER ROUNDS` prints their times as JSON."""

import json
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch

import onnx2triton

from .timing import seconds

TOKENS = 64
DECODERS = {"a merged decoder": True, "two decoders": False}
"""Model hubs carry both: one file with an If for the first token, or a file for it and one for the rest."""


def export(folder: Path) -> None:
    """The configuration's defaults are tiny's. With the usual small weights, it would repeat one token."""
    from optimum.exporters.onnx import onnx_export_from_model
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(WhisperConfig(init_std=0.1)).eval()
    onnx_export_from_model(model, folder, task="automatic-speech-recognition-with-past", do_validation=False)


def loaded(folder: Path, is_merged: bool) -> Any:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq

    return ORTModelForSpeechSeq2Seq.from_pretrained(
        folder, use_merged=is_merged, provider="CUDAExecutionProvider", provider_options={"use_tf32": 0}
    )


def race(folder: Path, is_merged: bool, rounds: int) -> list[float]:
    """Our median in milliseconds, and the peer's."""
    peer = loaded(folder, is_merged)
    with onnx2triton.patch_onnxruntime():
        model = loaded(folder, is_merged)
    are_ours = [isinstance(each.decoder.session, onnx2triton.InferenceSession) for each in (model, peer)]
    if are_ours != [True, False] or not all(
        each.use_io_binding and each.device.type == "cuda" for each in (model, peer)
    ):
        raise RuntimeError("the race needs our session and onnxruntime-gpu's, each on the GPU with io_binding")
    torch.manual_seed(0)
    sound = torch.randn(1, 80, 3000).cuda()
    calls = [partial(each.generate, sound, min_new_tokens=TOKENS, max_new_tokens=TOKENS) for each in (model, peer)]
    for _ in range(3):  # To compile, to capture and to replay.
        ours, theirs = (call().tolist() for call in calls)
        if ours != theirs:
            raise ArithmeticError(f"our tokens are {ours}, and onnxruntime's are {theirs}")
    turns = [[seconds(call) for call in calls] for _ in range(rounds)]
    return [1e3 * statistics.median(each) for each in zip(*turns, strict=True)]


if __name__ == "__main__":
    # Optimum imports these if it finds them, and they need a newer hub than its transformers takes.
    sys.modules.update(dict.fromkeys(("diffusers", "kernels", "timm")))  # type: ignore[arg-type]
    place, count = Path(sys.argv[1]), int(sys.argv[2])
    if not (place / "decoder_model_merged.onnx").exists():
        export(place)
    print(json.dumps({title: race(place, is_merged, count) for title, is_merged in DECODERS.items()}))
