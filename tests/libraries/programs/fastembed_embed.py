import pickle
import sys
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import hf_hub_download

name = "Xenova/all-MiniLM-L6-v2"
for file in "onnx/model.onnx", "config.json", "tokenizer_config.json", "special_tokens_map.json", "tokenizer.json":
    folder = Path(hf_hub_download(name, file)).parent
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/model.onnx")
model = TextEmbedding(name, cache_dir="fastembed", specific_model_path=str(folder))
sentences = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again today."]
Path(sys.argv[1]).write_bytes(pickle.dumps(np.stack([*model.embed(sentences)])))
