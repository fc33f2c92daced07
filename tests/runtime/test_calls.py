from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from support import assert_close, normal, parse

GRAPH = (
    "(float[n,3] x, int64[n,1] k) => (float[n,3] y, float[n,3] z) { r = Cast<to=1>(k)  y = Mul(x, r)  z = Identity(x) }"
)
X, K = normal(4, 3), np.arange(4).reshape(4, 1)
Y = (X * K).astype(np.float32)


def test_by_position_by_name_and_as_onnxruntime(build):
    model = build(GRAPH).model
    for y, z in (model(X, K), model(X, k=K), model.run(None, {"k": K, "x": X})):
        assert_close(y, Y)
        assert_close(z, X)
    assert_close(model.run(["z"], {"k": K, "x": X})[0], X)
    with pytest.raises(TypeError, match=r"such as \['z'\]"):
        model.run("z", {"k": K, "x": X})


def test_a_parameter_is_taken_with_or_without_a_last_underscore(build):
    model = build("(float[n,3] Stage, float[n,3] Weights) => (y) { y = Sub(Stage, Weights) }")
    assert_close(model(stage=X, weights=Y), X - Y)
    assert_close(model(stage_=X, weights_=Y), X - Y)


def test_an_inputs_own_name_comes_before_another_inputs_parameter(build):
    model = build("(float[n,3] x, float[n,3] x_) => (y) { y = Sub(x, x_) }")
    assert_close(model(x=X, x_=Y), X - Y)


def test_tensors_in_give_tensors_out_on_the_models_device(build):
    model = build(GRAPH).model
    y, _ = model(torch.tensor(X, requires_grad=True), torch.tensor(K))
    assert (y.device, y.requires_grad) == (model.device, False)
    assert_close(y.cpu().numpy(), Y)


def test_outputs_belong_to_the_caller(build):
    model, x = build(GRAPH), X.copy()
    results = [model(x * step, K) for step in range(4)]
    model(x, K)[1][:] = 0
    assert_close(x, X, tolerance=0)
    for step, (_, z) in enumerate(results):
        assert_close(z, X * step, tolerance=0)


def test_awkward_arrays_give_the_same_answer(build):
    model = build(GRAPH)
    unaligned = torch.cat([torch.zeros(1), torch.tensor(X).ravel()]).to(model.model.device)[1:].view(4, 3)
    read_only = np.frombuffer(X.tobytes(), np.float32).reshape(4, 3)
    for x in (np.asfortranarray(X), X[::-1].copy()[::-1], X.astype(">f4"), read_only, X.tolist(), unaligned):
        assert_close(torch.as_tensor(model(x, K.tolist())[0]).cpu().numpy(), Y)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((X,), {}, ValueError, "missing input 'k'"),
        (({"x": X, "k": K},), {}, TypeError, r"model\(\*\*inputs\)"),
        ((X, K, K), {}, TypeError, "3 inputs were given"),
        ((X,), {"kay": K}, ValueError, "no input 'kay'; it takes 'x', 'k'"),
        ((X, K), {"x": X}, TypeError, "'x' was given twice"),
        ((X.astype(np.float64), K), {}, TypeError, "'x' must be float32, not float64"),
        ((X, torch.tensor(K).int()), {}, TypeError, "'k' must be int64, not int32"),
        ((X, [[0.5]] * 4), {}, TypeError, "'k' holds a value that is not int64"),
        ((X, None), {}, TypeError, "'k' must be an array"),
        ((X[:, :2], K), {}, ValueError, r"'x' must have shape \[n, 3\], not \[4, 2\]"),
        ((X[0], K), {}, ValueError, r"'x' must have shape \[n, 3\], not \[3\]"),
        ((X, K[:2]), {}, ValueError, r"x.shape\[0\] is 4"),
    ],
)
def test_a_bad_input_is_named(build, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        build(GRAPH)(*args, **kwargs)


def test_a_good_call_lets_no_bad_tensor_through_after_it(build):
    model = build(GRAPH).model
    x, k = (torch.tensor(array, device=model.device) for array in (X, K))
    unaligned, turned = torch.cat([x[0, :1], x.ravel()])[1:].view(4, 3), x.T.contiguous().T
    for awkward in (x, unaligned, x, turned, x, (-x)._neg_view(), x, x.cpu(), x):
        assert_close(model(awkward, k)[0].cpu().numpy(), Y)
    for bad in (x.double(), x[0], x[:, :2].contiguous(), x.to("meta"), None):
        with pytest.raises((TypeError, ValueError), match="'x' must"):
            model(bad, k)


def test_it_describes_itself_as_onnxruntime_does(build):
    source = parse(GRAPH)
    onnx.helper.set_model_props(source, {"alphabet": "a\nb"})
    ours, theirs = build(source).model, onnxruntime.InferenceSession(source.SerializeToString())
    for listing in ("get_inputs", "get_outputs"):
        described = [[(arg.name, arg.type, arg.shape) for arg in getattr(each, listing)()] for each in (ours, theirs)]
        assert described[0] == described[1]
    assert ours.get_modelmeta().custom_metadata_map == {"alphabet": "a\nb"}


def test_choosing_a_device(build, monkeypatch):
    package = build(GRAPH).package
    assert_close(package.load("cpu")(X, K)[0], Y)
    for absent in ("cuda:99", "tpu"):
        with pytest.raises(ValueError, match=absent):
            package.load(absent)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="interpreter") as caught:
        assert_close(package.load()(X, K)[0], Y)
    assert len(caught) == 1


def test_threads_get_their_own_answers(build):
    models = [build(GRAPH), build(GRAPH)]

    def call(rows):
        return models[rows % 2](normal(rows, 3), np.full((rows, 1), rows))[0]

    with ThreadPoolExecutor(4) as pool:
        for rows, y in enumerate(pool.map(call, range(24))):
            assert_close(y, normal(rows, 3) * rows)


def test_calls_inside_and_outside_inference_mode(build):
    model = build(parse("(float[n,3] x) => (y) { p = MatMul(x, w)  y = Softmax(p) }", w=normal(3, 3)))
    with torch.inference_mode():
        model.check(normal(9, 3))
    for rows in (9, 2):
        model.check(normal(rows, 3))
    with torch.inference_mode():
        loaded = build("(float[3] x) => (y) { y = Neg(x) }")
    loaded.check(normal(3))


def test_run_takes_its_inputs_by_name(build):
    with pytest.raises(TypeError, match="a dictionary by name, not a list"):
        build("(float[n] x) => (y) { y = Neg(x) }").model.run(None, [normal(3)])
