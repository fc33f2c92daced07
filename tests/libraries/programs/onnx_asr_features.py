import pickle
import sys
from pathlib import Path

import numpy as np
from onnx_asr.preprocessors.numpy_preprocessor import GigaamPreprocessorNumpy, WhisperPreprocessorNumpy
from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor
from onnx_asr.preprocessors.resampler import Resampler

sound = np.load(sys.argv[1])[None, 12000:28000]
lengths = np.array([sound.shape[1]])
names = "gigaam_v2_conv", "gigaam_v3_conv", "kaldi", "nemo80", "nemo128_conv", "wespeaker", "whisper80_conv"
found = {name: [*OnnxPreprocessor(name, {})(sound, lengths)] for name in names}
found["resampled"] = [*Resampler(8000, {})(sound, lengths, 16000)]
# Their windows are no power of two, and each is given beside the library's own NumPy.
odd = {
    "gigaam_v2": GigaamPreprocessorNumpy,
    "gigaam_v3": GigaamPreprocessorNumpy,
    "whisper80": WhisperPreprocessorNumpy,
}
pairs = {
    name: [each(sound, lengths)[0] for each in (OnnxPreprocessor(name, {}), kind(name))] for name, kind in odd.items()
}
Path(sys.argv[2]).write_bytes(pickle.dumps((found, pairs)))
