"""What the first seeds reach. A step that onnxruntime cannot run is undone in silence, so only this would tell."""

import statistics

import onnx
import pytest

from .cases import case_of
from .protos import all_nodes, as_text
from .settings import LARGE, OPSETS, PRECISIONS, SMALL
from .themes import THEMES, draw_graph

FAMILIES = {
    "movement": "Concat Expand Flatten Pad Reshape Slice Split Tile Transpose Trilu DepthToSpace SpaceToDepth",
    "indexing": "Gather GatherElements GatherND ScatterElements ScatterND",
    "dims": "ConstantOfShape Range Shape Size",
    "reductions": "CumSum ReduceLogSumExp ReduceMax ReduceMean ReduceSum",
    "norms": "BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LogSoftmax Softmax",
    "ordering": "ArgMax ArgMin TopK",
    "pictures": "AveragePool Conv ConvTranspose LpPool MaxPool Resize",
    "products": "Attention Einsum Gemm MatMul",
    "quantized": "DequantizeLinear MatMulInteger QuantizeLinear",
    "decoders": "GroupQueryAttention MatMulNBits",
    "recurrent": "GRU LSTM RNN",
    "control": "ConcatFromSequence If Loop Scan",
    "sizes from data": "Compress NonZero Unique",
    "rare": "DFT GridSample LRN ReverseSequence",
}


def test_the_first_seeds_reach_every_step_family_and_setting():
    steps, operators, settings = set(), set(), []
    for seed in range(600):
        graph = draw_graph(seed, SMALL)
        steps.update(graph.steps)
        operators.update(node.op_type for node in all_nodes(case_of(graph).model.graph.node))
        settings.append(graph.settings)

    for entry in (entry for theme in THEMES for entry in theme.steps):
        assert steps.issuperset(entry if isinstance(entry, list) else [entry])
    for family, names in FAMILIES.items():
        assert not set(names.split()) - operators, family
    assert {each.precision for each in settings} == set(PRECISIONS)
    assert {each.opset for each in settings} == set(OPSETS)
    assert {each.is_fixed for each in settings} == {False, True}
    assert {0, 1} <= {run["batch"] for each in settings for run in each.runs}


def test_large_graphs_mostly_pass_several_tiles():
    peaks = [max(value.sizes.max() for value in draw_graph(seed, LARGE).offered) for seed in range(60)]
    assert statistics.median(peaks) > 4 * 64 * 64


@pytest.mark.parametrize("seed", range(10))
def test_a_seed_always_gives_one_valid_graph_whose_text_parses(seed):
    file = case_of(draw_graph(seed, SMALL)).file
    assert file == case_of(draw_graph(seed, SMALL)).file
    onnx.shape_inference.infer_shapes(file, check_type=True, strict_mode=True)
    assert len(onnx.parser.parse_model(as_text(file)).graph.node) == len(file.graph.node)
