"""Faults are planted in the compiler's work, and must be reported and shrunk."""

import copy
import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support.models import import_package

from .calls import schedule
from .cases import case_of
from .dice import Dice
from .graph import Graph
from .judge import judge
from .oracle import second_opinions
from .protos import all_nodes
from .settings import PRECISIONS, SMALL, Settings
from .shrink import shrink
from .steps.operands import exact_numbers
from .themes import draw_graph
from .verdicts import Verdict


def small_case(make_outputs, precision="fp32"):
    """Of a graph with one exact input, which `make_outputs` builds on."""
    runs = [dict.fromkeys(SMALL.dims, size) for size in (5, 9)]
    graph = Graph(Dice(0), Settings(SMALL, precision, opset=21, is_fixed=False, runs=runs), theme=None)
    graph.outputs = make_outputs(graph, graph.input(["length", 8], partial(exact_numbers, graph, np.float32)))
    return case_of(graph)


def one_node(op_type, precision="fp32"):
    return small_case(lambda graph, x: [graph.add(op_type, x)], precision)


def tampering(build, tamper):
    """A `build` whose models pass each call's outputs and inputs through `tamper`."""

    def build_tampered(source, **options):
        compiled = build(source, **options)
        run = compiled.model.run
        compiled.model.run = lambda names, feed: tamper(run(names, feed), feed)
        return compiled

    return build_tampered


def scaling(build, factor):
    def scaled(outputs, _):
        """In NumPy whatever the call gave, as torch would round a float16 product in another way."""
        return [torch.as_tensor(output).cpu().numpy() * factor for output in outputs]

    return tampering(build, scaled)


def test_a_wrong_operator_in_a_large_graph_is_shrunk_to_that_node(build):
    def build_wrongly(source, **options):
        source = copy.deepcopy(source)
        for node in all_nodes(source.graph.node):
            if node.op_type == "CumSum":
                node.ClearField("attribute")
        return build(source, **options)

    def is_affected(graph):
        sums = [node for node in graph.nodes if node.op_type == "CumSum" and any(each.i for each in node.attribute)]
        return sums and 15 < len(graph.nodes) < 30 and judge(case_of(graph), build_wrongly).verdict is Verdict.WRONG

    graph = next(filter(is_affected, (draw_graph(seed, SMALL) for seed in range(500))))
    *_, (smallest, _) = shrink(graph, Verdict.WRONG, lambda case: judge(case, build_wrongly))
    assert [node.op_type for node in smallest.model.graph.node] == ["CumSum"]
    assert len(smallest.feeds) == 1
    assert judge(smallest, build).verdict is Verdict.OK


def test_an_edited_kernel_is_wrong(build):
    def build_edited(source, **options):
        compiled = build(source, **options)
        (compiled.folder / "fused.py").write_text(compiled.text("fused.py").replace("tl.exp(", "tl.exp2("))
        return SimpleNamespace(model=import_package(compiled.folder).load(compiled.model.device))

    assert judge(one_node("Exp"), build).verdict is Verdict.OK
    assert judge(one_node("Exp"), build_edited).verdict is Verdict.WRONG


@pytest.mark.parametrize(
    ("precision", "harmless", "wrong"),
    [("fp32", 1e-4, 3e-4), ("tf32", 5e-3, 2e-2), ("fp16", 5e-3, 2e-2), ("float16", 5e-3, 2e-2), ("bf16", 3e-2, 0.1)],
)
def test_an_inexact_output_may_be_off_by_its_precision_and_no_more(build, precision, harmless, wrong):
    case = one_node("Tanh", precision)
    assert judge(case, scaling(build, 1 + harmless)).verdict is Verdict.OK
    assert judge(case, scaling(build, 1 + wrong)).verdict is Verdict.WRONG


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_exact_output_may_not_be_off_at_all(build, precision):
    factor = 1.001 if precision == "float16" else 1.000001
    assert judge(one_node("Neg", precision), scaling(build, factor)).verdict is Verdict.WRONG


def test_magnified_rounding_is_excused_and_a_larger_error_is_not(build):
    def cancelling(graph, x):
        return [graph.add("Sub", graph.add("Add", graph.add("Tanh", x), 1000.0), 1000.0)]

    assert judge(small_case(cancelling), scaling(build, 1.001)).verdict is Verdict.NOISY
    assert judge(small_case(cancelling), scaling(build, 1.02)).verdict is Verdict.WRONG


def test_a_fourier_transform_has_a_second_opinion_as_accurate_as_float32():
    def transform(graph, x):
        return [graph.add("DFT", graph.add("Unsqueeze", graph.add("Tile", x, [1, 53]), [2]), None, 1)]

    case = small_case(transform)
    (signal,) = case.feeds[0].values()
    (opinion,) = second_opinions(case, case.feeds[0])["onnxruntime with float64 sums"]
    exact = np.fft.fft(np.tile(signal, 53).astype(np.float64))
    assert np.abs(opinion @ [1, 1j] - exact).max() < 2e-7 * np.abs(exact).max()


def raising(error):
    def tamper(outputs, feed):
        raise error

    return tamper


def changing_the_input(outputs, feed):
    feed["x0"][0] += 1
    return outputs


@pytest.mark.parametrize(
    ("tamper", "verdict"),
    [
        (lambda outputs, _: [outputs[0] * np.nan], Verdict.WRONG),
        (lambda outputs, _: [outputs[0][None]], Verdict.WRONG),
        (lambda outputs, _: [outputs[0].astype(np.float64)], Verdict.WRONG),
        (changing_the_input, Verdict.ALIASED),
        (lambda _, feed: [feed["x0"]], Verdict.ALIASED),
        (raising(ValueError("no")), Verdict.REJECTED),
        (raising(RuntimeError("no")), Verdict.CRASHED),
    ],
    ids=["nan", "shape", "type", "input changed", "input returned", "rejected", "crashed"],
)
def test_each_kind_of_fault_gets_its_verdict(build, tamper, verdict):
    assert judge(one_node("Tanh"), tampering(build, tamper)).verdict is verdict


def test_an_output_that_the_next_call_overwrites_is_aliased(build):
    earlier = []

    def overwrite_earlier(outputs, _):
        for output in earlier:
            output[...] = 0
        earlier.extend(outputs)
        return outputs

    assert judge(one_node("Tanh"), tampering(build, overwrite_earlier)).verdict is Verdict.ALIASED


def test_bits_may_change_between_calls_only_with_a_scatter_that_adds(build):
    def scattered(reduction):
        def make_outputs(graph, x):
            updates = graph.add("Tanh", graph.add("Gather", x, [1]))
            return [graph.add("ScatterND", x, np.array([[0]]), updates, reduction=reduction)]

        return small_case(make_outputs)

    calls = itertools.count()
    drifting = tampering(build, lambda outputs, _: [outputs[0] * (1 + 1e-6 * next(calls))])
    assert judge(scattered("max"), drifting).verdict is Verdict.UNSTABLE
    assert judge(scattered("add"), drifting).verdict is Verdict.OK


def test_a_gpu_gets_each_size_three_times_and_never_twice_in_a_row():
    calls = schedule(2, torch.device("cuda"))
    assert [run for run, _ in calls] == [0, 1, 0, 1, 0, 1]
    assert {as_torch for _, as_torch in calls} == {False, True}
