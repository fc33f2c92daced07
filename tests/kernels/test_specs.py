"""`kernels/specs.py` says what the library's real signatures say, and a package holds what it imports of them."""

import importlib
import inspect
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import triton

import onnx2triton
from onnx2triton.codegen import library
from onnx2triton.codegen.plan.schedules import Schedule
from onnx2triton.kernels import specs
from onnx2triton.kernels.core.dense import Operand
from onnx2triton.kernels.core.launch import Hook, TensorRef
from support import assert_close, normal, parse
from support.models import import_package


def real(name):
    return getattr(importlib.import_module(f"onnx2triton.kernels.{library.modules_by_name()[name]}"), name)


def names(words):
    return {word.removesuffix("?") for word in words.split()}


@pytest.mark.parametrize("name", specs.LAUNCHERS)
def test_a_launcher_takes_the_keywords_that_it_declares(name):
    spec, (first, *parameters) = specs.LAUNCHERS[name], inspect.signature(real(name)).parameters.values()
    assert first.name == "recorder" and {each.kind for each in parameters} == {inspect.Parameter.KEYWORD_ONLY}
    assert {each.name: each.default is each.empty for each in parameters} == spec.keywords

    def typed(*types):
        return {keyword for keyword, hint in typing.get_type_hints(real(name)).items() if hint in types}

    hooked_results = {"out"} if "epilogue" in spec.keywords else set()
    assert typed(Operand, Operand | None) == names(spec.operands) | hooked_results
    assert typed(Hook, Hook | None) == names(spec.transforms)
    assert typed(TensorRef, TensorRef | None) >= names(spec.results) - hooked_results


@pytest.mark.parametrize("schedule", Schedule)
def test_each_schedule_has_its_launcher(schedule):
    assert schedule.value in specs.SCHEDULES
    assert [*inspect.signature(real(schedule.value)).parameters][:4] == ["recorder", "kernel", "extents", "args"]


@pytest.mark.parametrize(("name", "spec"), [*specs.INTRINSICS.items(), *specs.HOST_FUNCTIONS.items()])
def test_a_function_takes_the_parameters_that_it_declares(name, spec):
    function = real(name)
    assert isinstance(function, triton.KernelInterface) == (name in specs.INTRINSICS)
    parameters = inspect.signature(getattr(function, "fn", function)).parameters.values()
    assert [each.name + "?" * (each.default is not each.empty) for each in parameters] == spec.parameters.split()


def test_no_name_is_declared_twice():
    tables = specs.LAUNCHERS, specs.SCHEDULES, specs.INTRINSICS, specs.HOST_FUNCTIONS
    assert len(library.modules_by_name()) == sum(map(len, tables))


@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (1, 7), (3, 7)])
def test_causal_attention_counts_the_scores_that_are_visible(queries, keys):
    sizes = {"batch": 2, "queries": queries, "keys": keys, "depth": 8, "value_depth": 4, "diagonal": keys - queries}
    visible = sum(key <= query + sizes["diagonal"] for query in range(queries) for key in range(keys))
    assert specs.LAUNCHERS["attention"].operations(sizes, min) == 2 * 2 * visible * (8 + 4)


def test_the_contract_loads_neither_torch_nor_triton():
    code = "import sys, onnx2triton.kernels.specs; print({'torch', 'triton'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", [*specs.LAUNCHERS, "elementwise", "random_bits", "decode_float"])
def test_the_files_for_a_name_are_enough_to_import_it(tmp_path, name):
    code = {"__init__.py": "\n".join(library.imports([name]))}
    for path, text in (code | library.files_for(code)).items():
        (tmp_path / "pkg" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pkg" / path).write_text(text)
    assert hasattr(import_package(tmp_path / "pkg"), name)


SHARED = "__init__", "costs", "specs"


def families(folder):
    files = (path.relative_to(folder / "kernels") for path in (folder / "kernels").rglob("*.py"))
    return {path.with_suffix("").as_posix() for path in files if path.parts[0] != "core" and path.stem not in SHARED}


def test_a_package_holds_only_the_kernels_that_it_imports(tmp_path):
    folder, x = tmp_path / "pkg", normal(3, 9)
    onnx2triton.compile(parse("(float[n,9] x) => (y) { y = CumSum(x, last) }", last=1), folder)
    assert families(folder) == {"ops/scan"}
    assert_close(import_package(folder).load("cpu")(x), x.cumsum(1))

    onnx2triton.compile(parse("(float[n,9] x) => (y) { y = Neg(x) }"), folder)
    assert not families(folder) and not (folder / "kernels/ops").exists()
    assert_close(import_package(folder).load("cpu")(x), -x)


def test_kernels_that_a_user_copies_in_work_and_count_as_edits(tmp_path):
    folder, graph = tmp_path / "pkg", parse("(float[n] x) => (y) { y = Neg(x) }")
    onnx2triton.compile(graph, folder)
    shutil.copytree(Path(specs.__file__).parent, folder / "kernels", dirs_exist_ok=True)
    model = folder / "model.py"
    model.write_text(model.read_text() + "from .kernels.ops.sort import sort_rows\n")
    assert_close(import_package(folder).load("cpu")(normal(4)), -normal(4))
    with pytest.raises(onnx2triton.CompileError, match=r"edits in .*kernels/ops/sort\.py"):
        onnx2triton.compile(graph, folder)
    onnx2triton.compile(graph, folder, force=True)
    assert not families(folder)


@pytest.mark.parametrize("name", ["blocks", "estimate", "resident", "matmul"])
def test_an_input_may_be_passed_with_or_without_an_underscore(build, name):
    """Which words generated code keeps for itself changes with the library, and a caller's keywords must not."""
    model, x = build(f"(float[n] {name}) => (y) {{ y = Neg({name}) }}"), normal(4)
    for keyword in (name, f"{name}_"):
        assert_close(model(**{keyword: x}), -x)
