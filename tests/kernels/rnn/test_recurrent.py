import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnx2triton import CompileError
from support import assert_close, normal, parse
from support.devices import H100, compile_for

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(kind, attributes, hidden=7, *, lengths=True, dtype=np.float32):
    """A layer with every input and output. It takes x, perhaps lengths, and the state that it starts from."""
    ways, units, is_lstm = 1 + ("bidirectional" in attributes), GATES[kind] * hidden, kind == "LSTM"
    shapes = {"w": (units, 5), "r": (units, hidden), "bias": (2 * units,)} | ({"p": (3 * hidden,)} if is_lstm else {})
    weights = {name: normal(ways, *shape, dtype=dtype) / shape[-1] ** 0.5 for name, shape in shapes.items()}
    real = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    x, start = ("b,s,5", f"b,{ways},{hidden}") if "layout" in attributes else ("s,b,5", f"{ways},b,{hidden}")
    outputs = "y, h" + ", c" * is_lstm
    graph = f"""({real}[{x}] x, {"int32[b] lengths," * lengths} {real}[{start}] start) => ({outputs}) {{
        {outputs} = {kind}<hidden_size={hidden}, {attributes}>(
            x, w, r, bias, {"lengths" * lengths}, start {", start, p" * is_lstm})
    }}"""
    return parse(graph, **weights)


def inputs(steps, batch, ways, hidden=7):
    return normal(steps, batch, 5), steps - np.arange(batch, dtype=np.int32) % steps, normal(ways, batch, hidden)


def reference(model, feed):
    return ReferenceEvaluator(model).run(None, feed)


@pytest.mark.parametrize(
    ("kind", "option"), [("RNN", ""), ("GRU", ""), ("GRU", ", linear_before_reset=1"), ("LSTM", "")]
)
def test_both_directions_with_lengths_past_one_tile(build_tiled, kind, option):
    model = build_tiled(layer(kind, f'direction="bidirectional"{option}', hidden=130))
    model.check(*inputs(2, 17 if kind == "RNN" else 2, 2, hidden=130), tolerance=2e-5)
    assert model.launchers[:2] == ["matmul", "recurrent"]


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", 'direction="reverse", clip=0.4'),
        ("LSTM", "input_forget=1"),
        (
            "LSTM",
            """direction="bidirectional", activation_alpha=[0.3, 0.1, 0.9, 0.7], activation_beta=[0.4, 1.2],
            activations=["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh", "Elu"]""",
        ),
        ("GRU", 'clip=0.7, activations=["Sigmoid", "Softplus"]'),
        ("GRU", 'activations=["Affine", "ThresholdedRelu"], activation_alpha=[0.1, 0.2], activation_beta=[0.5]'),
        ("RNN", 'direction="reverse", activations=["Relu"]'),
    ],
    ids=["clip", "coupled", "six activations", "softplus", "affine", "relu"],
)
def test_attributes(build, kind, attributes):
    model = build(layer(kind, attributes))
    for steps, batch in ((6, 3), (1, 1)):
        model.check(*inputs(steps, batch, 1 + ("bidirectional" in attributes)), tolerance=2e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 5e-3)])
def test_batch_first_in_other_types(build, dtype, tolerance):
    model = build(layer("LSTM", "layout=1", lengths=False, dtype=dtype))
    model.check(normal(3, 4, 5, dtype=dtype), normal(3, 1, 7, dtype=dtype), tolerance=tolerance, oracle=reference)


def test_outputs_are_zero_past_each_length_and_the_state_stops_there(build):
    model, (x, _, start) = build(layer("LSTM", 'direction="forward"')), inputs(3, 2, 1)
    y, h, _ = model.check(x, np.int32([2, 1]), start)
    assert not y[2:, 0, 0].any()
    assert not y[1:, 0, 1].any()
    assert_close(h[0], y[[1, 0], 0, [0, 1]], tolerance=0)
    assert_close(model(x[:0], np.int32([0, 0]), start)[1], start, tolerance=0)
    for bad in (4, -1):
        with pytest.raises(IndexError, match="LSTM"):
            model(x, np.int32([2, bad]), start)


def test_an_unknown_activation_is_refused(build):
    with pytest.raises(CompileError, match="Swish"):
        build(layer("RNN", 'activations=["Swish"]'))


def test_the_state_stays_float32_when_a_narrow_product_reads_it(build):
    graph = "(float[s,1,5] x) => (y) { states = GRU<hidden_size=7>(x, w, r)  y = MatMul(states, head) }"
    model = build(parse(graph, w=normal(1, 21, 5), r=normal(1, 21, 7), head=normal(7, 3)), precision="fp16")
    model.check(normal(9, 1, 5), tolerance=1e-2)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3)])
def test_a_layer_too_large_for_registers_still_spreads_over_the_gpu(build_for_gpu, precision, tolerance):
    graph = "(float[s,b,8] x) => (y) { y = LSTM<hidden_size=600>(x, w, r) }"
    model = build_for_gpu(parse(graph, w=normal(1, 2400, 8) / 3, r=normal(1, 2400, 600) / 50), precision=precision)
    model.check(x := normal(3, 16, 8), tolerance=tolerance)
    assert "persistent_rnn_kernel" in [each.name for each in compile_for(H100, model.package, x)]
