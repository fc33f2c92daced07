"""Embed each line of some text files on a Ray cluster, with one actor for each GPU, and write Parquet files."""

import argparse
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnx2triton

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PACKAGE = Path("build/embedder")
PADDING = {"strategy": "BatchLongest", "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
TRUNCATION = {"strategy": "LongestFirst", "direction": "Right", "max_length": 256, "stride": 0}

Batch = dict[str, npt.NDArray[Any]]


class Embedder:
    """An actor. The model arrives as a pickle, which loads its package on the one GPU that Ray lets the actor see."""

    def __init__(self, model: Any, tokenizer: Tokenizer) -> None:
        self.model = model
        # From tokenizers 1.0 on, only the compiled form encodes.
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def __call__(self, batch: Batch) -> Batch:
        encoded = self.tokenizer.encode_batch(batch["text"].tolist())
        ids, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])
        hidden = self.model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        pooled = hidden.sum(1, where=mask[:, :, None] == 1)
        return {"text": batch["text"], "embedding": pooled / np.linalg.norm(pooled, axis=1, keepdims=True)}


def read_tokenizer(path: str) -> Tokenizer:
    """Padding and truncation are set in the file's terms, which every release of tokenizers reads."""
    settings = json.loads(Path(path).read_bytes()) | {"padding": PADDING, "truncation": TRUNCATION}
    return Tokenizer.from_str(json.dumps(settings))


def embed(texts: ray.data.Dataset, model: Any, tokenizer: Tokenizer, batch_size: int) -> ray.data.Dataset:
    gpus = int(ray.cluster_resources().get("GPU", 0))
    return texts.repartition(target_num_rows_per_block=batch_size).map_batches(
        Embedder,
        fn_constructor_args=(model, tokenizer),
        compute=ray.data.ActorPoolStrategy(size=gpus or 1),
        num_gpus=1 if gpus else 0,
        batch_size=batch_size,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="a text file, or a folder of them")
    parser.add_argument("-o", "--output", type=Path, default=Path("embeddings"), help="the folder for the results")
    parser.add_argument("--model", help="the ONNX file of a BERT-like encoder, in place of MiniLM")
    parser.add_argument("--tokenizer", help="its tokenizer.json")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--batch-size", type=int, default=256)
    arguments = parser.parse_args()

    onnx2triton.compile(arguments.model or hf_hub_download(REPOSITORY, "onnx/model.onnx"), PACKAGE, arguments.precision)
    sys.path.insert(0, str(PACKAGE.parent))
    model = importlib.import_module(PACKAGE.name).load()
    tokenizer = read_tokenizer(arguments.tokenizer or hf_hub_download(REPOSITORY, "tokenizer.json"))

    # It joins the cluster at $RAY_ADDRESS, or else starts one here. Ray copies the package to each node.
    ray.init(runtime_env={"py_modules": [str(PACKAGE)]})
    texts = ray.data.read_text(str(arguments.texts.resolve()))
    embed(texts, model, tokenizer, arguments.batch_size).write_parquet(str(arguments.output.resolve()))
    print(f"Wrote the embeddings to {arguments.output}.")


if __name__ == "__main__":
    main()
