"""The front end: an ONNX file as plain data."""
