import numpy as np
import pytest
import torch

import onnx2triton
from support import parse

RELU = parse("(float[n] x) => (y) { y = Relu(x) }")
SQUEEZE = parse("(float[1,n] x, int64[1] axes) => (y) { y = Squeeze(x, axes) }")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (b"", {}, "is empty"),
        (b"<html>not found</html>", {}, "not an ONNX model"),
        ("absent.onnx", {}, "cannot read absent.onnx"),
        (RELU, {"precision": "fp8"}, "precision must be one of"),
        (RELU, {"dims": {"m": 3}}, "no dynamic dim 'm'; it has 'n'"),
        (RELU, {"dims": {"n": -3}}, "whole number"),
        (RELU, {"dims": {"n": 10**20}}, r"from 0 to 2\*\*63 - 1, not 100000000000000000000"),
        (RELU, {"dims": {"n": 10**5000}}, "dim 'n' must be"),
        (RELU, {"dims": [("n", 3)]}, "dims must be a mapping"),
        (RELU, {"dims": np.array([1, 2])}, "dims must be a mapping"),
        (RELU, {"consts": ["x"]}, "consts must be a mapping"),
        (RELU, {"consts": {0: [1]}}, "consts must be a mapping from names"),
        (RELU, {"consts": {"x": [1j]}}, "does not fit its type"),
        (RELU, {"consts": {"x": np.array(["2020"], "datetime64[Y]")}}, "does not fit its type"),
        (RELU, {"consts": {"x": torch.ones(2, requires_grad=True)}}, "not an array of float32"),
        (RELU, {"precision": np.array("fp32")}, "precision must be one of"),
        (RELU, {"keep_fp32": np.array("Relu")}, "keep_fp32 must be"),
        ("a\0b", {}, "cannot read"),
        ("long" * 100, {}, "name too long"),
        (RELU, {"consts": {"z": 1}}, "no input 'z'"),
        (SQUEEZE, {}, "--const axes=JSON"),
        (SQUEEZE, {"consts": {"axes": [0.5]}}, "does not fit its type"),
        (SQUEEZE, {"consts": {"axes": [[0]]}}, r"has shape \[1, 1\], not \[1\]"),
        (SQUEEZE, {"consts": {"axes": [4]}}, "axis 4 is out of range"),
        (parse("(float[2] x, float[3] z) => (y) { [sum] y = Add(x, z) }"), {}, "'sum'.*not 2 and 3"),
        (parse("(float[2] x, int64[2] z) => (y) { y = Add(x, z) }"), {}, "float32 and int64"),
        (parse("(float[2] x) => (y) { y = Add(x, ghost) }"), {}, "'ghost', which nothing defines"),
        (parse("(float[2] x) => (y) { y = Neg(x)  y = Abs(x) }"), {}, "'y', which is already defined"),
        (parse("(float[2] x) => (y) { y, y = Split<num_outputs=2>(x) }"), {}, "'y', which is already defined"),
        (parse("(float[2] x, float[3] x) => (y) { y = Neg(x) }"), {}, "two inputs named 'x'"),
        (parse("(float[1] x) => (y) <float w = {1}> { y = Add(x, w) }", w=2.0), {}, "two initializers named 'w'"),
        (parse("(float[2] x) => (y) { y = Neg(x) }", opset=99), {}, "opset 99 is newer"),
        (parse("(float[2] x) => (y) { t = Neg(y)  y = Add(x, t) }"), {}, "cycle"),
        (parse("(float[2] x) => (y) { y = Elu<alpha=2>(x) }"), {}, "'alpha' must be of type FLOAT"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 99 and value.isprintable() else "",
)
def test_a_refusal_names_its_cause_and_writes_nothing(tmp_path, model, options, message):
    with pytest.raises(onnx2triton.CompileError, match=message):
        onnx2triton.compile(model, tmp_path / "pkg", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_cannot_exist(tmp_path):
    with pytest.raises(onnx2triton.CompileError, match="cannot write"):
        onnx2triton.compile(RELU, tmp_path / "a\0b" / "pkg")


def test_a_name_that_cannot_be_imported(tmp_path):
    with pytest.raises(onnx2triton.CompileError, match="try 'my_model'"):
        onnx2triton.compile(RELU, tmp_path / "my-model")


@pytest.mark.parametrize("is_package", [False, True])
def test_files_that_we_did_not_write_are_never_replaced(tmp_path, is_package):
    folder = tmp_path / "pkg"
    folder.mkdir()
    if is_package:
        onnx2triton.compile(RELU, folder)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(onnx2triton.CompileError, match="generated package"):
        onnx2triton.compile(RELU, folder, force=True)
    assert (folder / "notes.txt").read_text() == "mine"
