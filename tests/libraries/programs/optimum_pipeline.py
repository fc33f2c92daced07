import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from optimum.onnxruntime import pipeline

folder, task, prompt, results = sys.argv[1:]
pipe = pipeline(
    task,
    folder,
    device=0 if torch.cuda.is_available() else -1,
    model_kwargs={"provider": "CUDAExecutionProvider" if torch.cuda.is_available() else "CPUExecutionProvider"},
)
settings = {"max_new_tokens": 3, "do_sample": False, "num_beams": 1}
if task == "automatic-speech-recognition":
    text = pipe(np.load(prompt), generate_kwargs=settings | {"language": "en"})["text"]
else:
    text = pipe(prompt, **settings)[0]["generated_text"]
Path(results).write_bytes(pickle.dumps({"text": text, "binds": pipe.model.use_io_binding}))
