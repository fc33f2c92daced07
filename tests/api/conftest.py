import pytest

import onnx2triton.cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache for sessions."""
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The packages that sessions have compiled during the test."""
    packages, build = [], onnx2triton.cache.build
    monkeypatch.setattr(onnx2triton.cache, "build", lambda *args: packages.append(build(*args)) or packages[-1])
    return packages
