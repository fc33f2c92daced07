import subprocess
import sys

import onnx

from support import normal, parse


def test_each_pass_can_be_printed(tmp_path):
    graph = "(float[n,64] x) => (y) { h = MatMul(x, w)  y = Softmax(h) }"
    onnx.save(parse(graph, w=normal(64, 48)), tmp_path / "model.onnx")
    command = [sys.executable, "-m", "onnx2triton.codegen", tmp_path / "model.onnx"]
    lowered, rewritten, fused = subprocess.check_output(command, text=True).split("\n\n")
    assert "float32[64, 48] = weight 'w'" in lowered
    assert "float32[48, 64] = weight 'w'" in rewritten
    assert "stored because it is an output, or the host reads it, for row < n, col < 48" in fused
