"""Published packages that were written for onnxruntime give the same answers with our session in its place."""

import argparse
import json
from pathlib import Path

import magika
import numpy as np
import pytest
import rapidocr_onnxruntime
import skimage.data
import torch

import onnx2triton

pytestmark = pytest.mark.filterwarnings("ignore:there is no GPU")

PICTURES = Path(skimage.data.__file__).parent


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(tmp_path / "cache"))


def packages_in(tmp_path):
    return len(list(tmp_path.glob("cache/packages/*/seal")))


def test_magika_names_the_same_file_types(tmp_path, monkeypatch):
    (tmp_path / "table").write_text(json.dumps([{"number": n, "square": n * n} for n in range(50)], indent=2))
    files = {
        Path(argparse.__file__): "python",
        Path(np.fft._pocketfft_umath.__file__): "elf",
        Path(__file__).parents[2] / "docs" / "architecture.md": "markdown",
        PICTURES / "page.png": "png",
        PICTURES / "rocket.jpg": "jpeg",
        tmp_path / "table": "json",
    }
    theirs = magika.Magika().identify_paths(list(files))
    monkeypatch.setattr("onnxruntime.InferenceSession", onnx2triton.InferenceSession)
    ours = magika.Magika().identify_paths(list(files))
    assert packages_in(tmp_path) == 1
    assert [each.dl.label for each in ours] == [each.dl.label for each in theirs]
    assert [each.output.label for each in ours] == [each.output.label for each in theirs] == list(files.values())
    np.testing.assert_allclose([each.score for each in ours], [each.score for each in theirs], rtol=0, atol=1e-4)


def test_rapidocr_reads_the_same_text(tmp_path, monkeypatch):
    # The interpreter gets the top of the page, and not enlarged to the default of 736 rows.
    rows, settings = (None, {}) if torch.cuda.is_available() else (86, {"det_limit_side_len": 96})

    def read():
        lines, _ = rapidocr_onnxruntime.RapidOCR(**settings)(skimage.data.page()[:rows])
        return zip(*lines, strict=True)

    their_boxes, their_text, their_scores = read()
    monkeypatch.setattr("rapidocr_onnxruntime.utils.infer_engine.InferenceSession", onnx2triton.InferenceSession)
    boxes, text, scores = read()
    assert packages_in(tmp_path) == 3  # The detector, the classifier of upside-down lines, and the recognizer.
    assert (boxes, text) == (their_boxes, their_text)
    assert text[1] == "Let us first determine markers of the coins and the"
    np.testing.assert_allclose(scores, their_scores, rtol=0, atol=1e-3)
