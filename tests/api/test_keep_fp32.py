import json

import numpy as np
import pytest

import onnx2triton
from support import assert_close, normal, onnxruntime_run, parse

CHAIN = parse(
    """(float[n,128] x) => (y) {
        ["/in/MatMul"] a = MatMul(x, u)  ["/mid/Gemm"] b = Gemm(a, v)  c = MatMul(b, w)  y = MatMul(c, u)
    }""",
    u=normal(128, 128),
    v=1e3 * normal(128, 128, seed=1),
    w=1e-4 * normal(128, 128, seed=2),
)


def dots(model):
    return [launch["dot"] for launch in json.loads(model.text("report.json"))["launches"]]


@pytest.mark.parametrize("pattern", ["/mid/*", "Gemm", ["/mid/Gemm", "*Gemm"]])
def test_a_kept_node_and_the_product_that_reads_it_stay_wide(build, pattern):
    model = build(CHAIN, precision="fp16", keep_fp32=pattern)
    model.check(normal(5, 128), tolerance=3e-3)
    assert dots(model) == ["fp16", "tf32x3", "tf32x3", "fp16"]
    recorded = json.loads(model.text("manifest.json"))["options"]["keep_fp32"]
    assert recorded == sorted([pattern] if isinstance(pattern, str) else pattern)


def test_it_reaches_an_unnamed_node_and_tf32(build):
    assert dots(build(CHAIN, precision="tf32", keep_fp32="MatMul#2")) == ["tf32", "tf32", "tf32x3", "tf32x3"]


@pytest.mark.parametrize(("pattern", "cause"), [("mid", "'mid' matches no node"), (3, "a list of patterns")])
def test_a_pattern_that_names_nothing_is_refused(build, pattern, cause):
    with pytest.raises(onnx2triton.CompileError, match=cause):
        build(CHAIN, precision="fp16", keep_fp32=pattern)


def test_a_session_caches_each_choice_apart(cache, compiled):
    feed = {"x": normal(5, 128)}

    def result(**options):
        return onnx2triton.InferenceSession(CHAIN.SerializeToString(), device="cpu", precision="fp16", **options).run(
            None, feed
        )[0]

    assert not np.isfinite(result()).all()
    for patterns in ("Gemm", ["Gemm"]):
        assert_close(result(keep_fp32=patterns), onnxruntime_run(CHAIN, feed)[0], 3e-3)
    assert len(compiled) == 2
