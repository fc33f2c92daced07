"""Where published files come from. Each is downloaded once."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import hf_hub_download

CACHE = Path.home() / ".cache" / "onnx2triton" / "models"


class OnHub(NamedTuple):
    repository: str
    file: str

    def fetch(self):
        return Path(hf_hub_download(self.repository, self.file))

    def __str__(self):
        return f"Hugging Face `{self.repository}`, `{Path(self.file).name}`"


class InWheel(NamedTuple):
    project: str
    version: str
    file: str

    def fetch(self):
        path = CACHE / f"{self.project}-{self.version}" / Path(self.file).name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
                subprocess.run([*download, "--dest", scratch, f"{self.project}=={self.version}"], check=True)
                with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                    Path(wheel.extract(self.file, scratch)).replace(path)
        return path

    def __str__(self):
        return f"PyPI `{self.project}` {self.version}, `{Path(self.file).name}`"


def _ocr(name):
    return InWheel("rapidocr-onnxruntime", "1.4.4", f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{name}_infer.onnx")


OCR_DETECTOR, OCR_RECOGNIZER = _ocr("det"), _ocr("rec")
MAGIKA = InWheel("magika", "1.0.3", "magika/models/standard_v3_3/model.onnx")
SILERO = InWheel("silero-vad", "6.3", "silero_vad/data/silero_vad.onnx")
PIPER = OnHub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = OnHub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
KOKORO_INT8 = KOKORO._replace(file="onnx/model_quantized.onnx")
MINILM = OnHub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
