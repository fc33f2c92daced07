"""Each public name of onnxruntime's is ours too, or is in the manual's table with its reason."""

import inspect
import re

import onnxruntime
import pytest

import onnx2triton
from support.pages import ROOT

SHARED = sorted({*dir(onnxruntime)} & {*dir(onnx2triton)})
IMPORTS = {"contextlib", "import_capi_exception", "onnxruntime_validation"}
"""What its `__init__.py` leaves behind."""


def public(holder):
    return {name for name in dir(holder) if not name.startswith("_")}


def fields(kind):
    return public(kind) | {*getattr(kind, "__dataclass_fields__", ())}


def listed():
    table = (ROOT / "docs/onnxruntime.md").read_text().split("## What is missing")[1].split("\n## ")[0]
    rows = [line.split("|")[1:3] for line in table.splitlines() if line.startswith("| `")]
    assert all(reason.strip() for _, reason in rows)
    return {name for names, _ in rows for name in re.findall(r"`([\w.]+)`", names)}


def missing():
    subpackages = {name for name in public(onnxruntime) if inspect.ismodule(getattr(onnxruntime, name))}
    found = public(onnxruntime) - IMPORTS - subpackages - public(onnx2triton)
    for name in SHARED:
        theirs, ours = getattr(onnxruntime, name), getattr(onnx2triton, name)
        if inspect.isclass(theirs) and not name.startswith("_"):
            members = {*theirs.__members__} if hasattr(theirs, "__members__") else public(theirs)
            found |= {f"{name}.{each}" for each in members - fields(ours) - {*getattr(ours, "__members__", ())}}
    return found


def test_the_manual_lists_exactly_what_is_missing():
    assert not missing() - listed()
    # An older onnxruntime lacks some of them too.
    for name in listed() - missing():
        for library in onnxruntime, onnx2triton:
            owner, _, member = name.rpartition(".")
            assert not hasattr(getattr(library, owner) if owner else library, member), name


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue", "OrtDevice"])
def test_methods_take_the_same_keywords(name):
    def keywords(method):
        parameters = inspect.signature(method).parameters.values()
        return [(each.name, each.default) for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    theirs, ours = getattr(onnxruntime, name), getattr(onnx2triton, name)
    for member in public(theirs) & public(ours):
        wanted = keywords(getattr(theirs, member))
        assert keywords(getattr(ours, member))[: len(wanted)] == wanted, member


def test_the_modules_functions_answer(capsys):
    ort = onnx2triton
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    accepted = [
        ort.create_and_register_allocator(memory, ort.OrtArenaCfg({})),
        ort.create_and_register_allocator_v2("CPUExecutionProvider", memory, {}, None),
        ort.disable_telemetry_events(),
        ort.enable_telemetry_events(),
        ort.preload_dlls(directory=""),
        ort.print_debug_info(),
        ort.set_default_logger_callback(print),
        ort.set_default_logger_severity(3),
        ort.set_default_logger_verbosity(0),
        ort.set_global_thread_pool_sizes(1, 1),
    ]
    assert {*accepted} == {None} and ort.get_build_info() in capsys.readouterr().out
    assert ort.get_available_providers()[-1] == "CPUExecutionProvider" and not ort.has_collective_ops()
    assert {*ort.get_available_providers()} <= {*ort.get_all_providers()}
    assert ort.get_device() == ("GPU" if "CUDAExecutionProvider" in ort.get_available_providers() else "CPU")
    assert ort.get_version_string() == ort.__version__ == ort.capi.build_and_package_info.__version__
    assert ort.OrtValue.ortvalue_from_shape_and_type([2], 1, memory_info=memory).device_name() == "cpu"
