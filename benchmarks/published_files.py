"""Published models with dynamic and data-dependent sizes: what they compile after a warm-up, and what they answer."""

import importlib
import random
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage

from .figures import compiles, figure
from .packages import compiled
from .timing import Measure, seconds

LARGEST_ERROR = 1e-2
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


def _race(title: str, model: Any, source: Path, feeds: Sequence[Feed], warm_up: Callable[[], object]) -> Measure:
    with compiles() as ahead:
        warm_up()

    def measure() -> list[dict[str, Any]]:
        with compiles() as later:
            times = [1e3 * seconds(partial(model.run, None, feed)) for feed in feeds]
        row = partial(figure, "published")
        return [
            row(f"{title}, the median call", statistics.median(times), "ms"),
            row("compiled in those calls", len(later), "kernels", len(ahead), "in the warm-up"),
            row(
                "the largest error in five of them",
                _error(model, source, feeds[:5]),
                "of the peak",
                LARGEST_ERROR,
                "allowed",
            ),
        ]

    return measure


def prepare_detector(name: str, folder: Path) -> Measure:
    def page(height: int, width: int) -> Feed:
        gray = skimage.transform.resize(skimage.data.page(), (height, width)).astype(np.float32)
        return {"x": np.tile(2 * gray - 1, (1, 3, 1, 1))}

    source = _from_tests("sources").OCR_DETECTOR.fetch()
    model = compiled(source, folder / name, precision="fp16")
    sizes = random.Random(0).sample([(height, width) for height in SIDES for width in SIDES], 200)
    warm_up = partial(model.warmup, page, height=SIDES, width=SIDES)
    return _race("PP-OCR's detector over 200 picture sizes", model, source, [page(*size) for size in sizes], warm_up)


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
    return _race("Piper over 50 lengths", model, source, feeds, partial(model.warmup, sentence, length=PHONEMES))
