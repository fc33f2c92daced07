"""Lower: ONNX nodes to the IR. `graph.py` walks the graph, and `ops/` holds the operators."""
