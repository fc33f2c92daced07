import json

import pytest

import onnx2triton
from support import RunsOn, normal, parse

SOURCE = parse("(float[batch,64] x) => (y) { a = MatMul(x, w)  b = LogSoftmax(a)  y = MatMul(b, w) }", w=normal(64, 64))


def choices(model):
    with RunsOn.device_of(model).watched() as played:
        model(normal(40, 64))
    return [launch.choice for launch in played[0].launches]


@pytest.mark.gpu
def test_tuning_stores_tiles_that_the_next_load_uses(build, spawn):
    model = build(SOURCE)
    done = spawn("tune", model.folder, "--shape", "batch=40", "--json")
    assert done.returncode == 0, done.stderr
    assert 0 < done.json["after_ms"] <= done.json["before_ms"]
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


def test_a_tile_follows_a_generated_function_that_is_renamed(build_for_gpu):
    """It does not pass from one function to another that is still there."""
    model = build_for_gpu(SOURCE)
    first, second, _ = choices(model.model)
    name, *sizes = second.problem.split()
    tiles = {" ".join(["called_otherwise", *sizes]): second.candidates[-1]}
    tiles[first.problem.replace(" unchanged ", f" {name} ")] = first.candidates[-1]
    content = {"format_version": 1, "devices": {RunsOn.device_of(model.model).name: tiles}}
    (model.folder / "tuning.json").write_text(json.dumps(content))
    taken = [choice.taken for choice in choices(RunsOn.LIKE_A_GPU.load(model.package))]
    assert taken[:2] == [first.taken, second.candidates[-1]] and second.taken != second.candidates[-1]


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 9}', "format 9")]
)
def test_a_bad_tuning_file_is_named(build, text, cause):
    model = build(SOURCE)
    (model.folder / "tuning.json").write_text(text)
    with pytest.raises(ValueError, match=f"tuning.json: .*{cause}"):
        model.package.load("cpu")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--shape batch=N"),
        (["--shape", "rows=3"], "no input or dim 'rows'"),
        (["--inputs", "none.npz"], "none.npz"),
    ],
)
def test_tuning_refuses_what_it_cannot_run(build, run, arguments, cause):
    model = build(SOURCE)
    done = run("tune", model.folder, *arguments)
    assert (done.returncode, cause in done.stderr, (model.folder / "tuning.json").exists()) == (1, True, False)


def test_tuning_refuses_another_folder(run, tmp_path):
    assert "is not a generated package" in run("tune", tmp_path).stderr
