"""Today's code on what the first release wrote: packages, tuning files, times and cache entries."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import onnx2triton
from onnx2triton.cli.commands.folder import Folder
from support import H100, assert_close, normal, onnxruntime_run, parse
from support.commands import Pair
from support.devices import interpreter
from support.models import import_package

pytestmark = pytest.mark.c_compiler

COMMIT = "546c64c"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MODELS = {
    "layers": parse(
        """(int64[batch,seq] ids) => (y) {
            ["embed"] e = Gather(table, ids)
            ["up"] h = MatMul(e, w)  ["act"] a = Sigmoid(h)
            ["down"] d = MatMul(a, v)  ["norm"] y = Softmax(d)
        }""",
        table=normal(50, 32),
        w=normal(32, 64) / 4,
        v=normal(64, 32) / 4,
    ),
    "control": parse(
        """(float[n,8] x) => (y) {
            z = Loop(trips, "", x) <body = body (int64 i, bool go, float[n,8] h) => (bool more, float[n,8] next) {
                more = Identity(go)  p = MatMul(h, w)  next = CumSum(p, axis)
            }>
            big = Greater(z, zero)  at = NonZero(big)  f = Cast<to=1>(at)  ["root"] y = Sqrt(f)
        }""",
        w=normal(8, 8) / 8,
        trips=np.int64(3),
        axis=np.int64(0),
        zero=np.float32(0),
    ),
    "tiled": parse(
        """(float[1024,64] x, float[1,256] row, float[2,4,256,32] q, float[6,4,16] steps) => (y, z, mixed, states) {
            h = MatMul(x, w)  bent = Gelu(h)  logits = MatMul(bent, odd)  y = Softmax(logits)
            narrow = MatMul(row, tall)  z = Relu(narrow)
            keys = Transpose<perm=[0,1,3,2]>(q)  scores = MatMul(q, keys)  shares = Softmax(scores)
            mixed = MatMul(shares, q)
            states = LSTM<hidden_size=64>(steps, inward, around)
        }""",
        w=normal(64, 64) / 8,
        odd=normal(64, 2051) / 8,
        tall=normal(256, 512) / 16,
        inward=normal(1, 256, 16) / 4,
        around=normal(1, 256, 64) / 8,
    ),
}
IDS = {"ids": np.int64([[3, 1, 4], [1, 5, 9]])}


def unpacked_release(folder):
    done = subprocess.run(["git", "archive", COMMIT], cwd=Path(__file__).parents[3], capture_output=True)
    assert done.returncode == 0, f"git has no commit {COMMIT}; fetch the whole history, or pass --release FOLDER"
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def written(request, tmp_path_factory):
    """The folder in which the release has run."""
    site, folder = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("written")
    release = request.config.getoption("--release") or unpacked_release(tmp_path_factory.mktemp("release"))
    for part, installed in {"api": "", "codegen": "codegen", "kernels": "kernels", "runtime": "runtime"}.items():
        shutil.copytree(release / part, site / "onnx2triton" / installed)
    for name, model in MODELS.items():
        onnx.save(model, folder / f"{name}.onnx")
    variables = os.environ | {"PYTHONPATH": str(site), "ONNX2TRITON_CACHE_DIR": str(folder / "cache")}
    script = Path(__file__).with_name("run_by_release.py")
    subprocess.run([sys.executable, "-P", script], cwd=folder, env=variables, check=True)
    return folder


@pytest.fixture
def released(written, tmp_path):
    """A copy of one of its packages."""

    def released(name):
        assert (written / name / "runtime/stage.py").is_file()
        return Pair(shutil.copytree(written / name, tmp_path / name), written / f"{name}.onnx")

    return released


def dry_choices(device, model, feed):
    with device.watched(dry=True) as played:
        model.run(None, feed)
    return [launch.choice for each in played for launch in each.launches if launch.choice]


@pytest.mark.parametrize("name", ["layers", "control"])
def test_verify_passes_a_right_package(released, run, name):
    found = run("verify", *released(name), "--json").json
    assert (found["matches"], found["same_source"], found["edited"], len(found["cases"])) == (True, True, [], 3)


@pytest.mark.parametrize(
    ("name", "old", "new", "node"),
    [("layers", "tl.sigmoid(", "1.01 * tl.sigmoid(", "act"), ("control", "tl.sqrt_rn(", "tl.exp(", "root")],
)
def test_verify_traces_a_fault(released, run, name, old, new, node):
    pair = released(name)
    pair.edit("fused.py", old, new)
    culprit = run("verify", *pair, "--json").json["culprit"]
    assert culprit["node"]["name"] == node and "(stage, " in pair.statement_at(culprit["made_by"]["line"])


def test_verify_traces_a_fault_in_a_launch_that_was_moved(released, run):
    pair = released("layers")
    pair.move_into_function('weights["v"]', "project")
    pair.edit("model.py", 'weights["v"]', 'weights["w"]')
    culprit = run("verify", *pair, "--json").json["culprit"]
    assert (culprit["node"]["name"], culprit["unchecked"]) == ("down", [])


def test_inspect_shows_launches_and_the_releases_times(released, run, tmp_path):
    pair = released("layers")
    found = run("inspect", pair.folder, "--shape", "ids=8x16", "--json").json
    assert [each["kernel"] for each in found["launches"]] == ["gather", "matmul + sigmoid", "matmul", "softmax"]
    assert "fused.softmax" in pair.statement_at(found["launches"][-1]["line"])
    assert found["arena"]["bytes"] == 8 * 16 * (32 + 64) * 4
    assert (found["bench"]["latency_ms"], found["bench"]["launches"][0]["microseconds"]) == ({"p50": 0.75}, 2.5)
    assert run("inspect", pair.folder, "--html", tmp_path / "page.html").returncode == 0
    assert {"fused.py: softmax", "kernels/matmul.py"} <= {*(tmp_path / "page.html").read_text().split('"')}
    assert "up to the first read-back" in run("inspect", released("control").folder).stdout


def test_bench_counts_each_launch(released, run_timed):
    done = run_timed("bench", released("control").folder, "--shape", "n=5", "--seconds", 0, "--json")
    assert done.returncode == 0, done.stderr
    product, *others = done.json["launches"]
    assert (product["kernel"], product["operations"], others[-1]["node"]) == ("matmul", 3 * 2 * 5 * 8 * 8, "root")


def test_tune_writes_a_file_that_the_package_reads(released, run_timed):
    path = released("layers").folder
    done = run_timed("tune", path, "--shape", "ids=2x3", "--json")
    assert done.returncode == 0, done.stderr
    tiles = json.loads((path / "tuning.json").read_text())["devices"][done.json["device"]]
    folder = Folder(path)
    device = run_timed.device(folder)
    choices = dry_choices(device, folder.load(device), IDS)
    assert {choice.problem: choice.taken for choice in choices} == tiles and " splits=" in choices[0].taken


def test_a_recompiled_package_takes_every_tile_of_the_releases_tuning_file(released):
    pair = released("tiled")
    (tuned,) = json.loads((pair.folder / "tuning.json").read_text())["devices"].values()
    onnx2triton.compile(pair.source, pair.folder, precision="fp16")
    package = import_package(pair.folder)
    device = interpreter(package, H100 | {"concurrent": True})
    model = package.load(device)
    choices = dry_choices(device, model, {port.name: np.zeros(port.shape, np.float32) for port in model.get_inputs()})
    assert {"matmul", "matvec", "staggered", "attention", "resident", "softmax"} == {key.split()[0] for key in tuned}
    taken = [choice.taken for choice in choices if choice.taken != choice.candidates[0]]
    assert sorted(taken) == sorted(tile.replace("splits", "split_k") for tile in tuned.values())


def test_old_and_new_packages_run_side_by_side(released, package, run):
    pairs = released("layers"), package(MODELS["layers"])
    models = [import_package(pair.folder).load(DEVICE) for pair in pairs]
    (expected,) = onnxruntime_run(MODELS["layers"], IDS)
    for pair, model in 2 * [*zip(pairs, models, strict=True)]:
        assert run("verify", *pair, "--shape", "ids=2x3").returncode == 0
        assert_close(model(**IDS), expected)


def test_a_cache_of_the_releases_serves_both(written, run, tmp_path, monkeypatch):
    cache = shutil.copytree(written / "cache", tmp_path / "cache")
    (entry,) = cache.glob("packages/*/package")
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(cache))
    (actual,) = onnx2triton.InferenceSession(written / "layers.onnx", device=DEVICE).run(None, IDS)
    assert_close(actual, *onnxruntime_run(MODELS["layers"], IDS))
    assert len([*cache.glob("packages/*/seal")]) == 2
    assert run("verify", entry, written / "layers.onnx", "--shape", "ids=2x3").returncode == 0


def test_a_cache_of_the_releases_is_shown_and_cleared(written, run, tmp_path, monkeypatch):
    cache = shutil.copytree(written / "cache", tmp_path / "cache")
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(cache))
    (entry,) = run("cache", "--json").json["entries"]
    assert (entry["model"], entry["graph"], entry["precision"]) == (None, "graph", "fp32")
    assert run("cache", "--clear", "--json").json["cleared"] == [entry]
    assert not [*cache.glob("packages/*")]
