import json
import subprocess
import sys

import numpy as np
import pytest

import onnx2triton
from onnx2triton.samples import sample_feed
from support import RunsOn, normal, parse

SOURCE = parse("(float[batch,64] x) => (y) { a = MatMul(x, w)  b = LogSoftmax(a)  y = MatMul(b, w) }", w=normal(64, 64))


def tune(*arguments):
    command = [sys.executable, "-c", "from onnx2triton.cli import main; main()", "tune", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def choices(model):
    with RunsOn.device_of(model).watched() as plans:
        model(normal(40, 64))
    return [launch.choice for launch in plans[0].launches]


@pytest.mark.gpu
def test_tuning_stores_tiles_that_the_next_load_uses(build):
    model = build(SOURCE)
    done = tune(model.folder, "--shape", "batch=40")
    assert done.returncode == 0, done.stderr
    (tiles,) = json.loads(model.text("tuning.json"))["devices"].values()
    model.model = model.package.load()
    assert {choice.problem: choice.taken for choice in choices(model.model)} == tiles
    model.check(normal(40, 64))


def test_a_tuning_file_overrides_the_rule_and_outlives_a_recompile(build_for_gpu):
    model = build_for_gpu(SOURCE)
    first, second, _ = choices(model.model)
    tiles = {first.problem: first.candidates[-1], second.problem: "a tile that is not on offer"}
    content = {"format_version": 1, "devices": {RunsOn.device_of(model.model).name: tiles, "another card": {}}}
    (model.folder / "tuning.json").write_text(json.dumps(content))
    onnx2triton.compile(SOURCE, model.folder)
    model.model = RunsOn.LIKE_A_GPU.load(model.package)
    assert [choice.taken for choice in choices(model.model)[:2]] == [first.candidates[-1], second.taken]
    assert first.taken != first.candidates[-1]
    model.check(normal(40, 64))


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 9}', "format 9")]
)
def test_a_bad_tuning_file_is_named(build, text, cause):
    model = build(SOURCE)
    (model.folder / "tuning.json").write_text(text)
    with pytest.raises(ValueError, match=f"tuning.json: .*{cause}"):
        model.package.load("cpu")


def test_made_up_inputs_follow_shapes_dims_and_a_file(build, tmp_path):
    model = build("(float[batch,2] x, int64[batch,?] ids, float[2] own) => (y, z) { y = Add(x, own)  z = Neg(ids) }")
    np.savez(tmp_path / "inputs.npz", own=np.float32([7, 8]))
    entries = json.loads(model.text("manifest.json"))["inputs"]
    feed = sample_feed(entries, {"batch": [3], "ids": [3, 5]}, tmp_path / "inputs.npz")
    y, z = model(**feed)
    assert (y.shape, z.tolist(), feed["own"].tolist()) == ((3, 2), [[-1] * 5] * 3, [7, 8])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--shape batch=N"),
        (["--shape", "rows=3"], "no input or dim 'rows'"),
        (["--inputs", "none.npz"], "none.npz"),
    ],
)
def test_tuning_refuses_what_it_cannot_run(build, arguments, cause):
    model = build(SOURCE)
    done = tune(model.folder, *arguments)
    assert (done.returncode, cause in done.stderr, (model.folder / "tuning.json").exists()) == (1, True, False)


def test_tuning_refuses_another_folder(tmp_path):
    assert "is not a generated package" in tune(tmp_path).stderr
