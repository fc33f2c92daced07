import pytest


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("sessions")


@pytest.fixture
def warm_cache(shared_cache, monkeypatch):
    """These tests open the same few models again and again."""
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(shared_cache))
