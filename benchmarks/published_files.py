"""Published models with dynamic and data-dependent sizes: what they compile after a warm-up, and what they answer."""

import importlib
import random
import statistics
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import skimage

from .figures import compiles, figure
from .packages import compiled
from .timing import Call, Measure, seconds

SIDES, PHONEMES = range(96, 961, 32), range(8, 129)

Feed = dict[str, Any]


def _from_tests(module: str) -> Any:
    """The tests know where each file is published, and what to feed it."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    return importlib.import_module(f"published.{module}")


def _error(model: Any, source: Path, feeds: Sequence[Feed]) -> float:
    session, errors = onnxruntime.InferenceSession(source), []
    for feed in feeds:
        (ours,), (theirs,) = model.run(None, feed), session.run(None, feed)
        errors.append(float(np.abs(ours - theirs).max() / np.abs(theirs).max()))
    return max(errors)


def _with_rounded_weights(source: Path) -> Any:
    """The least that 16 bits can cost: onnxruntime in float32, with only the filters rounded."""
    model = onnx.load(source)
    filters = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    for tensor in (node.attribute[0].t for node in model.graph.node if node.output[0] in filters):
        rounded = onnx.numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
        tensor.CopyFrom(onnx.numpy_helper.from_array(rounded, tensor.name))
    return onnxruntime.InferenceSession(model.SerializeToString())


def _race(title: str, model: Any, source: Path, feeds: Sequence[Feed], warm_up: Call, *, is_narrow: bool) -> Measure:
    with compiles() as ahead:
        warm_up()

    def measure() -> list[dict[str, Any]]:
        with compiles() as later:
            times = [1e3 * seconds(partial(model.run, None, feed)) for feed in feeds]
        row, error = partial(figure, "published"), partial(_error, source=source, feeds=feeds[:5])
        beside = (error(_with_rounded_weights(source)), "onnxruntime with its filters in float16") if is_narrow else ()
        return [
            row(f"{title}, the median call", statistics.median(times), "ms"),
            row("compiled in those calls", len(later), "kernels", len(ahead), "in the warm-up"),
            row("the largest error in five of them", error(model), "of the peak", *beside),
        ]

    return measure


def prepare_detector(precision: str, name: str, folder: Path) -> Measure:
    def page(height: int, width: int) -> Feed:
        """A photographed page, repeated to fill the picture."""
        gray = np.pad(skimage.data.page(), (0, SIDES[-1]), "wrap")[:height, :width]
        return {"x": np.tile(gray.astype(np.float32) / 127.5 - 1, (1, 3, 1, 1))}

    source = _from_tests("sources").OCR_DETECTOR.fetch()
    model = compiled(source, folder / name, precision=precision)
    sizes = random.Random(0).sample([(height, width) for height in SIDES for width in SIDES], 200)
    feeds, warm_up = [page(*size) for size in sizes], partial(model.warmup, page, height=SIDES, width=SIDES)
    title = f"PP-OCR's detector in `{precision}`, over 200 picture sizes"
    return _race(title, model, source, feeds, warm_up, is_narrow=precision == "fp16")


def prepare_voice(name: str, folder: Path) -> Measure:
    _, spoken = _from_tests("feeds").piper_phonemes()

    def sentence(length: int) -> Feed:
        return {
            "scales": spoken["scales"],
            "input": np.resize(spoken["input"], (1, length)),
            "input_lengths": np.array([length]),
        }

    source = _from_tests("sources").PIPER.fetch()
    model, feeds = compiled(source, folder / name), [*map(sentence, random.Random(0).sample(PHONEMES, 50))]
    warm_up = partial(model.warmup, sentence, length=PHONEMES)
    return _race("Piper in `fp32`, over 50 lengths", model, source, feeds, warm_up, is_narrow=False)
