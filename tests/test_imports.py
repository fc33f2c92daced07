"""Imports run one way, between folders and inside each."""

import ast
import tomllib
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["kernels", "runtime", "codegen", "api"]
PASSES = ["ir", "frontend", "lower", "rewrite", "fuse", "plan", "emit", "package", "pipeline"]


def imported_by(path):
    """Each module or name, by its path in the repository if it is ours."""
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.parts[: -node.level] if node.level else ()
            for alias in node.names:
                parts = (*package, *filter(None, (node.module or "").split(".")), alias.name)
                yield parts[1:] if parts[0] == "api" and parts[1] in LAYERS else parts


@pytest.fixture(scope="module")
def imports():
    paths = [path.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
    return [(path.with_suffix("").parts, target) for path in paths for target in imported_by(path)]


def test_no_two_modules_or_folders_import_each_other(imports):
    graph = defaultdict(set)
    for source, target in imports:
        depth = next(depth for depth in range(1, 9) if source[:depth] != target[:depth])
        graph[source[:depth]].add(target[:depth])
    order = [*TopologicalSorter(graph).static_order()]
    assert order.index(("kernels",)) < order.index(("runtime",)) < order.index(("api",))


def test_no_pass_imports_a_later_one(imports):
    passes = [(source, target) for source, target in imports if source[0] == target[0] == "codegen"]
    pairs = {(source[1], target[1]) for source, target in passes if source[1] in PASSES and target[1] in PASSES}
    assert pairs and not [pair for pair in pairs if PASSES.index(pair[0]) < PASSES.index(pair[1])]


@pytest.mark.parametrize(
    ("layer", "barred"),
    [
        ("kernels", {"runtime", "codegen", "api", "onnx", "onnx2triton"}),
        ("runtime", {"codegen", "api", "onnx", "onnx2triton"}),
        ("codegen", {"api", "runtime", "kernels", "torch", "triton"}),
    ],
)
def test_a_package_needs_no_compiler_and_the_compiler_no_torch(imports, layer, barred):
    shared = {("kernels", "specs"), ("kernels", "costs"), ("runtime", "gc_tuning")}
    targets = {target for source, target in imports if source[0] == layer and target[:2] not in shared}
    assert not [target for target in targets if target[0] in barred]


def test_the_wheel_takes_every_folder_of_modules():
    """An editable install finds a folder that pyproject.toml leaves out, so no other test here would miss it."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT).parts for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    assert set(listed) == {".".join(["onnx2triton", *(parts[1:] if parts[0] == "api" else parts)]) for parts in folders}
