"""The commands on a model whose layers are one function and a loop."""

import re

import pytest
import safetensors
import safetensors.numpy

from onnx2triton.cli.commands.folder import Folder
from onnx2triton.cli.views.folding import numbered
from support.commands import LAYERS, decoder

SHAPE = "--shape", "n=3", "--shape", "past=2"


@pytest.fixture(params=["MatMul", "Mul"], ids=["whole layers", "a short last layer"])
def pair(package, request):
    pair = package(decoder(request.param))
    assert f"for layer in range({LAYERS}):" in (pair.folder / "model.py").read_text()
    layers = [each["layer"] for each in Folder(pair.folder).report["launches"]]
    assert (layers.count(layers[-2]) < layers.count(layers[1])) == (request.param == "Mul")
    return pair


def blamed(run, pair):
    found = run("verify", *pair, *SHAPE, "--json").json["culprit"]
    assert found["unchecked"] == []
    return found["node"]["name"], found["made_by"]["layer"]["index"]


def stick_at_cache(pair, last):
    (caches,) = re.findall(r"(past\w*)\[layer\]", (pair.folder / "model.py").read_text())
    pair.edit("model.py", f"{caches}[layer]", f"{caches}[min(layer, {last})]")


def test_a_fault_in_a_kernel_is_traced_to_the_first_layer(pair, run):
    pair.edit("fused.py", " sigmoid(", " 1.01 * sigmoid(")
    assert blamed(run, pair) == ("/layers.0/act", 0)


@pytest.mark.parametrize("layer", [1, LAYERS - 1])
def test_a_fault_in_the_function_that_strikes_one_layer_is_traced_to_that(pair, run, layer):
    pair.edit("model.py", "for layer in", "global layer\n    for layer in")
    pair.edit("model.py", 'weights["down"]', f'weights["up" if layer == {layer} else "down"]')
    assert blamed(run, pair) == (f"/layers.{layer}/down", layer)


def test_a_fault_in_one_layers_weight_is_traced_to_it(pair, run):
    path = pair.folder / "weights.safetensors"
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    weights = safetensors.numpy.load_file(path)
    weights["layers.2.up"] *= 1.5
    safetensors.numpy.save_file(weights, path, metadata)
    done = run("verify", *pair, *SHAPE)
    assert "Node /layers.2/act (Sigmoid) is the first to go wrong" in done.stdout and "with layer = 2" in done.stdout


def test_a_wrong_cache_is_traced_to_the_layer_that_is_given_it(pair, run):
    stick_at_cache(pair, 2)
    assert blamed(run, pair) == ("/layers.3/append", 3)


def test_so_is_a_read_of_what_a_later_layer_writes(pair, run):
    pair.edit("model.py", "fused.load_b, present,", "fused.load_b, later[layer if layer != 2 else 3],")
    pair.edit("model.py", "for layer in", "global later, layer\n    later = present\n    for layer in")
    assert blamed(run, pair) == ("/layers.2/mix", 2)


def test_verify_gives_the_caches_one_row_until_one_is_wrong(pair, run):
    def rows():
        return [line.split()[0] for line in run("verify", *pair, *SHAPE).stdout.splitlines() if "  present." in line]

    assert rows() == ["present.{0..4}"]
    stick_at_cache(pair, 3)
    assert rows()[:2] == ["present.{0..3}", "present.4"]


def test_bench_times_each_layer_and_inspect_shows_one(pair, run, run_timed):
    timed = run_timed("bench", pair.folder, *SHAPE, "--json").json["launches"]
    assert [each["launch"] for each in timed] == [*range(len(Folder(pair.folder).report["launches"]))]
    acts = [each for each in timed if each["node"].endswith("/act")]
    assert [each["node"] for each in acts] == [f"/layers.{layer}/act" for layer in range(LAYERS)]
    shown = run("inspect", pair.folder).stdout
    assert f"{sum(each['microseconds'] for each in acts):.1f} us in all layers" in shown
    assert "/layers.0/{up, act}" in shown and "/layers.1/" not in shown and "past.{0..4}" in shown


def test_each_layers_launches_have_their_lines_even_if_no_call_reaches_them(pair, run):
    reached = [each["line"] for each in run("inspect", pair.folder, "--json").json["launches"]]
    pair.edit("model.py", "    dims = Dims(", "    raise ValueError; dims = Dims(")
    found = run("inspect", pair.folder, "--json").json
    assert found["arena"] is None and [each["line"] for each in found["launches"]] == reached and all(reached)


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("k.0 v.0 k.1 v.1 k.2 v.2", "k.{0..2} v.{0..2}"),
        ("fc1.10 fc1.8 fc1.9 x", "fc1.{8..10} x"),
        ("a0 a1", "a0 a1"),
        ("a0 a1 a3", "a0 a1 a3"),
        ("a01 a02 a03", "a0{1..3}"),
        ("a0.0 a1.1 a2.2", "a0.0 a1.1 a2.2"),
    ],
)
def test_names_fold_only_where_the_pattern_gives_them_back(names, rows):
    assert [name for name, _ in numbered(names.split(), str, bool)] == rows.split()
