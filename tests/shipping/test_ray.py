"""The Ray example, on a cluster of two workers on loopback."""

import runpy
import sys

import numpy as np
import onnx
import pyarrow.parquet
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from support import assert_close, onnxruntime_run
from support.pages import ROOT
from support.small_bert import small_bert

WORDS = "[PAD] the ferry leaves at noon and nobody remembers who planted that pear tree".split()


@pytest.fixture
def ray(tmp_path, monkeypatch):
    """Each worker claims a GPU, so that the example places its actors as on a real cluster."""
    # Even with usage statistics off, Ray asks each cloud's metadata server where it is, unless this file exists.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # It would still report that they are off.
    # On Linux too, this makes it use 127.0.0.1 and not look for a route to the outside. It is read at import.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray.cluster_utils

    cluster, small = ray.cluster_utils.Cluster(), {"object_store_memory": 200 * 2**20}
    try:
        cluster.add_node(num_cpus=1, num_gpus=0, include_dashboard=False, **small)
        for _ in range(2):
            cluster.add_node(num_cpus=1, num_gpus=1, **small)
        assert cluster.address.startswith("127.0.0.1:")
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        yield ray
    finally:
        ray.shutdown()
        cluster.shutdown()


def embedding(model, text):
    ids = np.array([[WORDS.index(word) for word in text.split()]])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = onnxruntime_run(model, feed)[0][0].mean(0)
    return mean / np.linalg.norm(mean)


@pytest.mark.filterwarnings("ignore:there is no GPU")
def test_two_actors_embed_every_line_as_onnxruntime_does(ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, model = np.random.default_rng(0), small_bert()
    lines = [" ".join(random.choice(WORDS[1:], random.integers(1, 12))) for _ in range(30)]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    onnx.save(model, "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")

    # Otherwise the first actor could finish so small a job before the second is up.
    ray.data.DataContext.get_current().wait_for_min_actors_s = 300
    written, write = [], ray.data.Dataset.write_parquet
    monkeypatch.setattr(ray.data.Dataset, "write_parquet", lambda *args: written.append(args[0]) or write(*args))
    command = "lines.txt --model model.onnx --tokenizer tokenizer.json --precision fp32 --batch-size 4"
    monkeypatch.setattr(sys, "argv", ["embed_with_ray.py", *command.split()])
    monkeypatch.setattr(sys, "path", [*sys.path])
    runpy.run_path(str(ROOT / "examples" / "embed_with_ray.py"), run_name="__main__")

    rows = pyarrow.parquet.read_table("embeddings").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(lines)
    for row in rows:
        assert_close(np.float32(row["embedding"]), embedding(model, row["text"]))
    (actors,) = [part for part in written[0].stats().split("\n\n") if "MapBatches(Embedder)" in part]
    assert "2 nodes used" in actors
