"""Files with 8-bit activations, a stretch at a time.

One rounding flips the next, which hides a small fault in a whole file's result. Here each tensor that is about to be
quantized is compared, and its readers are given onnxruntime's value instead, so that both sides round alike.
"""

import onnx
import pytest
from published import derived, feeds, sources
from published.test_files import KOKORO_SPECTRUM, TOLERANCE
from published.test_quantized_minilm import SENTENCES

from support import assert_close, onnxruntime_run

QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")


def sentences():
    return derived.minilm_tokens(SENTENCES[1])


FILES = {
    "MiniLM, int8": (derived.MINILM_INT8.fetch, sentences),
    "MiniLM, QDQ": (derived.minilm_qdq, sentences),
    "Kokoro, int8": (sources.KOKORO_INT8.fetch, lambda: feeds.kokoro_phonemes()[0]),
}


def cut_at_quantizers(model, feed):
    """Make each such tensor an output, and an input for its readers. Returns the new feed and the right outputs."""
    graph = model.graph
    computed = {name for node in graph.node for name in node.output}
    cuts = sorted(computed & {node.input[0] for node in graph.node if node.op_type in QUANTIZERS})
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, cuts))
    expected = dict(zip((port.name for port in graph.output), onnxruntime_run(model, feed), strict=True))
    given = {f"{name}/given": expected[name] for name in cuts}
    for node in graph.node:
        node.input[:] = [f"{name}/given" if name in cuts else name for name in node.input]
    graph.input.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, value.shape) for name, value in given.items()
    )
    return feed | given, expected


@pytest.mark.parametrize("title", FILES)
def test_each_stretch_matches(build, title):
    fetch, make_feed = FILES[title]
    model = onnx.load(fetch())
    feed, expected = cut_at_quantizers(model, make_feed())
    ours = dict(zip(expected, build(model).model.run(None, feed), strict=True))
    assert len(expected) > 20
    for name in expected.keys() - {KOKORO_SPECTRUM}:  # Its phase wraps.
        assert_close(ours[name], expected[name], TOLERANCE)
