import json
import os
import pty
import re
import shutil
import subprocess
import sys
import textwrap
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import RunsOn, assert_close, normal, parse
from support.models import import_package

SUM = "(float[rows,cols] x, int64[1] axes) => (y) { h = MatMul(x, w)  y = ReduceSum(h, axes) }"


@pytest.fixture
def command(tmp_path):
    """Runs an installed command in a folder that holds `model.onnx`."""
    onnx.save(parse(SUM, w=normal(4, 8)), tmp_path / "model.onnx")

    def run(line):
        name, *arguments = line.split()
        program = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
        return subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("name", ["compile", "onnx2triton compile"])
def test_every_option_takes_effect(command, tmp_path, name):
    done = command(f"{name} model.onnx -o pkg/ --precision fp16 --dim rows=3 --dim cols=4 --const axes=[1]")
    assert (done.returncode, done.stderr) == (0, "")
    assert "import pkg" in done.stdout
    model = RunsOn.DEFAULT.load(import_package(tmp_path / "pkg"))
    assert [(port.name, port.shape) for port in model.get_inputs()] == [("x", [3, 4])]
    assert_close(model(normal(3, 4)), (normal(3, 4) @ normal(4, 8)).sum(1, keepdims=True), 3e-3)
    assert 'dot="fp16"' in (tmp_path / "pkg/model.py").read_text()


def test_unsupported_operators_are_listed_at_once(command, tmp_path):
    graph = """(float[2] x) => (y) {
        ["/head/decode_0"] a = com.acme.FusedDecode(x)  b = com.acme.FusedDecode(a)
        ["/pre/split"] c, n = StringSplit(b)  y = Relu(c)
    }"""
    onnx.save(parse(graph), tmp_path / "detector.onnx")
    done = command("compile detector.onnx -o pkg")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines() == [
        "error: detector.onnx uses 2 operators that are not supported:",
        "  FusedDecode (com.acme), 2 nodes, first: /head/decode_0",
        "  StringSplit (ai.onnx, opset 21), 1 node: /pre/split",
        "The supported operators: docs/operators.md",
        "Nothing was written.",
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["detector.onnx", "model.onnx"]


def test_force_replaces_an_edited_package(command, tmp_path):
    line = "compile model.onnx -o pkg --const axes=[0]"
    command(line)
    edited = tmp_path / "pkg/fused.py"
    edited.write_text("# mine")
    refused = command(line)
    assert (refused.returncode, edited.read_text()) == (1, "# mine")
    assert "fused.py" in refused.stderr and "--force" in refused.stderr
    assert command(f"{line} --force").returncode == 0
    assert RunsOn.DEFAULT.load(import_package(tmp_path / "pkg"))(np.ones((2, 4), np.float32)).shape == (1, 8)


@pytest.mark.parametrize(
    "arguments", ["", "-o p --dim rows", "-o p --dim rows=-1", "-o p --const axes=[", "-o p --precision fp8"]
)
def test_wrong_usage_exits_with_2(command, arguments):
    done = command(f"compile model.onnx {arguments}")
    assert done.returncode == 2
    assert "Traceback" not in done.stderr


def test_on_a_terminal_progress_goes_to_stderr_and_json_to_stdout(command, tmp_path):
    screen, terminal = pty.openpty()
    line = [sys.executable, "-m", "onnx2triton", *"compile model.onnx -o out/pkg --const axes=[1] --json".split()]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with os.fdopen(screen, "rb", buffering=0) as file, suppress(OSError):
            while piece := file.read(4096):
                shown += piece
        summary = json.load(process.stdout)
    passes = dict.fromkeys(re.findall(r"Compiling model.onnx: (\w+)", shown.decode()))
    assert list(passes) == ["read", "lower", "rewrite", "fuse", "plan", "emit", "write"]
    assert (summary["package"], summary["launches"], summary["call"]) == ("out/pkg", 2, "y = model(x)")


def test_the_lines_that_it_prints_use_the_package(command, tmp_path):
    _, lines = command("compile model.onnx -o elsewhere/pkg --const axes=[1]").stdout.split("\n\n")
    code = f"x = [[1, 2, 3, 4]]\n{textwrap.dedent(lines)}assert y.shape == (1, 1)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_version_and_help(command):
    assert command("onnx2triton --version").stdout == f"onnx2triton {metadata.version('onnx2triton')}\n"
    overview = command("onnx2triton --help").stdout
    assert all(name in overview for name in ("compile", "inspect", "verify", "bench", "tune"))
