"""Speak a text into a WAV file with Piper, and find where the speech is in that file with Silero VAD.

It needs huggingface-hub, piper-tts and silero-vad. Their models run here; the packages do the work around them.
"""

import argparse
import json
import wave
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice, SynthesisConfig
from silero_vad import get_speech_timestamps_from_probs

from onnx2triton import InferenceSession

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PAUSE_SECONDS = 0.5
# Silero hears 16,000 samples a second, a window at a time, each with the end of the one before.
RATE, WINDOW, OVERLAP = 16000, 512, 64


def speak(text: str, path: Path, *, steady: bool) -> None:
    config = PiperConfig.from_dict(json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes()))
    voice = PiperVoice(session=InferenceSession(hf_hub_download(REPOSITORY, VOICE)), config=config)
    style = SynthesisConfig(noise_scale=0, noise_w_scale=0) if steady else SynthesisConfig()
    pause = np.zeros(int(PAUSE_SECONDS * config.sample_rate), np.int16).tobytes()
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, config.sample_rate, 0, "NONE", ""))
        file.writeframes(pause)
        for sentence in voice.synthesize(text, style):
            file.writeframes(sentence.audio_int16_bytes + pause)


def read_sound(path: Path) -> Any:
    """The samples of a 16-bit mono file, at Silero's rate."""
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
        count = len(samples) * RATE // file.getframerate()
    return np.fft.irfft(np.fft.rfft(samples, norm="forward"), count, norm="forward").astype(np.float32)


def find_speech(sound: Any) -> list[tuple[float, float]]:
    """The start and end of each stretch of speech, in seconds."""
    session = InferenceSession((resources.files("silero_vad") / "data" / "silero_vad.onnx").read_bytes())
    padded = np.pad(sound, (OVERLAP, -len(sound) % WINDOW))
    state, chances = np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(sound), WINDOW):
        window = padded[None, start : start + OVERLAP + WINDOW]
        chance, state = session.run(None, {"input": window, "state": state, "sr": np.array(RATE)})
        chances.append(chance.item())
    found = get_speech_timestamps_from_probs(chances, RATE, audio_length_samples=len(sound))
    return [(stretch["start"] / RATE, stretch["end"] / RATE) for stretch in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="Good morning. The ferry leaves at noon.")
    parser.add_argument("-o", "--output", type=Path, default="speech.wav", help="default: %(default)s")
    parser.add_argument("--steady", action="store_true", help="turn off the noise that makes each reading differ")
    arguments = parser.parse_args()
    speak(arguments.text, arguments.output, steady=arguments.steady)
    sound = read_sound(arguments.output)
    print(f"Wrote {arguments.output}, {len(sound) / RATE:.2f} s long.")
    for start, end in find_speech(sound):
        print(f"  speech from {start:.2f} s to {end:.2f} s")


if __name__ == "__main__":
    main()
