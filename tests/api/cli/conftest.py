import itertools
import json
import subprocess
import sys
from typing import NamedTuple

import onnx
import pytest
import torch

import onnx2triton
from onnx2triton import cli
from support.commands import Pair, simulate_gpu


class Done(NamedTuple):
    returncode: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs `onnx2triton` in this process, where a package is imported only once."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["onnx2triton", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return Done(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def spawn(tmp_path):
    """Runs it in a process of its own, which keeps torch's profiler out of this one."""

    def spawn(*arguments):
        command = [sys.executable, "-m", "onnx2triton", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        return Done(done.returncode, done.stdout, done.stderr)

    return spawn


@pytest.fixture
def run_timed(run, spawn, monkeypatch):
    """Runs `bench` or `tune` on the GPU, or on a stand-in if there is none. `device` opens that for a `Folder`."""
    if torch.cuda.is_available():
        spawn.device = lambda folder: folder.device("cuda")
        return spawn
    run.device = simulate_gpu(monkeypatch)
    return run


@pytest.fixture
def package(tmp_path):
    """Saves a model and compiles it, without importing the package."""
    serial = itertools.count()

    def package(model, **options):
        folder = tmp_path / f"pkg{next(serial)}"
        onnx.save(model, folder.with_suffix(".onnx"))
        onnx2triton.compile(model, folder, **options)
        return Pair(folder, folder.with_suffix(".onnx"))

    return package
