"""Streams, threads, the caller's own graphs and memory, on a GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton

from support import assert_close, normal, parse
from support.transformer import encoder_inputs, encoder_layer

pytestmark = pytest.mark.gpu

TABLE, W = normal(50, 2048), normal(2048, 24) / 45
LOOKUP = parse("(int64[n] i) => (y) { rows = Gather(table, i)  p = MatMul(rows, w)  y = Softmax(p) }", table=TABLE, w=W)


def indices(count, seed=0):
    return torch.randint(50, (count,), generator=torch.Generator().manual_seed(seed)).cuda()


def check(y, given):
    assert_close(y.cpu().numpy(), torch.tensor(TABLE[given.cpu().numpy()] @ W).softmax(1).numpy())


def test_the_host_runs_far_ahead_of_a_busy_stream(build):
    model, inputs = build(LOOKUP).model, [indices(5 + turn % 3, turn) for turn in range(400)]
    model.warmup(n=range(5, 8))
    [torch.empty(8, 24, device="cuda") for _ in inputs]  # An allocation from the driver would wait.
    torch.cuda._sleep(2 * 10**9)
    outputs = [model.enqueue(each) for each in inputs[:50]]
    assert not torch.cuda.current_stream().query()
    outputs += [model.enqueue(each) for each in inputs[50:]]
    for pair in zip(outputs, inputs, strict=True):
        check(*pair)


@pytest.mark.parametrize("method", ["enqueue", "__call__"])
def test_a_captured_call_keeps_its_own_sizes_and_memory(build, method):
    model, given, graph = build(LOOKUP).model, [indices(6), indices(7)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [getattr(model, method)(each) for each in given]
    for turn, count in enumerate((5, 3000, 8)):
        check(model(indices(count)), indices(count))
        for each in given:
            each.copy_(indices(len(each), turn))
        graph.replay()
        for pair in zip(outputs, given, strict=True):
            check(*pair)
    given[0][2] = 50
    graph.replay()
    with pytest.raises(IndexError, match="index 50"):
        model(indices(5))
    check(model(indices(5)), indices(5))


def test_a_model_that_reads_back_cannot_be_captured(build):
    model, x = build("(float[n] x) => (y) { y = NonZero(x) }").model, torch.ones(3, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.neg_()
        with pytest.raises(ValueError, match="reads sizes back"):
            model(x)
    assert model(x).tolist() == [[0, 1, 2]]


def test_every_bad_index_is_raised_by_its_own_call(build):
    model, good = build(LOOKUP).model, indices(20)
    bad = torch.cat([good[1:], torch.tensor([-51]).cuda()])
    for _ in range(500):
        y = model(good)
        with pytest.raises(IndexError, match="index -51"):
            model(bad)
    check(y, good)


def test_eight_threads_and_two_models_on_their_own_streams(build):
    models = [build(LOOKUP).model, build(LOOKUP).model]

    def serve(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            inputs = [indices(3 + (thread + turn) % 20, 100 * thread + turn) for turn in range(60)]
            for given, y in [(each, models[thread // 8](each)) for each in inputs]:
                check(y, given)
        return len(inputs)

    with ThreadPoolExecutor(10) as pool:
        assert sum(pool.map(serve, range(10))) == 600


def test_nothing_compiles_or_is_captured_after_a_warm_up(build, monkeypatch):
    model = build(encoder_layer())
    model.model.warmup(encoder_inputs, batch=range(1, 4), length=range(30, 41))
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda **_: pytest.fail("it compiled"))
    monkeypatch.setattr(model.package.runtime.cuda.gpu, "CudaGraph", lambda *_: pytest.fail("it captured"))
    for shape in [(1, 30), (3, 33), (2, 40), (3, 31), (1, 37)]:
        model.check(*encoder_inputs(*shape), tolerance=1e-4)


def test_closing_gives_the_memory_back(build):
    package, given = build(LOOKUP).package, indices(3000)
    gc.collect()
    before = torch.cuda.memory_allocated()
    with package.load() as model:
        for _ in range(3):
            model(given)
        assert torch.cuda.memory_allocated() > before + 3000 * 2048 * 4
    assert torch.cuda.memory_allocated() == before


def test_running_out_of_memory_leaves_the_model_usable(build):
    model = build(LOOKUP).model
    too_many = torch.zeros(torch.cuda.mem_get_info()[1] // 8192 + 1, dtype=torch.int64, device="cuda")
    for _ in range(3):
        check(model(indices(9)), indices(9))
        with pytest.raises(torch.OutOfMemoryError):
            model(too_many)
    check(model(indices(9)), indices(9))


def test_an_interrupted_call_leaves_the_model_usable(build, monkeypatch):
    model = build(LOOKUP)
    for turn in range(3):
        check(model(indices(9, turn)), indices(9, turn))
    with monkeypatch.context() as patches, pytest.raises(ZeroDivisionError):
        patches.setattr(model.package.runtime.cuda.driver.CudaGraph, "replay", lambda *_: 1 / 0)
        model(indices(10))
    check(model(indices(11)), indices(11))


def test_a_model_that_is_collected_during_a_capture_does_not_spoil_it(build):
    package, given = build(LOOKUP).package, indices(9)
    model, doomed = package.load(), [package.load()]
    for _ in range(2):
        doomed[0](given)
    with torch.inference_mode():
        model(given)
        loader = model._device._loader
        launch = loader.launch
        loader.launch = lambda *args: (doomed.clear(), gc.collect(), launch(*args))
        check(model(given), given)
    for _ in range(2):
        check(model(indices(30)), indices(30))


def test_another_thread_may_draw_random_numbers_during_a_capture(build):
    model, given, drawn = build(LOOKUP).model, indices(9), []
    model(given)
    loader = model._device._loader
    launch = loader.launch

    def launch_beside_a_draw(*args):
        with ThreadPoolExecutor(1) as pool:
            drawn.append(pool.submit(torch.randn, 1000, device="cuda").result())
        launch(*args)

    loader.launch = launch_beside_a_draw
    for _ in range(2):
        check(model(given), given)
    (sample,) = drawn
    assert 0.8 < sample.std() < 1.2


def test_a_graph_replays_in_a_thread_that_has_not_used_the_gpu(build):
    model, given = build(LOOKUP).model, indices(9)
    for _ in range(3):
        with ThreadPoolExecutor(1) as pool:
            check(pool.submit(model, given).result(), given)


def test_a_tensor_on_the_host_gives_the_same_answer(build):
    model, given = build(LOOKUP).model, indices(9)
    assert torch.equal(model(given.cpu()), model(given))
    assert np.array_equal(model(given.cpu().numpy()), model(given).cpu().numpy())
