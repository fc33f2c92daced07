import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

PROGRAMS = Path(__file__).with_name("programs")
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@pytest.fixture
def python(tmp_path):
    """Runs Python with these arguments, and gives its stderr. Unless asked, it sees no GPU."""

    def run(*arguments, with_gpu=False):
        variables = {"ONNX2TRITON_CACHE_DIR": str(tmp_path / "cache"), "YOLO_CONFIG_DIR": str(tmp_path)}
        variables |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"} | ({} if with_gpu else {"CUDA_VISIBLE_DEVICES": ""})
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    return run


@pytest.fixture
def both(python, tmp_path):
    """A program's results under `onnx2triton run`, on the GPU if there is one, and then on onnxruntime's CPU."""

    def run(program, *arguments, models):
        report = python("-m", "onnx2triton", "run", PROGRAMS / program, *arguments, "ours", with_gpu=True)
        assert len(re.findall(r"^  .*: [1-9][\d,]* calls? in ", report, re.MULTILINE)) == models, report
        python(PROGRAMS / program, *arguments, "theirs")
        return [pickle.loads((tmp_path / name).read_bytes()) for name in ("ours", "theirs")]

    return run


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """A sentence between two pauses, at 16 kHz. Piper speaks it, on onnxruntime."""
    from piper import PiperVoice, SynthesisConfig

    repository, name = VOICE
    voice = PiperVoice.load(hf_hub_download(repository, name), hf_hub_download(repository, f"{name}.json"))
    (spoken,) = voice.synthesize("The weather is nice today.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    samples = spoken.audio_float_array
    resampled = np.fft.irfft(
        np.fft.rfft(samples, norm="forward"), len(samples) * 16000 // spoken.sample_rate, norm="forward"
    )
    np.save(path := tmp_path_factory.mktemp("speech") / "speech.npy", np.pad(resampled, 12000).astype(np.float32))
    return path
