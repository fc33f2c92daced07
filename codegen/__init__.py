"""ONNX file to package. `pipeline.py` lists the passes."""
