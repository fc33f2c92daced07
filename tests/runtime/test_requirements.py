"""What a user is told when the machine lacks something."""

import subprocess
import sys

import pytest
import torch
import triton
from triton.runtime.build import compile_module_from_src

import onnx2triton
from onnx2triton.runtime import requirements

GRAPH = "(float[2] x) => (y) { y = Neg(x) }"


def build_a_launcher():
    with requirements.explaining_setup():
        compile_module_from_src("#error no headers", "launcher")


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


@pytest.mark.parametrize(("variable", "message"), [("PATH", "there is none"), ("CC", "CC names '/nowhere'")])
def test_no_c_compiler(monkeypatch, variable, message):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, "/nowhere")
    if finder := getattr(triton.runtime.build, "_find_compiler", None):  # Newer Tritons remember what they found.
        monkeypatch.setattr(triton.runtime.build, "_find_compiler", finder.__wrapped__)
    with pytest.raises(RuntimeError, match=f"needs a C compiler.*{message}.*install gcc"):
        build_a_launcher()


def test_no_python_headers(monkeypatch, tmp_path):
    monkeypatch.setitem(requirements.sysconfig.get_config_vars(), "INCLUDEPY", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"needs Python's headers.*python3\.\d+-dev"):
        build_a_launcher()


def test_a_cache_that_cannot_be_written(monkeypatch, tmp_path):
    (tmp_path / "file").touch()  # Unlike a folder's mode, this stops root too.
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(RuntimeError, match=r"cannot write to its cache.*set TRITON_CACHE_DIR"):
        build_a_launcher()


def test_any_other_error_passes_through():
    with pytest.raises(subprocess.CalledProcessError):
        build_a_launcher()
