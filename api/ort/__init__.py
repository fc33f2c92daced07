"""onnxruntime's Python interface for inference. `interface.py` lists its names, and `patch.py` puts them in place."""
