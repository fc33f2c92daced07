import pickle
import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer

model = SentenceTransformer("Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
sentences = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again today."]
Path(sys.argv[1]).write_bytes(pickle.dumps(model.encode(sentences, normalize_embeddings=True)))
