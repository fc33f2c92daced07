"""What only a GPU can show: replay, streams, and what really runs."""

import re

import pytest
import torch

from support import normal, onnxruntime_run, parse
from support.transformer import encoder_inputs, encoder_layer

pytestmark = pytest.mark.gpu


def on_gpu(arrays):
    return [torch.from_numpy(array).cuda() for array in arrays]


def test_one_graph_replays_many_shapes(build):
    model = build(encoder_layer())
    for shape in [(3, 40), (4, 33), (3, 41), (4, 32), (3, 43), (1, 1), (30, 200), (3, 42), (3, 40), (3, 43)]:
        model.check(*encoder_inputs(*shape), tolerance=1e-4)


def test_replays_give_the_same_bits(build):
    model, inputs = build(encoder_layer(), precision="fp16"), on_gpu(encoder_inputs(16, 100))
    first = model(*inputs)
    for _ in range(1000):
        assert all(map(torch.equal, model(*inputs), first))


def test_a_call_runs_only_our_kernels_and_copies(build):
    model, inputs = build(encoder_layer(), precision="fp16"), encoder_inputs(2, 50)
    ours = re.findall(r"^def (\w+)", "".join(path.read_text() for path in model.folder.rglob("*.py")), re.MULTILINE)
    for _ in ("launched from Python", "replayed"):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            model(*inputs)
        ran = {event.name for event in profile.events() if event.device_type.name == "CUDA"}
        assert {"attention_kernel", "gather_kernel"} <= ran
        assert {name for name in ran if not name.startswith("Memcpy")} <= set(ours)
        model(*inputs)  # As it starts a capture, torch resets its random generator with a kernel of its own.


def test_calls_on_different_streams_keep_their_order(build):
    source = parse("(float[n,256] x) => (y) { a = MatMul(x, w)  b = Softmax(a)  y = MatMul(b, w) }", w=normal(256, 256))
    model, arrays = build(source), [normal(4000, 256, seed=seed) for seed in range(6)]
    streams, outputs = [torch.cuda.Stream() for _ in range(2)], []
    for number, array in enumerate(arrays):
        with torch.cuda.stream(streams[number % 2]):
            outputs.append(model(*on_gpu([array])))
    torch.cuda.synchronize()
    for output, array in zip(outputs, arrays, strict=True):
        torch.testing.assert_close(output.cpu().numpy(), onnxruntime_run(source, {"x": array})[0], rtol=0, atol=2e-4)
