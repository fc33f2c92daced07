"""What a user is told when the machine lacks something."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import triton

import onnx2triton
from onnx2triton.runtime import requirements
from onnx2triton.runtime.cuda.compiling import compiling_for

GRAPH = "(float[2] x) => (y) { y = Neg(x) }"


@pytest.mark.parametrize("version", ["3.5.1", "4.0.0+git1"])
def test_an_unsupported_triton(build, version):
    folder = build(GRAPH).folder
    program = f"import triton; triton.__version__ = {version!r}; import {folder.name}"
    result = subprocess.run([sys.executable, "-c", program], cwd=folder.parent, capture_output=True, text=True)
    assert f"ImportError: this model cannot run with Triton {version}; install 'triton>=3.6" in result.stderr


def test_no_gpu(build, monkeypatch):
    package = build(GRAPH).package
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(ValueError, match=r"no device 'cuda'.*install NVIDIA's driver.*or load on 'cpu'"):
        package.load("cuda")


def test_too_old_a_gpu(build, monkeypatch):
    package = build(GRAPH).package
    card = {"name": "Tesla T4", "major": 7, "minor": 5, "shared_memory_per_block_optin": 2**16}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: type("Card", (), card))
    with pytest.raises(ValueError, match="Tesla T4 is sm_75, and kernels need sm_80"):
        package.load("cuda:0")


@pytest.mark.parametrize("device", [None, "cuda", "cuda:0"])
def test_an_amd_gpu(build, monkeypatch, device):
    compiled = build(GRAPH)
    card = {"name": "AMD Instinct MI300X", "major": 9, "minor": 4, "multi_processor_count": 304}
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: type("Card", (), card))
    refusal = "built for AMD's ROCm, and the kernels need an NVIDIA GPU.*load on 'cpu'"
    with pytest.raises(ValueError, match=refusal):
        compiled.package.load(device)
    with pytest.raises(ValueError, match=refusal):
        onnx2triton.InferenceSession(compiled.source.SerializeToString(), device=device)
    assert not onnx2triton.backend.supports_device("CUDA")
    assert compiled.package.load("cpu")([1, -2]).tolist() == [-1, 2]


def test_a_cache_that_cannot_be_written(build, monkeypatch, tmp_path):
    (tmp_path / "file").touch()  # Unlike a folder's mode, this stops root too.
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(onnx2triton.CompileError, match=r"cannot write to its cache.*set TRITON_CACHE_DIR"):
        onnx2triton.build(build(GRAPH).folder, "sm_90")


def test_any_other_error_passes_through():
    with pytest.raises(FileNotFoundError), requirements.explaining_setup():
        raise FileNotFoundError


def test_other_threads_keep_their_driver_while_kernels_compile(monkeypatch):
    monkeypatch.setattr(triton.runtime.driver, "_active", theirs := SimpleNamespace(get_current_device=lambda: 3))
    with compiling_for(90) as enlist, ThreadPoolExecutor(1, initializer=enlist) as ours:
        assert ours.submit(lambda: triton.runtime.driver.active.get_current_device()).result() == "sm_90"
        assert triton.runtime.driver.active.get_current_device() == 3
    assert triton.runtime.driver.active is theirs
