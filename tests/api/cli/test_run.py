"""`onnx2triton run`, as a process of its own."""

import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from support import parse

PROGRAM = """
import sys
import numpy as np
import onnxruntime
import neighbour

for _ in range(2):
    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    (y,) = session.run(None, {"x": np.eye(16, dtype=np.float32)})
print(__name__, sys.argv, y[0, 0])
sys.exit(3)
"""


@pytest.fixture
def launch(tmp_path):
    def launch(*arguments):
        command = [sys.executable, "-m", "onnx2triton", "run", *arguments]
        variables = os.environ | {"ONNX2TRITON_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return launch


def test_a_script_gets_its_arguments_and_our_sessions(launch, tmp_path):
    graph = "(float[n,16] x) => (float[n,16] y) { y = MatMul(x, w) }"
    onnx.save(parse(graph, w=np.linspace(1.001, 2, 256, dtype=np.float32).reshape(16, 16)), tmp_path / "model.onnx")
    (tmp_path / "app").mkdir()
    (tmp_path / "app/neighbour.py").touch()
    (tmp_path / "app/main.py").write_text(PROGRAM)
    done = launch("--precision", "bf16", "app/main.py", "--precision", "-m", "--", "--help")
    assert (done.returncode, done.stdout) == (3, "__main__ ['app/main.py', '--precision', '-m', '--', '--help'] 1.0\n")
    assert re.search(
        r"onnx2triton ran 1 model:\n  model.onnx: 2 calls in [\d.]+ s, after [\d.]+ s to load\n$", done.stderr
    )


def test_a_module_that_fails_shows_its_own_frames(launch, tmp_path):
    (tmp_path / "tool.py").write_text("import sys\nprint(__name__, sys.argv[1:])\nraise EOFError('no more')")
    done = launch("-m", "tool", "-h")
    assert (done.returncode, done.stdout) == (1, "__main__ ['-h']\n")
    assert re.findall(r'File ".*/(.*)"', done.stderr) == ["tool.py"]
    assert done.stderr.endswith("EOFError: no more\nonnx2triton ran 0 models\n")


@pytest.mark.parametrize(
    ("arguments", "message"), [(["absent.py"], "no file absent.py"), (["-m", "absent"], "no module 'absent'")]
)
def test_a_program_that_is_not_there_is_wrong_usage(launch, arguments, message):
    done = launch(*arguments)
    assert done.returncode == 2 and message in done.stderr and "models" not in done.stderr
