"""Published files, each compiled once with no flag, beside onnxruntime."""

import numpy as np
import onnx
import pytest
from published import feeds, sources

from support import assert_close, onnxruntime_run

TOLERANCE = 1e-3
FILES = {
    "PP-OCRv4 detector": (sources.OCR_DETECTOR, feeds.pages, 0),
    "PP-OCRv4 recognizer": (sources.OCR_RECOGNIZER, feeds.lines_of_text, 2),
    "Magika": (sources.MAGIKA, feeds.file_ends, 0),
    "Silero VAD": (sources.SILERO, feeds.speech, 0),
    "Piper": (sources.PIPER, feeds.piper_phonemes, 0),
}
GENERATOR = "/decoder/decoder/generator"
KOKORO_PHASE, KOKORO_SPECTRUM = f"{GENERATOR}/m_source/l_sin_gen/CumSum_output_0", f"{GENERATOR}/Concat_3_output_0"


def side_by_side(model, feeds):
    """Each output of ours with onnxruntime's, for each feed."""
    for feed in feeds:
        yield from zip(model.model.run(None, feed), onnxruntime_run(model.source, feed), strict=True)


def worst_error(pairs):
    for ours, theirs in pairs:
        assert_close(ours, theirs, TOLERANCE)
    return f"{max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs):.0e}"


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("title", FILES)
def test_file(build, tabulate, title):
    source, make_feeds, attentions = FILES[title]
    model = build(source.fetch())
    error = worst_error(list(side_by_side(model, make_feeds())))
    assert model.launchers.count("attention") == attentions
    tabulate(title, source, model.source, error)


@pytest.mark.parametrize("title", ["PP-OCRv4 recognizer", "Magika", "Silero VAD"])
def test_file_in_fp16(build, title):
    source, make_feeds, _ = FILES[title]
    for ours, theirs in side_by_side(build(source.fetch(), precision="fp16"), make_feeds()):
        assert relative_error(ours, theirs) < 1e-2


def test_ocr_detector_in_fp16(build, tabulate):
    """It ends in a steep sigmoid, where rounding the filters alone moves single pixels far. So the whole map counts."""
    model = build(sources.OCR_DETECTOR.fetch(), precision="fp16")
    error = max(relative_error(*pair) for pair in side_by_side(model, feeds.pages()))
    assert error < 1e-2
    tabulate("PP-OCRv4 detector, `fp16`", sources.OCR_DETECTOR, model.source, f"{error:.0e}, relative L2", "fp16")


def band_levels(sound):
    """How loud the whole sound is in each of 16 bands."""
    return np.array([np.linalg.norm(band) for band in np.array_split(np.fft.rfft(sound.ravel()), 16)]) / sound.size


def test_piper_in_fp16(build):
    """A phoneme's length is rounded up to frames, so a small error can add a frame and shift all that follows."""
    for ours, theirs in side_by_side(build(sources.PIPER.fetch(), precision="fp16"), feeds.piper_phonemes()):
        assert abs(ours.size - theirs.size) <= 256
        assert relative_error(band_levels(ours), band_levels(theirs)) < 5e-2


def kokoro_exposing(name):
    model = onnx.load(sources.KOKORO.fetch())
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    return model


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", TOLERANCE), ("fp16", 1e-2)])
def test_kokoro_up_to_its_phase(build, tabulate, precision, tolerance):
    """The waveform passes through a phase that wraps, where the least rounding makes a jump."""
    model = build(kokoro_exposing(KOKORO_PHASE), precision=precision)
    pairs = list(side_by_side(model, feeds.kokoro_phonemes()))
    for (sound, their_sound), phases in zip(pairs[::2], pairs[1::2], strict=True):
        assert sound.shape == their_sound.shape
        assert np.isfinite(sound).all()
        assert_close(*phases, tolerance)
    assert (model.launchers.count("attention"), model.launchers.count("recurrent")) == (12, 6)
    if precision == "fp32":
        tabulate("Kokoro", sources.KOKORO, sources.KOKORO.fetch(), f"{worst_error(pairs[1::2])}, of the phase")


def test_kokoro_from_its_phase_on(build):
    """Given onnxruntime's wrapped phase as an input, the waveform is comparable too."""
    model, feed = kokoro_exposing(KOKORO_SPECTRUM), feeds.kokoro_phonemes()[0]
    sound, spectrum = onnxruntime_run(model, feed)
    model.graph.node.remove(next(node for node in model.graph.node if KOKORO_SPECTRUM in node.output))
    model.graph.input.append(
        onnx.helper.make_tensor_value_info(KOKORO_SPECTRUM, onnx.TensorProto.FLOAT, spectrum.shape)
    )
    assert_close(build(model)(**feed, **{KOKORO_SPECTRUM: spectrum})[0], sound, TOLERANCE)


def test_kokoro_in_int8(build, tabulate):
    """onnxruntime's own length moves when the scales move by one bit. `test_between_roundings.py` checks the values."""
    model, gaps = build(sources.KOKORO_INT8.fetch()), []
    for ours, theirs in side_by_side(model, feeds.kokoro_phonemes()):
        assert (ours.dtype, ours.shape[:-1]) == (theirs.dtype, theirs.shape[:-1])
        assert np.isfinite(ours).all()
        gaps.append(abs(ours.size / theirs.size - 1))
    assert max(gaps) <= 0.05
    assert model.launchers.count("attention") == 12
    assert (model.folder / "weights.safetensors").stat().st_size <= 1.2 * model.source.stat().st_size
    tabulate("Kokoro, int8", sources.KOKORO_INT8, model.source, f"{max(gaps):.1%}, of the length")
