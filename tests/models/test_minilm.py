"""The published all-MiniLM-L6-v2, which is downloaded once into Hugging Face's cache."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from support import Compiled, RunsOn, onnxruntime_run
from support.tokens import tokenized

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A compiler reads a program in one language and writes one that means the same in another. " * 40,
    "The ferry leaves at noon.",
    "Nobody in the village remembered who had planted the old pear tree.",
]
DEMO = Path(__file__).parents[2] / "examples" / "rank_sentences.py"


def minilm(tmp_path_factory, **options):
    folder = tmp_path_factory.mktemp("published") / "minilm"
    return Compiled(hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder, RunsOn.DEFAULT.load, **options)


@pytest.fixture(scope="module")
def fp32(tmp_path_factory):
    return minilm(tmp_path_factory)


def tokens(batch, length):
    return tokenized(hf_hub_download(REPOSITORY, "tokenizer.json"), SENTENCES[:batch], length)


def test_one_package_matches_onnxruntime_at_every_size(fp32):
    for batch, length in [(1, 1), (1, 7), (3, 33), (1, 512)]:
        feed = tokens(batch, length)
        assert feed["input_ids"].shape == (batch, length)
        np.testing.assert_allclose(fp32(**feed), onnxruntime_run(fp32.source, feed)[0], rtol=0, atol=1e-4, strict=True)


def test_fp16_points_the_same_way(tmp_path_factory):
    model, feed = minilm(tmp_path_factory, precision="fp16"), tokens(3, 33)
    ours, theirs = model(**feed), onnxruntime_run(model.source, feed)[0]
    cosines = (ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)
    assert cosines.min() >= 0.9999
    assert (model.folder / "weights.safetensors").stat().st_size < 45.5e6


def test_its_limits_are_errors(fp32):
    with pytest.raises(ValueError, match=r"sequence_length <= 512.*input_ids.shape\[1\] is 513"):
        fp32(**tokens(1, 513))
    feed = tokens(1, 3)
    feed["input_ids"][0, 1] = 30522
    with pytest.raises(IndexError, match=r"word_embeddings/Gather.*index 30522"):
        fp32(**feed)


def test_it_is_a_few_launches_of_a_few_kernels(fp32):
    assert len(fp32.launchers) <= 50
    assert fp32.launchers.count("attention") == 6
    hand_written = set(fp32.launchers) - {"reduce_rows", "loop_rows"}
    assert fp32.text("fused.py").count("@triton.jit") + len(hand_written) <= 12


def run_demo(folder, **environment):
    done = subprocess.run(
        [sys.executable, DEMO], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, re.findall(r"^ +-?\d\.\d\d  (.*)", done.stdout, re.MULTILINE)


def test_the_demo_ranks_by_meaning(tmp_path):
    _, ranked = run_demo(tmp_path)
    assert {sentence.split()[0] for sentence in ranked[:2]} == {"Smaller", "Fusing"}


def test_the_demo_runs_a_small_model_with_no_network(tmp_path):
    output, ranked = run_demo(tmp_path, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path))
    assert "cannot be downloaded" in output
    assert len(ranked) == 5
