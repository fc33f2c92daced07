import pickle
import sys
from pathlib import Path

import torch
from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq

folder, family, results = sys.argv[1:]
kind = {"whisper": ORTModelForSpeechSeq2Seq, "t5": ORTModelForSeq2SeqLM, "llama": ORTModelForCausalLM}[family]
provider = "CUDAExecutionProvider" if torch.cuda.is_available() else "CPUExecutionProvider"
model = kind.from_pretrained(folder, provider=provider, use_io_binding=True)
torch.manual_seed(0)
prompt = torch.randn(2, 80, 3000) if family == "whisper" else torch.randint(3, 99, (2, 5))
found = model.generate(
    prompt.to(model.device), min_new_tokens=4, max_new_tokens=4, return_dict_in_generate=True, output_scores=True
)
tokens, scores = found["sequences"].cpu().numpy(), torch.stack(found["scores"]).cpu().numpy()
Path(results).write_bytes(pickle.dumps({"tokens": tokens, "scores": scores, "device": model.device.type}))
