"""all-MiniLM-L6-v2 as model hubs carry it: optimized, halved and quantized by onnxruntime's tools."""

import numpy as np
import pytest
from published import derived

from support import assert_close, onnxruntime_run

SENTENCES = [
    ["The ferry leaves at noon."],
    [
        "Nobody in the village remembered who had planted the old pear tree.",
        "A compiler reads a program in one language and writes one that means the same in another. " * 2,
        "Bring an umbrella.",
    ],
]


def pooled(hidden, mask):
    total = (hidden * mask[..., None]).sum(1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def each_result(model):
    for sentences in SENTENCES:
        feed = derived.minilm_tokens(sentences)
        yield model(**feed), onnxruntime_run(model.source, feed)[0], feed["attention_mask"]


def assert_no_larger(model):
    assert (model.folder / "weights.safetensors").stat().st_size <= 1.2 * model.source.stat().st_size


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (derived.minilm_optimized, 1e-3),
        (derived.minilm_fp16, 1e-2),
        (derived.minilm_4_bit, 1e-3),
        (derived.minilm_4_bit_with_embeddings, 1e-3),
    ],
)
def test_files_with_real_activations(build, make, tolerance):
    model = build(make())
    for ours, theirs, _ in each_result(model):
        assert_close(ours, theirs, tolerance)
    assert model.launchers.count("attention") == 6
    assert "elementwise" not in model.launchers
    assert_no_larger(model)


@pytest.mark.parametrize(
    "make",
    [
        derived.minilm_int8,
        derived.minilm_optimized_int8,
        derived.minilm_qdq,
        derived.minilm_qoperator,
        derived.minilm_qdq_products,
        derived.minilm_qoperator_products,
    ],
)
def test_files_with_8_bit_activations(build, make):
    """One rounding flips the next, so only the direction of the sentence's embedding is comparable."""
    model = build(make())
    for ours, theirs, mask in each_result(model):
        assert (pooled(ours, mask) * pooled(theirs, mask)).sum(1).min() >= 0.99
    assert model.launchers.count("attention") == 6
    assert_no_larger(model)
