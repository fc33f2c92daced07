"""onnxruntime's own operators, in the domain `com.microsoft`."""
