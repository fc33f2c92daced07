import numpy as np
import pytest
import torch

import onnx2triton
from onnx2triton.cli.commands import bench
from onnx2triton.cli.commands.folder import Folder
from onnx2triton.cli.commands.roofline import Roofline, measure_roofline
from onnx2triton.cli.commands.tracing import Trace
from onnx2triton.cli.views import results, terminal
from support import normal, parse

LOOKUP = parse(
    "(int64[batch,seq] ids) => (y) { e = Gather(table, ids)  h = MatMul(e, w)  r = Relu(h)  y = Softmax(r) }",
    table=normal(1000, 64),
    w=normal(64, 32),
)
LOOP = parse(
    """(float[n,8] x) => (y) {
        y = Loop(trips, "", x) <body = body (int64 i, bool go, float[n,8] h) => (bool more, float[n,8] next) {
            more = Identity(go)  p = MatMul(h, w)  next = CumSum(p, axis)
        }>
    }""",
    w=normal(8, 8) / 8,
    trips=np.int64(3),
    axis=np.int64(0),
)
ROOFLINE = Roofline(1e9, {"fp32": 1e9, "tf32x3": 1e9})


def timed(folder, feed):
    """The launches of a call in the interpreter, as if each kernel took a millisecond."""
    device = folder.device("cpu")
    model, trace = folder.load(device), Trace(folder, device)
    trace.call(model, feed)
    return bench.launch_times(folder, trace.steps, [1e3] * sum(len(step.grids) for step in trace.steps), ROOFLINE)


def benchmark(launches):
    return bench.Benchmark("a card", {"ids": [3, 5]}, 10, {"p50": 3.25}, 300, 900, 4096, ROOFLINE, launches)


def test_bytes_and_operations_follow_the_true_sizes(package):
    gather, product, softmax = timed(Folder(package(LOOKUP).folder), {"ids": np.zeros((3, 5), np.int64)})
    assert (gather.bytes, gather.operations, gather.bound) == (15 * 8 + 2 * 15 * 64 * 4, 0, "memory")
    assert (product.bytes, product.operations) == (4 * (15 * 64 + 64 * 32 + 15 * 32), 2 * 15 * 64 * 32)
    assert (product.bound, product.share_of_limit) == ("compute", pytest.approx(2 * 15 * 64 * 32 / 1e6))
    assert (softmax.bytes, softmax.operations) == (2 * 4 * 15 * 32, 6 * 15 * 32)


def test_a_launch_in_a_loop_adds_up_its_trips(package):
    (product,) = (each for each in timed(Folder(package(LOOP).folder), {"x": normal(5, 8)}) if each.kernel == "matmul")
    assert (product.microseconds, product.operations) == (3e3, 3 * 2 * 5 * 8 * 8)


def test_the_table_has_a_row_for_each_kernel_and_a_total(package, capsys):
    found = benchmark(timed(Folder(package(LOOKUP).folder), {"ids": np.zeros((3, 5), np.int64)}))
    terminal.show(found, results.benched(found), as_json=False)
    rows = {row[0]: row[1:] for row in map(str.split, capsys.readouterr().out.splitlines()) if row}
    assert rows["matmul"][:9] == ["1", "1,000.0", "33%", "14", "kB", "61.4", "k", "6%", "compute"]
    assert rows["all"][:3] == ["3", "3,000.0", "100%"]


def test_inspect_shows_stored_times_until_the_code_changes(package, run):
    pair = package(LOOKUP)
    folder = Folder(pair.folder)
    bench.store(folder, benchmark(timed(folder, {"ids": np.zeros((3, 5), np.int64)})))
    shown = run("inspect", pair.folder).stdout
    assert "3.250 ms a call" in shown and shown.count("1000.0 us") == 3
    pair.edit("fused.py", "import triton\n", "import triton  # Mine.\n")
    assert run("inspect", pair.folder, "--json").json["bench"] is None
    onnx2triton.compile(LOOKUP, pair.folder, force=True)
    assert not (pair.folder / "bench.json").exists()


def test_it_refuses_without_a_gpu_or_a_shape(package, run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    folder = package(LOOKUP).folder
    assert "--shape batch=N" in run("bench", folder).stderr
    done = run("bench", folder, "--shape", "ids=2x3", "--json")
    assert (done.returncode, done.json) == (1, {"error": "bench times kernels on a GPU, and this machine has none"})


@pytest.mark.gpu
def test_a_large_product_is_set_against_the_cards_limits(package, spawn, run):
    graph = "(float[rows,2048] x) => (y) { h = MatMul(x, w)  y = Softmax(h) }"
    folder = package(parse(graph, w=normal(2048, 2048) / 45), precision="tf32").folder
    done = spawn("bench", folder, "--shape", "rows=8192", "--seconds", 0.2, "--json")
    assert done.returncode == 0, done.stderr
    latency, (product, softmax) = done.json["latency_ms"], done.json["launches"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert done.json["samples_per_second"] == pytest.approx(8192 * done.json["calls_per_second"])
    assert (product["operations"], product["bound"], softmax["bound"]) == (2 * 8192 * 2048**2, "compute", "memory")
    ceilings = done.json["ceilings"]
    floors = (
        product["operations"] / ceilings["operations_per_second"]["tf32"],
        softmax["bytes"] / ceilings["bytes_per_second"],
    )
    for launch, floor in zip((product, softmax), floors, strict=True):
        assert launch["share_of_limit"] == pytest.approx(1e6 * floor / launch["microseconds"])
    assert run("inspect", folder, "--json").json["bench"] == done.json


@pytest.mark.gpu
def test_checked_indices_and_loops_are_timed(package, spawn):
    lookup = spawn("bench", package(LOOKUP, precision="fp16").folder, "--shape", "ids=3x5", "--seconds", 0.1)
    assert lookup.returncode == 0 and "op/s in fp16" in lookup.stdout, lookup
    loop = spawn("bench", package(LOOP).folder, "--shape", "n=5", "--seconds", 0.1, "--json")
    assert loop.returncode == 0, loop.stderr
    assert all(each["microseconds"] > 0 for each in loop.json["launches"]), loop.stdout
    assert 3 * 2 * 5 * 8 * 8 in [each["operations"] for each in loop.json["launches"]]


@pytest.mark.gpu
def test_each_kind_of_product_has_a_ceiling():
    ceilings = measure_roofline(["tf32x3", "tf32", "fp16", "bf16", "int8"])
    rates = ceilings.operations_per_second
    assert set(rates) == {"fp32", "tf32x3", "tf32", "fp16", "bf16", "int8"}
    assert min(ceilings.bytes_per_second, *rates.values()) > 0
