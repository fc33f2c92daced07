"""The machine code does what the PTX says, where NVIDIA's assembler is known to get that wrong. This needs no GPU."""

import re
import subprocess

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
from triton.backends.nvidia.compiler import CUDABackend

from onnx2triton.runtime.cuda import ptx
from support import normal, parse
from support.devices import H100, compile_for
from support.epilogues import CONTINUOUS_EPILOGUES, FLOAT_EPILOGUES, INTEGER_EPILOGUES
from support.nodes import integers
from support.sass import Instruction, disassembled, early_writes, machine_code, registers


def assert_products_survive(model, x):
    """The assembler may drop a product's result, or any one of the registers that hold it, in favour of a constant."""
    (kernel,) = compile_for(H100, model.package, x)
    code = [(each.opcode, each.operands) for each in machine_code(kernel)]
    products = [place for place, (opcode, _) in enumerate(code) if "GMMA" in opcode]
    assert len(products) >= kernel.asm["ptx"].count("wgmma.mma_async") > 0
    assert not any(code[place][1].startswith("RZ") for place in products)
    opcode, operands = code[products[-1]]
    unread = registers(operands.split(",")[0], int(re.search(r"64x(\d+)", opcode)[1]) // 2)
    for opcode, operands in code[products[-1] + 1 :]:
        target, _, sources = operands.partition(",")
        width = {"128": 4, "64": 2, "4": 4, "2": 2}.get(opcode.rpartition(".")[2], 1) if opcode.startswith("ST") else 1
        unread -= registers(sources, width)
        assert opcode.startswith("ST") or unread.isdisjoint(registers(target)), f"{opcode} {operands} loses a result"
    assert not unread


@pytest.mark.parametrize("epilogue", FLOAT_EPILOGUES)
@pytest.mark.parametrize(
    ("precision", "depth", "product"),
    [("fp16", 64, "m = MatMul(x, w)  p = Add(m, c)"), ("tf32", 512, "p = MatMul(x, w)")],
    ids=["one step from a bias", "a loop from zero"],
)
def test_a_float_epilogue_keeps_its_product(build, precision, depth, product, epilogue):
    weights = {"w": normal(depth, 48) / depth**0.5, "c": np.float32(-0.6), "minus": np.float32(-1)}
    rows = 64 if re.search(r"(Sin|Cos|Tan|Pow)\(|Mod", epilogue) else "n"  # Only a small product takes these in.
    model = build(
        parse(f"(float[{rows},{depth}] x) => (y) {{ {product}  {epilogue} }}", 24, **weights), precision=precision
    )
    assert_products_survive(model, x := normal(64, depth))
    if torch.cuda.is_available() and epilogue in CONTINUOUS_EPILOGUES:
        model.check(x, tolerance=1e-2)


@pytest.mark.parametrize("epilogue", INTEGER_EPILOGUES)
def test_an_integer_epilogue_keeps_its_product(build, epilogue):
    graph = f"(int8[n,512] x) => (y) {{ p = MatMulInteger(x, w)  {epilogue} }}"
    model = build(parse(graph, w=integers(np.int8, 512, 48) // 2, c=np.int32(4), places=np.uint32(3)))
    assert_products_survive(model, x := integers(np.int8, 64, 512) // 2)
    if torch.cuda.is_available():
        model.check(x)


COMPUTED_OPERANDS = {
    "a concatenation": ("float16[9000,256] x, float16[9000,256] z", "a = Concat<axis=1>(x, z)", {}),
    "a constant pad": ("float16[9000,448] x", "a = Pad(x, pads, one)", {}),
    "a narrowed input": ("float[9000,512] x", "a = Identity(x)", {"precision": "fp16"}),
    "float32 in three products": ("float[9000,512] x", "a = Identity(x)", {}),
}


def product_of(build, operand):
    inputs, nodes, options = COMPUTED_OPERANDS[operand]
    dtype = np.float16 if "float16" in inputs else np.float32
    weights = {"w": normal(512, 256).astype(dtype) / 16, "pads": np.int64([0, 0, 0, 64]), "one": dtype(1)}
    model = build(parse(f"({inputs}) => (y) {{ {nodes}  y = MatMul(a, w) }}", **weights), **options)
    return model, [normal(*port.shape).astype(dtype) for port in model.model.get_inputs()]


@pytest.mark.parametrize("operand", COMPUTED_OPERANDS)
def test_no_register_is_overwritten_while_the_tensor_cores_read_it(build, operand):
    model, inputs = product_of(build, operand)
    (kernel,) = compile_for(H100, model.package, *inputs)
    assert early_writes(machine_code(kernel)) == []
    for _ in range(5 * torch.cuda.is_available()):
        model.check(*inputs, tolerance=2e-3)


@pytest.mark.parametrize(("left_running", "is_racy"), [(1, True), (0, False)])
def test_that_check_sees_a_loop_that_loads_over_a_running_product(left_running, is_racy):
    """Written out, as ptxas 13.4 no longer makes such code."""
    loop = [
        Instruction(0x00, "", "LDSM.16.M88.4", "R16, [R2]"),
        Instruction(0x10, "", "HGMMA.64x128x16.F32", "R24, R16, gdesc[UR8], R24, gsb0"),
        Instruction(0x20, "", "WARPGROUP.DEPBAR.LE", f"gsb0, {left_running:#x}"),
        Instruction(0x30, "@P0 ", "BRA", "0x0"),
    ]
    assert early_writes(loop) == loop[:is_racy]


MASKED_HALVES = """.version 8.7
.target sm_80
.address_size 64
.visible .entry masked(.param .u64 address) {{
    .reg .b16 %rs<4>; .reg .b32 %r<4>; .reg .b64 %rd0;
    ld.param.u64 %rd0, [address];
    ld.global.v2.b32 {{%r0, %r1}}, [%rd0];
    {rounding}
    and.b16 %rs2, %rs0, 32767;
    and.b16 %rs3, %rs1, 32767;
    st.global.v2.b16 [%rd0], {{%rs2, %rs3}};
}}"""


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    "rounding",
    [
        "cvt.rn.f16.f32 %rs0, %r0; cvt.rn.f16.f32 %rs1, %r1;",
        "cvt.rn.bf16.f32 %rs0, %r0; cvt.rn.bf16.f32 %rs1, %r1;",
        "cvt.rn.f16x2.f32 %r2, %r0, %r1; mov.b32 {%rs0, %rs1}, %r2;",
    ],
)
def test_both_halves_of_a_word_keep_their_masks(tmp_path, chip, rounding):
    (tmp_path / "masked.ptx").write_text(ptx.keep_masks_of_halves(MASKED_HALVES.format(rounding=rounding)))
    subprocess.run([triton.knobs.nvidia.ptxas.path, "-arch", chip, "masked.ptx"], cwd=tmp_path, check=True)
    assert disassembled((tmp_path / "elf.o").read_bytes(), "-sass").count("0x7fff,") == 2


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (5, 3), (70, 33), (64, 64)])
def test_a_16_bit_product_loses_its_sign(build, dtype, rows, cols):
    name = np.dtype(dtype).name
    model = build(f"({name}[{rows},32] a, {name}[32,{cols}] b) => (y) {{ p = MatMul(a, b)  y = Abs(p) }}")
    assert (model(np.ones((rows, 32), dtype), np.full((32, cols), -1, dtype)) == 32).all()


def test_a_kernel_that_was_cached_with_other_workarounds_is_built_again(build, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    source, x = "(float[n] x) => (y) { y = Neg(x) }", normal(5)

    def built_ptx():
        (kernel,) = compile_for(H100, build(source).package, x)
        return kernel.asm["ptx"]

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(ptx, "DIGEST", "earlier")
        earlier_release.setattr(ptx, "_REWRITES", [lambda text: f"{text}// stale\n"])
        assert "// stale" in built_ptx()
    assert "// stale" not in built_ptx()


def test_other_programs_kernels_are_left_alone():
    before = CUDABackend.make_ptx, CUDABackend.hash
    with ptx.ptx_workarounds():
        assert (CUDABackend.make_ptx, CUDABackend.hash) != before
    assert (CUDABackend.make_ptx, CUDABackend.hash) == before


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_that_count_through_zero_each_have_their_own_quotient(build, dtype):
    """Triton 3.9 gave -1 the quotient of -2. On a GPU this shows in the values, and anywhere in the source."""
    graph = """(float16[n,160] x) => (y, z) {
        counts = Range(start, end, one)  halves = Div(counts, two)  rests = Mod<fmod=1>(counts, eight)
        normed = Softmax(x)  y = Gather<axis=1>(normed, halves)  z = Gather<axis=1>(normed, rests)
    }"""
    numbers = {"start": -16, "end": 144, "one": 1, "two": 2, "eight": 8}
    model = build(parse(graph, **{name: dtype(value) for name, value in numbers.items()}))
    model.check(normal(512, 160, dtype=np.float16), tolerance=2e-3)


def test_a_lane_that_is_never_set_is_zero():
    text = "ld.b16 %rs1, [%rd1];  mov.b32 %r1, {%rs2, %rs1};  mov.b32 {%rs3, %rs4}, %r1;  mov.b32 %r2, {%rs4, %rs3};"
    assert ptx.zero_undefined_lanes(text) == text.replace("%rs2", "0")


def test_indices_that_are_packed_into_a_word_have_no_garbage_between_them(build):
    """Triton 3.9 packs the channels of this convolution's first three steps. On a GPU it read far outside its input."""
    graph = """(float[n,32,h,w] x) => (y) {
        a = Conv(x, wa)  b = Conv(a, wb)  c = Conv(b, wc)  joined = Concat<axis=1>(b, a, c)
        d = Conv<group=2, pads=[2,2,2,2]>(joined, wd)  y = MaxPool<kernel_shape=[2,2]>(d)
    }"""
    shapes = {"wa": (32, 32, 1, 1), "wb": (64, 32, 1, 1), "wc": (192, 64, 1, 1), "wd": (16, 144, 5, 5)}
    model = build(parse(graph, **{name: normal(*shape) / 8 for name, shape in shapes.items()}), precision="fp16")
    for kernel in compile_for(H100, model.package, x := normal(8, 32, 7, 5)):
        # In the place of a register that is never set, ptxas reads R1, the stack pointer.
        assert not any(1 in registers(each.operands) for each in machine_code(kernel) if each.opcode == "PRMT")
    model.check(x, tolerance=5e-3)
