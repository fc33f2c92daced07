"""The arguments that a kernel is handed are those that its PTX declares. This needs no GPU."""

import re
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch

from onnx2triton.kernels.core.launch import Target
from onnx2triton.runtime.cuda import launching
from onnx2triton.runtime.cuda.compiling import compiled
from onnx2triton.runtime.cuda.sequence import sequence_of
from support import normal, parse
from support.devices import H100, built_for, interpreter, launches_for

CASES = {
    "descriptors": (
        parse("(float[4096,768] x) => (y) { a = Softmax(x)  b = MatMul(a, w)  y = Softmax(b) }", w=normal(768, 768)),
        [normal(4096, 768)],
    ),
    "dims and checks": (
        "(float[n,m] x, int64[k] i) => (y, z) <int64[1] two = {2}> { g = Gather(x, i)  y, z = TopK(g, two) }",
        [normal(9, 300), np.arange(4)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_parameter_gets_a_value_of_its_size(build, monkeypatch, case):
    monkeypatch.setattr(launching, "tensor_map", lambda matrix, encoding: bytes(128))
    (source, inputs), sizes = CASES[case], set()
    package = build(source, precision="fp16").package
    with (device := interpreter(package, H100)).watched(dry=True) as played:
        package.load(device)(*inputs)
    launches = sequence_of(played[0], played[0].table.words, device._faults, device.target)
    codes = [*compiled(launches, Target(**H100))]
    for launch, code, kernel in zip(launches, codes, built_for(H100, launches), strict=True):
        header = re.search(r"\.entry \w+\((.*?)\)", kernel.asm["ptx"], re.DOTALL)[1]
        declared = re.findall(r"\.[usbf](\d+) .*_param_\d+(?:\[(\d+)\])?", header)
        values = launching.packed_arguments(code, launch)
        assert [*map(len, values)] == [int(bits) // 8 * int(count or 1) for bits, count in declared]
        tensors = (each for each in launch.args if isinstance(each, torch.Tensor))
        assert all(struct.pack("Q", each.data_ptr()) in values for each in tensors)
        sizes.update(map(len, values))
    assert sizes == {4, 8, *[128] * (case == "descriptors")}


def test_a_kernel_that_makes_descriptors_is_handed_a_workspace(build):
    heads = "float16[b,8,s,64]"
    package = build(parse(f"({heads} q, {heads} k, {heads} v) => (y) {{ y = Attention(q, k, v) }}", 24)).package
    x = np.zeros((4, 8, 2000, 64), np.float16)
    (launch,) = launches_for(H100, package, x, x, x, tile="consumers=2")
    (code,) = compiled([launch], Target(**H100))
    assert launching.packed_arguments(code, launch)[-2] == struct.pack("Q", launch.workspace.memory.data_ptr())
    with pytest.raises(ValueError, match="scratch memory"):
        [*compiled([replace(launch, workspace=None)], Target(**H100))]
