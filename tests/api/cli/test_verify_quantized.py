"""`verify` on models that round their activations, where it judges each launch on its own."""

import numpy as np
import onnx
import pytest

from support import normal, onnxruntime_run, parse
from support.models import import_package
from support.nodes import integers

ACTIVATIONS = ("Sigmoid", "Erf", "Sin")


def layers(dtype, *, dynamic=False):
    """Three quantized layers, each with an activation of its own. The last gives `x3`."""
    nodes = []
    for n, activation in enumerate(ACTIVATIONS):
        scale, zero = (f"step{n}", f"zero{n}") if dynamic else ("step", "zero")
        quantize = f"DynamicQuantizeLinear(x{n})" if dynamic else f"QuantizeLinear(x{n}, step, zero)"
        nodes += [
            f'["round{n}"] q{n}{f", {scale}, {zero}" * dynamic} = {quantize}',
            f"a{n} = DequantizeLinear(q{n}, {scale}, {zero})  b{n} = DequantizeLinear(w{n}, small)",
            f'["product{n}"] p{n} = MatMul(a{n}, b{n})  ["{activation}"] x{n + 1} = {activation}(p{n})',
        ]
    weights = {f"w{n}": integers("int8", 64, 64, seed=n) for n in range(len(ACTIVATIONS))}
    weights |= {"step": np.float32(0.02), "zero": np.array(100 if dtype == "uint8" else -3, dtype)}
    return parse(f"(float[n,64] x0) => (x3) {{ {'  '.join(nodes)} }}", small=np.float32(0.004), **weights)


KINDS = {"int8": layers("int8"), "uint8": layers("uint8"), "dynamic": layers("uint8", dynamic=True)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_is_traced_to_its_launch(package, run, kind):
    pair = package(KINDS[kind])
    pair.edit("fused.py", "tl.erf(", "1.02 * tl.erf(")
    found = run("verify", *pair, "--shape", "n=40", "--json").json
    assert (found["matches"], found["stepwise"], found["culprit"]["unchecked"]) == (False, True, [])
    assert "Erf" in [node["name"] for node in found["culprit"]["made_by"]["nodes"]]
    assert [output["matches"] for output in found["cases"][0]["outputs"]] == [False, True]


@pytest.mark.parametrize("kind", KINDS)
def test_a_close_rounding_may_go_the_other_way(package, run, tmp_path, kind):
    pair, x = package(KINDS[kind]), normal(400, 64)
    pair.edit("fused.py", "sigmoid(", "1.000005 * sigmoid(")
    ours, (theirs,) = import_package(pair.folder).load("cpu")(x), onnxruntime_run(pair.source, {"x0": x})
    assert np.abs(ours - theirs).max() > 1e-3
    np.savez(tmp_path / "x.npz", x0=x)
    done = run("verify", *pair, "--inputs", tmp_path / "x.npz")
    assert done.returncode == 0 and "each launch was judged" in done.stdout


def test_rounding_down_is_a_fault_though_it_is_off_by_one(package, run):
    pair = package(KINDS["int8"])
    pair.edit("kernels/core/quantizers.py", "scale) + _WHOLE", "scale) - 0.5 + _WHOLE")
    assert run("verify", *pair, "--shape", "n=40", "--json").json["culprit"]["node"]["name"] == "round0"


def test_a_fault_in_the_last_launch_is_the_outputs_own(package, run):
    pair = package(KINDS["uint8"])
    onnx.save(onnx.parser.parse_model(onnx.printer.to_text(KINDS["uint8"]).replace("= Sin ", "= Cos ")), pair.source)
    found = run("verify", *pair, "--shape", "n=5", "--json").json
    assert [(output["name"], output["matches"]) for output in found["cases"][0]["outputs"]] == [("x3", False)]
    assert found["culprit"]["node"]["name"] == "Sin"


def test_a_call_that_fails_is_reported(package, run):
    pair = package(KINDS["int8"])
    pair.edit("fused.py", "tl.erf(", "tl.erq(")
    done = run("verify", *pair, "--shape", "n=5", "--device", "cpu")
    assert done.returncode == 1 and "the call failed" in done.stdout and "erq" in done.stdout


def test_values_that_onnxruntime_cannot_go_on_from_are_judged_from_the_inputs(package, run):
    graph = """(float[n,8] x) => (place, y) {
        q = QuantizeLinear(x, step)  real = DequantizeLinear(q, step)
        ["best"] place = ArgMax<axis=1, keepdims=0>(real)  row = Gather(table, place)  y = MatMul(row, table)
    }"""
    pair = package(parse(graph, step=np.float32(0.02), table=normal(8, 8)))
    pair.edit("fused.py", "tl.min(", "100 + tl.min(")
    found = run("verify", *pair, "--shape", "n=5", "--json").json
    assert (found["matches"], found["stepwise"], found["culprit"]["node"]["name"]) == (False, False, "best")


def test_a_launch_that_only_rounds_lists_no_product(package, run):
    launches = run("inspect", package(KINDS["uint8"]).folder, "--json").json["launches"]
    assert [node["name"] for node in launches[0]["nodes"]] == ["round0"]


@pytest.mark.parametrize(
    "product",
    [
        "y = MatMulInteger(q, w, zero, w_zero)",
        "y = QLinearMatMul(q, scale, zero, w, one, w_zero, large, zero)",
        "y = com.microsoft.QGemm(q, scale, zero, w, one, w_zero)",
        "y = com.microsoft.MatMulIntegerToFloat(q, w, scale, one, zero, w_zero)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, one, w_zero)",
        "a = DequantizeLinear(q, scale, zero)  b = DequantizeLinear(w, one, w_zero)  y = MatMul(a, b)",
    ],
)
def test_sums_that_would_saturate_in_onnxruntime_are_exact(package, run, product):
    graph = f"(float[n,64] x) => (y) {{ q, scale, zero = DynamicQuantizeLinear(x)  {product} }}"
    scalars = {"w_zero": np.int8(0), "one": np.float32(1), "large": np.float32(20)}
    pair = package(parse(graph, w=np.where(normal(64, 16) > 0, 127, -128).astype(np.int8), **scalars))
    (output,) = run("verify", *pair, "--shape", "n=9", "--json").json["cases"][0]["outputs"]
    assert output["error"] < 1e-6 and output["limit"] < 0.1
