"""Machine code that is stored in a package, with no GPU. `tests/runtime/cuda/test_gpu_built.py` runs it."""

import json
import re
import shutil
from importlib.util import cache_from_source, source_hash
from pathlib import Path

import numpy as np
import pytest

import onnx2triton
from onnx2triton.building import ARCHITECTURES
from onnx2triton.runtime.cuda.machine_code import DamagedCodeError, Store
from support import normal, parse
from support.decoders import DECODERS, DEPTH, KV_HEADS, step_inputs
from support.devices import H100, keys_of, keys_of_call

LAYER = parse(
    "(float[batch,length,32] x) => (y) { a = MatMul(x, w)  b = Relu(a)  y = Softmax<axis=1>(b) }", w=normal(32, 32)
)
TWO_KERNELS = "(float[64] x, float[8,8] z) => (y, w) { y = Neg(x)  w = Softmax(z) }"


def stored(model, capability=90):
    return set(Store(model.folder, capability).keys())


def test_every_size_in_the_ranges_is_built(build, run):
    model = build(LAYER, precision="fp16")
    done = run("build", model.folder, "--arch", "sm_90", "--shape", "batch=1..3", "--shape", "length=5..40", "--json")
    (entry,) = done.json["built"]
    assert (entry["arch"], entry["ranges"]) == ("sm_90", {"batch": [1, 3], "length": [5, 40]})
    assert entry["kernels"] == len(stored(model))
    for batch, length in np.ndindex(3, 36):
        assert keys_of_call(model.package, H100, normal(batch + 1, length + 5, 32)) <= stored(model)
    assert not keys_of_call(model.package, H100, normal(64, 500, 32)) <= stored(model)
    assert "batch=1..3, length=5..40" in " ".join(run("inspect", model.folder).stdout.split())


def test_each_architecture_gets_its_own_code_with_no_c_compiler(build, spawn, monkeypatch, tmp_path):
    model = build(parse("(float16[64,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64, dtype=np.float16)))
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("CC", "/nowhere")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "empty"))
    done = spawn("build", model.folder, *(f"--arch={name}" for name in ARCHITECTURES))
    assert done.returncode == 0, done.stderr
    for name, card in ARCHITECTURES.items():
        store = Store(model.folder, card.capability)
        assert keys_of_call(model.package, card._asdict(), normal(64, 64, dtype=np.float16)) == set(store.keys())
        assert all(name.encode() in store.read(key).cubin for key in store.keys())  # noqa: SIM118


@pytest.mark.parametrize(
    ("file", "old", "new", "changes"),
    [
        ("fused.py", "x * -1.0", "x", 1),
        ("fused.py", "import triton\n", "import triton\n\n# A remark.\n", 0),
        ("kernels/core/table.py", "gdc_launch_dependents()\n", "pass\n", 2),
        ("kernels/core/table.py", "RING = 128", "RING = 64", 1),
        ("runtime/cuda/ptx.py", "    keep_masks_of_halves,\n", "", 3),
    ],
)
def test_an_edit_changes_the_keys_of_the_kernels_that_it_reaches(build, run, file, old, new, changes):
    model = build(TWO_KERNELS)
    onnx2triton.build(model.folder, "sm_90")
    before = stored(model)
    assert old in model.text(file)
    (model.folder / file).write_text(model.text(file).replace(old, new))
    assert run("inspect", model.folder, "--json").json["built"][0]["changed"] == [file]
    onnx2triton.build(model.folder, "sm_90")
    assert (len(before), len(before - stored(model)), len(stored(model))) == (3, changes, 3)


def test_a_tuned_tile_is_built(build):
    model, x = build(LAYER), normal(2, 64, 32)
    choices = []
    usual = keys_of_call(model.package, H100, x, on_launch=lambda launch: choices.append(launch.choice))
    tiles = {choice.problem: choice.candidates[-1] for choice in choices if choice}
    (model.folder / "tuning.json").write_text(json.dumps({"format_version": 1, "devices": {"interpreter": tiles}}))
    onnx2triton.build(model.folder, ["sm_90"], {"batch": 2, "length": 64})
    assert usual != (tuned := keys_of_call(model.package, H100, x))
    assert stored(model) == usual | tuned


def test_programs_that_wait_for_each_other_are_built_for_smaller_cards(build):
    weights = {"w": normal(1, 384, 8), "r": normal(1, 384, 128)}
    model = build(
        parse("(float[3,2,8] x) => (y) { y = GRU<hidden_size=128, linear_before_reset=1>(x, w, r) }", **weights)
    )
    x = normal(3, 2, 8)
    onnx2triton.build(model.folder, "sm_90")
    for sms in 132, 114, 16, 7, 1:
        launches = []
        assert keys_of_call(model.package, H100 | {"present_sms": sms}, x, on_launch=launches.append) <= stored(model)
        assert all(each.programs <= sms for each in launches if each.is_cooperative)
        assert sms < 132 or any(each.is_cooperative for each in launches)


def test_both_arms_of_a_branch_are_built(build):
    model = build("""(float[16] x, bool flag) => (y) <int64[1] two = {2}> {
        y = If(flag) <then_branch = a() => (p) { p = Softmax(x) }, else_branch = b() => (q) { q = Tile(x, two) }>
    }""")
    onnx2triton.build(model.folder, "sm_90")
    arms = [keys_of_call(model.package, H100, normal(16), flag) for flag in (True, False)]
    assert arms[0] != arms[1] and arms[0] | arms[1] <= stored(model)


def test_a_function_may_make_the_inputs(build):
    model = build("(float[n] x, float[m] z) => (y) { both = Concat<axis=0>(x, x)  y = Add(both, z) }")
    onnx2triton.build(
        model.folder, "sm_90", {"half": range(2, 9)}, inputs=lambda half: (normal(half), normal(2 * half))
    )
    assert keys_of_call(model.package, H100, normal(7), normal(14)) <= stored(model)


@pytest.mark.parametrize("damage", ["cut short", "a bit", "another kernel", "the record"])
def test_damage_is_noticed(build, run, damage):
    model = build(TWO_KERNELS)
    onnx2triton.build(model.folder, "sm_90")
    store = Store(model.folder, 90)
    first, second, _ = sorted(store.folder.glob("*.kernel"))
    path = store.folder / "build.json" if damage == "the record" else first
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes({"cut short": path.read_bytes()[:-9], "another kernel": second.read_bytes()}.get(damage, content))
    with pytest.raises(DamagedCodeError, match=rf"cannot use .*{path.name}: .*run `onnx2triton build` again"):
        store.read_build(), store.read(first.stem)
    assert path.name in run("inspect", model.folder, "--json").json["built"][0]["damage"]
    onnx2triton.build(model.folder, "sm_90")
    assert run("inspect", model.folder, "--json").json["built"][0]["damage"] is None


def test_the_code_moves_with_its_package_and_outlives_a_recompile(package, tmp_path):
    source = parse(TWO_KERNELS)
    folder, _ = package(source)
    onnx2triton.build(folder, "sm_90")
    before, moved = Store(folder, 90).keys(), shutil.move(folder, tmp_path / "renamed")
    onnx2triton.compile(source, moved)
    assert Store(moved, 90).keys() == before
    onnx2triton.build(moved, "sm_90")
    assert Store(moved, 90).keys() == before


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--arch sm_75", 1, "must be one of sm_80, .*not 'sm_75'"),
        ("--arch sm_90", 1, "needs the sizes of dim 'batch' and 'length'"),
        ("--arch sm_90 --shape rows=1..4", 1, "no dim 'rows'; it has 'batch', 'length'"),
        ("--arch sm_90 --shape batch=4..1", 2, "greater than its last"),
        ("--arch sm_90 --shape batch=1x4", 2, "not a non-negative integer"),
        ("--shape batch=1", 2, "--arch"),
    ],
)
def test_bad_arguments_leave_the_package_as_it_was(build, run, arguments, status, message):
    model = build(LAYER)
    done = run("build", model.folder, *arguments.split())
    assert done.returncode == status and re.search(message, " ".join(done.stderr.replace("│", " ").split()))
    assert not (model.folder / "machine_code").exists()


def test_ranges_that_the_model_never_takes(build):
    model = build(parse("(float[n] x) => (y) { y = Reshape(x, shape) }", shape=[-1, 7]))
    with pytest.raises(onnx2triton.CompileError, match=r"takes none of the sizes.*Reshape"):
        onnx2triton.build(model.folder, "sm_90", {"n": range(1, 7)})


def test_a_folder_that_is_no_package(tmp_path):
    with pytest.raises(onnx2triton.CompileError, match="is not a generated package"):
        onnx2triton.build(tmp_path, "sm_90")


def test_an_inputs_value_may_decide_what_is_built(build, run):
    model = build("""(float[16] x, int64 rate) => (y) <int64 usual = {16000}> {
        is_usual = Equal(rate, usual)
        y = If(is_usual) <then_branch = a() => (p) { p = Softmax(x) }, else_branch = b() => (q) { q = Neg(x) }>
    }""")
    assert run("build", model.folder, "--arch", "sm_90", "--value", "rate=16000").returncode == 0
    assert all(keys_of_call(model.package, H100, normal(16), rate) <= stored(model) for rate in (8000, 16000))


@pytest.mark.parametrize("kind", ["growing", "grouped"])
def test_a_decoder_is_built_for_its_state_too(build, kind):
    def inputs(past):
        cache = np.zeros((1, KV_HEADS, past, DEPTH), np.float32)
        return step_inputs(kind, np.ones((1, 1), int), past) | {"past_key": cache, "past_value": cache}

    def decode(loaded):
        step = loaded.stateful(capacity=4096)
        for past in range(4):
            step(**step_inputs(kind, np.ones((1, 1), int), past))

    model = build(DECODERS[kind]())
    onnx2triton.build(model.folder, "sm_90", {"past": range(4)}, inputs=inputs)
    assert keys_of(model.package, H100, decode) <= stored(model)


def test_a_build_stores_bytecode_even_where_python_caches_none(build, spawn, monkeypatch):
    model = build(TWO_KERNELS)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    assert spawn("build", model.folder, "--arch=sm_90").returncode == 0
    for source in model.folder.rglob("*.py"):
        assert Path(cache_from_source(source)).read_bytes()[8:16] == source_hash(source.read_bytes())
