"""`InferenceSession` answers as onnxruntime's does."""

import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from onnx2triton import CompileError, InferenceSession
from support import assert_close, normal, onnxruntime_run, parse

pytestmark = [pytest.mark.usefixtures("cache"), pytest.mark.filterwarnings("ignore:there is no GPU")]

SCALE = parse(
    "(float[n,?,3] x, float[3] gain) => (float[n,?,3] y, int64[3] shape) { y = Mul(x, gain)  shape = Shape(x) }",
    gain=normal(3),
).SerializeToString()
SUM = "(float[a,b,c] x, int64[1] axes) => (float[p,q] y) { y = ReduceSum<keepdims=0>(x, axes) }"
CUDA = "CUDAExecutionProvider"


def check(session, source, feed):
    assert_close(session.run(None, feed), onnxruntime_run(source, feed))


def ports(session):
    lists = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
    return [[(each.name, each.type, each.shape) for each in listed] for listed in lists]


def test_importing_the_compiler_does_not_import_torch():
    code = "import sys, onnx2triton; assert not {'torch', 'triton'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_it_takes_onnxruntimes_arguments(tmp_path):
    for method in ("__init__", "run"):
        ours, theirs = (
            [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
            for kind in (InferenceSession, onnxruntime.InferenceSession)
            for parameters in [inspect.signature(getattr(kind, method)).parameters]
        )
        assert ours == theirs
    (tmp_path / "scale.onnx").write_bytes(SCALE)
    for source in (SCALE, tmp_path / "scale.onnx", str(tmp_path / "scale.onnx")):
        session = InferenceSession(
            source, onnxruntime.SessionOptions(), [CUDA], [{}], disabled_optimizers=["NhwcTransformer"]
        )
        check(session, SCALE, {"x": normal(2, 5, 3)})


def test_run_picks_outputs_and_overrides_initializers():
    session, feed = InferenceSession(SCALE), {"x": normal(2, 5, 3), "gain": normal(3, seed=1)}
    y, shape = onnxruntime_run(SCALE, feed)
    assert_close(session.run(["shape", "y"], feed, onnxruntime.RunOptions()), [shape, y])
    (tensor,) = session.run(["y"], feed | {"x": torch.from_numpy(feed["x"])})
    assert tensor.device == session.device
    assert_close(tensor.cpu().numpy(), y)


@pytest.mark.parametrize(
    "source",
    [SCALE, parse(SUM).SerializeToString(), parse(SUM, axes=[1]).SerializeToString()],
    ids=["plain", "bound input", "bound initializer"],
)
def test_it_describes_its_inputs_and_outputs(source):
    assert ports(InferenceSession(source)) == ports(onnxruntime.InferenceSession(source))


def test_a_package_describes_them_too(build):
    assert ports(build(SCALE).model) == ports(onnxruntime.InferenceSession(SCALE))


@pytest.mark.parametrize("is_stated", [True, False])
def test_it_has_the_models_metadata(is_stated):
    model = parse(SUM)
    if is_stated:
        model.MergeFrom(onnx.ModelProto(producer_name="mill", domain="com.acme", doc_string="sums", model_version=0))
        model.graph.doc_string = "one node"
        onnx.helper.set_model_props(model, {"alphabet": "a\nb"})
    ours, theirs = (kind(model.SerializeToString()) for kind in (InferenceSession, onnxruntime.InferenceSession))
    ours.get_modelmeta().custom_metadata_map.clear()
    expected = theirs.get_modelmeta()
    assert vars(ours.get_modelmeta()) == {name: getattr(expected, name) for name in dir(expected) if name[0] != "_"}


def test_device_overrides_the_providers():
    session = InferenceSession(SCALE, providers=[(CUDA, {"device_id": 99})], device="cpu")
    assert (
        session.get_providers() == onnxruntime.InferenceSession(SCALE, None, ["CPUExecutionProvider"]).get_providers()
    )
    check(session, SCALE, {"x": normal(2, 5, 3)})


def test_with_no_gpu_it_warns_the_caller_and_interprets(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no GPU") as caught:
        session = InferenceSession(SCALE, providers=[(CUDA, {"device_id": 0})])
    assert (session.device.type, [each.filename for each in caught]) == ("cpu", [__file__])


@pytest.mark.gpu
def test_the_gpu_is_used_whichever_providers_are_listed():
    for providers in (None, ["CPUExecutionProvider"], [(CUDA, {"device_id": "0"})]):
        session = InferenceSession(SCALE, providers=providers)
        assert (str(session.device), session.get_providers()) == ("cuda:0", [CUDA, "CPUExecutionProvider"])
    with pytest.raises(ValueError, match="no device 'cuda:99'"):
        InferenceSession(SCALE, providers=[(CUDA, {"device_id": 99})])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"providers": [CUDA], "provider_options": [{"device_id": "99"}], "device": "cuda"}, ValueError, "'cuda:99'"),
        ({"providers": [(CUDA, {"device_id": -1})]}, ValueError, "device_id must be a non-negative integer"),
        ({"providers": [CUDA], "provider_options": []}, ValueError, "1 providers, but 0"),
        ({"providers": [3]}, ValueError, "a provider must be a name"),
        ({"device": "tpu"}, ValueError, "not 'tpu'"),
        ({"precision": "fp8"}, CompileError, "not 'fp8'"),
        ({"precison": "fp16"}, TypeError, "'precison'"),
        ({"path_or_bytes": "absent.onnx"}, CompileError, "cannot read absent.onnx"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        InferenceSession(**{"path_or_bytes": SCALE} | arguments)


def test_an_axis_input_is_compiled_once_for_each_value(tmp_path, compiled):
    model = parse(SUM)
    onnx.save(model, tmp_path / "sum.onnx")
    session = InferenceSession(tmp_path / "sum.onnx")
    (tmp_path / "sum.onnx").unlink()
    feeds = [{"x": normal(2, 3, n), "axes": np.array([n % 2])} for n in range(1, 9)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda feed: check(session, model, feed), feeds))
    expected = onnxruntime_run(model, feeds[0])
    for axes in ([1], torch.tensor([1], device=session.device)):
        assert_close(session.run(None, feeds[0] | {"axes": axes}), expected)
    assert len(compiled) == 2


def test_a_value_that_was_unloaded_comes_back_from_the_cache(compiled, monkeypatch):
    monkeypatch.setattr("onnx2triton.variants.MAX_VARIANTS", 1)
    model = parse(SUM)
    session = InferenceSession(model.SerializeToString())
    for axis in (0, 1, 0):
        check(session, model, {"x": normal(2, 3, 4), "axes": np.array([axis])})
    assert (len(session._variants._loaded), len(compiled)) == (1, 2)


def test_inputs_are_bound_as_they_turn_out_to_be_needed():
    model = parse("(float[a,b] x, int64[1] i, int64[1] j) => (z) { y = Unsqueeze(x, i)  z = ReduceMax(y, j) }")
    session = InferenceSession(model.SerializeToString())
    for i, j in ((0, 1), (0, 2)):
        check(session, model, {"x": normal(2, 3), "i": np.array([i]), "j": np.array([j])})


def test_an_initializer_that_is_an_axis_can_be_overridden():
    model = parse(SUM, axes=[1])
    session = InferenceSession(model.SerializeToString())
    for axes in ({}, {"axes": np.array([2])}, {}):
        check(session, model, {"x": normal(2, 3, 4)} | axes)


@pytest.mark.parametrize(
    ("feed", "error", "message"),
    [
        ({}, ValueError, "missing input 'axes'"),
        ({"axis": [1]}, ValueError, "no input 'axis'; it has 'x', 'axes'"),
        ({"axes": np.array([1.0])}, TypeError, "'axes' must be int64"),
        ({"axes": [0, 1]}, ValueError, r"'axes' must have shape \[1\]"),
        ({"axes": [7]}, CompileError, "axis 7 is out of range"),
    ],
)
def test_a_bad_bound_input_is_named(feed, error, message):
    with pytest.raises(error, match=message):
        InferenceSession(parse(SUM).SerializeToString()).run(None, {"x": normal(2, 3, 4)} | feed)
