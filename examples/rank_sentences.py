"""Compile MiniLM, and rank some sentences by how close they are to a question."""

import importlib
import re
import sys
import zlib
from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnx2triton

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PACKAGE = Path("build/minilm")
QUESTION = "How do I make my neural network run faster?"
SENTENCES = [
    "The bakery on the corner sells rye bread on Fridays.",
    "Fusing GPU kernels cuts the latency of a deep learning model.",
    "Interval training helps you run a faster marathon.",
    "Smaller weights make inference in a neural network quicker.",
    "Heavy rain is expected along the coast tonight.",
]

Tokenize = Callable[[str], list[int]]


def published_model() -> tuple[str, Tokenize]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on, only the compiled form encodes.
        tokenizer = tokenizer.compile()

    def tokenize(text: str) -> list[int]:
        encoded = tokenizer.encode(text)
        return list(compress(encoded.ids, encoded.attention_mask))  # The file pads every text to 128 tokens.

    return hf_hub_download(REPOSITORY, "onnx/model.onnx"), tokenize


def small_model(vocabulary: int = 4096, width: int = 256) -> tuple[onnx.ModelProto, Tokenize]:
    """A random vector for each word. It knows no meanings, so it ranks by the words that sentences share."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        words (int64[batch, length] input_ids) => (hidden) {
            vectors = Gather(table, input_ids)
            mixed = MatMul(vectors, mixer)
            hidden = LayerNormalization(mixed, gain)
        }""")
    random = np.random.default_rng(0)
    weights = {"table": random.normal(size=(vocabulary, width)), "mixer": random.normal(size=(width, width))}
    for name, array in (weights | {"gain": np.ones(width)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    return model, lambda text: [zlib.crc32(word.encode()) % vocabulary for word in re.findall(r"\w+", text.lower())]


def embed(model: Any, tokenize: Tokenize, texts: list[str]) -> Any:
    """A unit vector for each text: the mean of its tokens' vectors."""
    tokens = [tokenize(text) for text in texts]
    length = max(map(len, tokens))
    ids = np.array([row + [0] * (length - len(row)) for row in tokens])
    mask = np.array([[1] * len(row) + [0] * (length - len(row)) for row in tokens])
    known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    hidden = model(**{port.name: known[port.name] for port in model.get_inputs()})
    pooled = (hidden * mask[:, :, None]).sum(1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def main() -> None:
    source: str | onnx.ModelProto
    try:
        source, tokenize = published_model()
    except OSError as error:
        print(f"MiniLM cannot be downloaded ({type(error).__name__}), so this runs a small model with random weights.")
        source, tokenize = small_model()
    onnx2triton.compile(source, PACKAGE)
    sys.path.insert(0, str(PACKAGE.parent))
    model = importlib.import_module(PACKAGE.name).load()
    print(f"Compiled to {PACKAGE}, and running on {model.device}.\n\n{QUESTION}")
    question, *others = embed(model, tokenize, [QUESTION, *SENTENCES])
    for similarity, sentence in sorted(zip(others @ question, SENTENCES, strict=True), reverse=True):
        print(f"  {similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
