"""The right answers: onnxruntime's, how far rounding can move them, and second opinions."""

import copy
import math
import warnings
from contextlib import suppress

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser
from onnx.reference import ReferenceEvaluator

from .protos import all_nodes, attribute_of, replace_nodes, retyped, retyped_feed

ROUNDING = {"fp32": 3e-7, "tf32": 1e-3, "fp16": 5e-4, "float16": 5e-4, "bf16": 4e-3}
"""The relative error of one operation."""

MAX_REFERENCE_ELEMENTS = 40_000
"""ONNX's reference evaluator loops in Python, and could take minutes over larger inputs."""

LONG_SUMS = """CumSum DFT LogSoftmax ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSum
    ReduceSumSquare Softmax""".split()


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Its plan for reusing buffers rests on inferred shapes, which are not always the true ones.
    options.enable_mem_reuse = options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def noisy_answers(case, feed, seed):
    """The outputs when each inexact input, weight and value is off by up to one rounding."""
    rounding, generator = ROUNDING[case.precision], np.random.default_rng(seed)

    def disturbed(name, array):
        if name not in case.rounded:
            return array
        return np.asarray(array * generator.uniform(1 - rounding, 1 + rounding, array.shape), array.dtype)

    def with_noise(node):
        nodes = [node]
        for place, name in enumerate(node.output):
            if name in case.rounded:
                node.output[place] = f"{name}_clean"
                nodes += _noise_nodes(node.output[place], name, rounding, generator)
        return nodes

    model = copy.deepcopy(case.model)
    replace_nodes(model.graph, with_noise)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(disturbed(tensor.name, numpy_helper.to_array(tensor)), tensor.name))
    return open_session(model).run(None, {name: disturbed(name, array) for name, array in feed.items()})


def _noise_nodes(clean, noisy, rounding, generator):
    """The noise is a fast sine of the value itself, as onnxruntime has no random operators in the newer opsets."""
    frequency = generator.uniform(1e3, 1e4)
    amplitude = rounding * math.sqrt(2 / 3)  # This gives it the variance of a uniform error.
    text = f"""
        {noisy}_frequency = Constant<value = float {{{frequency}}}>()
        {noisy}_amplitude = Constant<value = float {{{amplitude}}}>()
        {noisy}_angle = Mul({clean}, {noisy}_frequency)
        {noisy}_wave = Sin({noisy}_angle)
        {noisy}_share = Mul({noisy}_wave, {noisy}_amplitude)
        {noisy}_error = Mul({noisy}_share, {clean})
        {noisy} = Add({clean}, {noisy}_error)
    """
    return [parser.parse_node(line) for line in text.strip().splitlines()]


def second_opinions(case, feed):
    """The name and the outputs of each other oracle that can run this model."""
    opinions = {}
    # onnxruntime adds up some long sums one term at a time, and so is the less accurate side.
    with suppress(Exception):
        widened = retyped(case.model, np.float64, case.kept_float32)
        opinions["onnxruntime in float64"] = open_session(widened).run(None, retyped_feed(feed, np.float64))
    with suppress(Exception):  # For a model with an operator that it has no float64 for, such as Conv.
        opinions["onnxruntime with float64 sums"] = open_session(_with_wide_sums(case)).run(None, feed)
    if _suits_reference(case.model, feed):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            opinions["ONNX's reference"] = ReferenceEvaluator(case.model).run(None, feed)
    return opinions


def _with_wide_sums(case):
    def widened(node):
        if node.op_type not in LONG_SUMS or node.output[0] not in case.rounded:
            return [node]
        given, result = node.input[0], node.output[0]
        node.input[0], node.output[0] = f"{result}_terms", f"{result}_wide"
        casts = f"{result}_terms = Cast<to=11>({given})", f"{result} = Cast<to=1>({result}_wide)"
        return [parser.parse_node(casts[0]), node, parser.parse_node(casts[1])]

    model = copy.deepcopy(case.model)
    replace_nodes(model.graph, widened)
    return model


def _suits_reference(model, feed):
    # It takes a scale of 0.2 as float32's 0.20000000298, and picks other pixels than torch and onnxruntime do.
    resizes = [node for node in all_nodes(model.graph.node) if node.op_type == "Resize"]
    if any(attribute_of(node, "mode") == b"nearest" for node in resizes):
        return False
    return sum(array.size for array in feed.values()) <= MAX_REFERENCE_ELEMENTS
