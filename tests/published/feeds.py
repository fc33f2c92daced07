"""Real text, pictures and sound, at two or more shapes for each model. On noise, a comparison would show little."""

import argparse
import json
from pathlib import Path

import numpy as np
import skimage

from support import normal, onnxruntime_run

from .sources import KOKORO, PIPER

SHORT_PHONEMES, LONG_PHONEMES = "həlˈoʊ.", "ɡˈʊd mˈɔːɹnɪŋ."  # noqa: RUF001


def _page(top, bottom, width, height):
    """Lines of a photographed page as PP-OCR takes them."""
    gray = skimage.transform.resize(skimage.data.page()[top:bottom], (height, width))
    return np.tile(2 * gray.astype(np.float32) - 1, (1, 3, 1, 1))


def pages():
    return [{"x": _page(0, 191, 384, 192)}, {"x": np.concatenate([_page(0, 48, 352, 64), _page(48, 112, 352, 64)])}]


def lines_of_text():
    return [{"x": _page(8, 36, 480, 48)}, {"x": np.concatenate([_page(46, 67, 328, 48), _page(64, 85, 328, 48)])}]


def file_ends():
    """The first and last 1,024 bytes of a program, a picture and a program's binary."""
    paths = [
        Path(argparse.__file__),
        Path(skimage.data.__file__).parent / "page.png",
        Path(np.fft._pocketfft_umath.__file__),
    ]
    rows = np.int32([list(content[:1024] + content[-1024:]) for content in map(Path.read_bytes, paths)])
    return [{"bytes": rows[:1]}, {"bytes": rows}]


def piper_phonemes():
    """With no noise, so that two runs can be compared."""
    numbers = json.loads(PIPER._replace(file=f"{PIPER.file}.json").fetch().read_bytes())["phoneme_id_map"]
    texts = [f"^_{'_'.join(phonemes)}_$" for phonemes in (SHORT_PHONEMES, LONG_PHONEMES)]
    rows = [[numbers[phoneme][0] for phoneme in text] for text in texts]
    return [
        {"input": np.int64([row]), "input_lengths": np.int64([len(row)]), "scales": np.float32([0, 1, 0])}
        for row in rows
    ]


def kokoro_phonemes():
    numbers = json.loads(KOKORO._replace(file="tokenizer.json").fetch().read_bytes())["model"]["vocab"]
    rows = [[numbers[phoneme] for phoneme in f"${phonemes}$"] for phonemes in (SHORT_PHONEMES, LONG_PHONEMES)]
    return [{"input_ids": np.int64([row]), "style": 0.1 * normal(1, 256), "speed": np.float32([1])} for row in rows]


def speech():
    """Stretches of Piper's voice at each of Silero's two rates."""
    (voice,) = onnxruntime_run(PIPER.fetch(), piper_phonemes()[1])

    def stretches(rate, count, samples):
        sound = np.interp(np.arange(count * samples) * 22050 / rate + 2000, np.arange(voice.size), voice.ravel())
        state = 0.1 * normal(2, count, 128)
        return {"input": sound.astype(np.float32).reshape(count, samples), "state": state, "sr": np.array(rate)}

    return [stretches(16000, 1, 576), stretches(16000, 5, 576), stretches(8000, 3, 288)]
