import itertools
import os
import sys
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Otherwise onnxruntime reports to Microsoft, from its import on.
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The workers fill the cores already, and NumPy's idle threads spin.

import pytest
import torch

from support import Compiled, RunsOn, bytecode, parse
from support.devices import CHIPS, load_compiling_for, multiply_capacities, separate_buffers
from support.models import forget_packages

torch.set_num_threads(1)
bytecode.share_between_packages()
# `python -m` puts the repository first on the path, where transformers would take `kernels/` for Hugging Face's.
sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parents[1])


def pytest_addoption(parser):
    parser.addoption("--graphs", type=int, default=100, help="how many random graphs to try")
    parser.addoption("--mutants", type=int, default=300, help="how many damaged models to try")
    parser.addoption("--repeats", type=int, default=50, help="how many times to look for a race")
    parser.addoption("--compile-for", choices=CHIPS, help="use this chip's tiles, and also compile every launch for it")
    parser.addoption("--release", type=Path, help="a checkout of the first release, if git's history is not at hand")
    parser.addoption("--separate-buffers", action="store_true", help="give each buffer an allocation of its own")
    parser.addoption("--spare-capacity", type=int, default=1, help="multiply capacities, as a warm-up may")


def pytest_collection_modifyitems(config, items):
    if not torch.cuda.is_available():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


def _builder(request, folder, runs_on):
    serial, chip = itertools.count(), request.config.getoption("--compile-for")
    load = partial(load_compiling_for, CHIPS[chip]) if chip else runs_on.load

    def adjusted(package):
        if request.config.getoption("--separate-buffers"):
            separate_buffers(package)
        if (factor := request.config.getoption("--spare-capacity")) > 1:
            multiply_capacities(package, factor)
        return package

    def build(model, **options):
        source = parse(model) if isinstance(model, str) else model
        return Compiled(source, folder / f"pkg{next(serial)}", lambda package: load(adjusted(package)), **options)

    request.addfinalizer(forget_packages)
    return build


@pytest.fixture
def build(request, tmp_path):
    """Compiles, imports and loads a model, or a graph's text."""
    return _builder(request, tmp_path, RunsOn.DEFAULT)


@pytest.fixture(params=[RunsOn.DEFAULT, RunsOn.GPU_TILES], ids=lambda runs_on: runs_on.name.lower())
def build_tiled(request, tmp_path):
    """As `build`, and then again in the interpreter with a GPU's tiles."""
    return _builder(request, tmp_path, request.param)


@pytest.fixture
def build_for_gpu(request, tmp_path):
    """As `build`, but always with Hopper's tiles."""
    return _builder(request, tmp_path, RunsOn.LIKE_A_GPU)
