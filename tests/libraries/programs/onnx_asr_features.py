import pickle
import sys
from pathlib import Path

import numpy as np
from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor
from onnx_asr.preprocessors.resampler import Resampler

sound = np.load(sys.argv[1])[None, 12000:28000]
lengths = np.array([sound.shape[1]])
names = "gigaam_v2", "gigaam_v3", "kaldi", "nemo80", "nemo128_conv", "wespeaker", "whisper80"
found = {name: [*OnnxPreprocessor(name, {})(sound, lengths)] for name in names}
found["resampled"] = [*Resampler(8000, {})(sound, lengths, 16000)]
Path(sys.argv[2]).write_bytes(pickle.dumps(found))
