import gc
import importlib
import random
from itertools import pairwise

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from onnx2triton.kernels.core.launch import Target
from onnx2triton.runtime.execution.arena import place
from onnx2triton.runtime.execution.recorder import Buffer, Recording
from onnx2triton.runtime.io.destinations import span_of
from support import RunsOn, normal, parse
from support.devices import H100
from support.models import import_package

LAYERS = parse(
    "(float[n,16] x, int64[m] i) => (y) { a = MatMul(x, w)  b = Softmax(a)  c = MatMul(b, w)  y = Gather(c, i) }",
    w=normal(16, 16),
)


def test_buffers_that_live_together_never_overlap():
    rng = random.Random(0)
    buffers = [Buffer(rng.randrange(5000), torch.float16, first=at, last=at + rng.randrange(6)) for at in range(200)]
    needed = place(buffers)
    for one in buffers:
        assert one.offset % 16 == 0 and one.offset + one.nbytes <= needed
        for other in buffers[one.first + 1 : one.last + 1]:
            assert one.offset + one.nbytes <= other.offset or other.offset + other.nbytes <= one.offset
    assert needed < sum(buffer.nbytes for buffer in buffers) / 10


def test_a_workspace_shares_memory_only_with_later_buffers():
    """A kernel writes it while those before are still running."""
    recording = Recording(Target(**H100), fault=None, counters=None, tuned={})
    earlier, later = (recording.scratch(4096, torch.uint8) for _ in range(2))
    recording.launch(None, 1, earlier)
    recording.launch(None, 3, workspace=128)
    recording.launch(None, 2, workspace=128)
    recording.launch(None, 1, later)
    needed = place(recording.buffers)
    launches = recording.bound(torch.empty(needed, dtype=torch.uint8), torch.empty(0))
    first, second = (launch.workspace.memory for launch in launches[1:3])
    assert (first.nbytes, second.nbytes) == (3 * 128, 2 * 128)
    spans = sorted(map(span_of, (earlier.memory, first, second)))
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    assert needed < 2 * 4096


def test_one_recording_serves_a_bucket_of_sizes(build, monkeypatch):
    model = build(LAYERS)
    generated, recorded = importlib.import_module(f"{model.package.__name__}.model"), []
    forward = generated.forward
    monkeypatch.setattr(generated, "forward", lambda *args: recorded.append(forward(*args)))
    for rows in (17, 32, 20, 25, 200, 129):
        model.check(normal(rows, 16), torch.tensor([rows - 1, 0]).numpy())
    assert len(recorded) == 1 + 2  # The first only finds which dims it reads.


def test_an_outgrown_arena_is_freed_without_the_garbage_collector(build):
    model, index = build(LAYERS), torch.tensor([0]).numpy()
    device = RunsOn.device_of(model.model)
    device.execute = lambda executable, tensors: None
    gc.disable()
    try:
        model(normal(4, 16), index)
        arena = StorageWeakRef(device._arena.untyped_storage())
        model(normal(400, 16), index)
        assert arena.expired()
    finally:
        gc.enable()


def test_64_bit_indices_give_the_same_answer(build, monkeypatch):
    model = build(LAYERS)
    monkeypatch.setattr(f"{model.package.__name__}.runtime.execution.recorder.NARROW_LIMIT", 0)
    model.check(normal(70, 16), torch.tensor([69, -3]).numpy())


def test_the_interpreter_stops_a_kernel_that_overruns(build):
    model = build("(float[5] x) => (y) { y = Exp(x) }")
    (model.folder / "fused.py").write_text(model.text("fused.py").replace("index < 5", "index < 6"))
    with pytest.raises(RuntimeError, match="outside its tensors"):
        RunsOn.GPU_TILES.load(import_package(model.folder))(normal(5))


@pytest.mark.parametrize("reduction", ["add", "mul"])
def test_the_interpreter_stops_an_atomic_that_overruns(build, reduction):
    graph = f'(float[5] x, int64[n] i, float[n] u) => (y) {{ y = ScatterElements<reduction="{reduction}">(x, i, u) }}'
    model = build(graph)
    kernel = model.folder / "kernels" / "ops" / "scatter.py"
    kernel.write_text(kernel.read_text().replace("* cols + col", "* cols + col + 1"))
    with pytest.raises(RuntimeError, match="outside its tensors"):
        RunsOn.GPU_TILES.load(import_package(model.folder))(normal(5), torch.tensor([4]).numpy(), normal(1))


def test_no_full_collection_stalls_a_recording_and_the_programs_settings_come_back(build):
    model, before, during = build("(float[n] x) => (y) { y = Neg(x) }"), gc.get_threshold(), []
    device = RunsOn.device_of(model.model)
    with device.watched():
        device._observer.on_launch = lambda launch: during.append(gc.get_threshold()[2])
        model(normal(5))
    assert during == [2**31 - 1] and gc.get_threshold() == before
