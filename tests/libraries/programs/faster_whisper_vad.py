import pickle
import sys
from pathlib import Path

import numpy as np
from faster_whisper.vad import get_speech_timestamps, get_vad_model

sound = np.load(sys.argv[1])
found = {"stretches": get_speech_timestamps(sound), "chances": get_vad_model()(sound[: len(sound) // 512 * 512])}
Path(sys.argv[2]).write_bytes(pickle.dumps(found))
