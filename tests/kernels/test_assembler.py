"""The machine code does what the PTX says, where NVIDIA's assembler is known to get that wrong. This needs no GPU."""

import re

import numpy as np
import pytest
import torch
from onnx import TensorProto
from triton.backends.nvidia.compiler import CUDABackend

from onnx2triton.runtime import ptx
from support import normal, parse
from support.devices import H100, compile_for, disassembled
from support.nodes import integers

SMOOTH = """Abs Asinh Atan Celu Elu Erf Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Selu Sigmoid
    Softplus Softsign Swish Tanh""".split()
OTHER_UNARY = """Acos Acosh Asin Atanh Ceil Cos Cosh Exp Floor IsInf IsNaN Log Reciprocal Round Shrink Sign Sin Sinh
    Sqrt Tan ThresholdedRelu""".split()
ARITHMETIC = "Add Div Max Min Mul Sub".split()
COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual".split()
LOGIC = "And Or Xor".split()
BITWISE = "BitwiseAnd BitwiseOr BitwiseXor".split()

CONTINUOUS_EPILOGUES = [
    *(f"y = {name}(p)" for name in SMOOTH),
    *(f"y = {name}(p, c)" for name in (*ARITHMETIC, "Clip", "Mean", "PRelu", "Sum")),
    *("y = Sub(c, p)", "y = Mul(p, minus)", "y = Div(p, minus)", "a = Abs(p)  y = Neg(a)"),
]
FLOAT_EPILOGUES = [
    *CONTINUOUS_EPILOGUES,
    *(f"y = {name}(p)" for name in OTHER_UNARY),
    *(f"y = {name}(p, c)" for name in (*COMPARISONS, "Mod<fmod=1>", "Pow")),
    *(f"b = Cast<to=9>(p)  l = Less(p, c)  y = {name}(b, l)" for name in LOGIC),
    *(f"y = Cast<to={code}>(p)" for code in (TensorProto.INT32, TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN)),
    "b = Cast<to=9>(p)  y = Not(b)",
]
INTEGER_EPILOGUES = [
    *(f"y = {name}(p)" for name in ("Abs", "BitwiseNot", "Neg", "Relu", "Sign", "Cast<to=3>", "Cast<to=7>")),
    *(f"y = {name}(p, c)" for name in (*ARITHMETIC, *COMPARISONS, *BITWISE, "Mod")),
    *(f'u = Cast<to=12>(p)  y = BitShift<direction="{way}">(u, places)' for way in ("LEFT", "RIGHT")),
]


def assert_products_survive(model, x):
    """The assembler leaves a product with no result in the place of one that it takes to be dead."""
    (kernel,) = compile_for(H100, model.package, x)
    written = kernel.asm["ptx"].count("wgmma.mma_async")
    assembled = re.findall(r"\b[HI]GMMA\S* (R\w+)", disassembled(kernel, "-sass"))
    assert written and len(assembled) >= written and "RZ" not in assembled


@pytest.mark.parametrize("epilogue", FLOAT_EPILOGUES)
@pytest.mark.parametrize(
    ("precision", "depth", "product"),
    [("fp16", 64, "m = MatMul(x, w)  p = Add(m, c)"), ("tf32", 512, "p = MatMul(x, w)")],
    ids=["one step from a bias", "a loop from zero"],
)
def test_a_float_epilogue_keeps_its_product(build, precision, depth, product, epilogue):
    weights = {"w": normal(depth, 48) / depth**0.5, "c": np.float32(-0.6), "minus": np.float32(-1)}
    model = build(parse(f"(float[n,{depth}] x) => (y) {{ {product}  {epilogue} }}", 24, **weights), precision=precision)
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


def test_a_kernel_that_was_cached_with_other_mends_is_built_again(build, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    source, x = "(float[n] x) => (y) { y = Neg(x) }", normal(5)

    def built_ptx():
        (kernel,) = compile_for(H100, build(source).package, x)
        return kernel.asm["ptx"]

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(ptx, "_DIGEST", "earlier")
        earlier_release.setattr(ptx, "drop_repeated_waits", lambda text: f"{text}// stale\n")
        assert "// stale" in built_ptx()
    assert "// stale" not in built_ptx()


def test_other_programs_kernels_are_left_alone():
    before = CUDABackend.make_ptx, CUDABackend.hash
    with ptx.mended_ptx():
        assert (CUDABackend.make_ptx, CUDABackend.hash) != before
    assert (CUDABackend.make_ptx, CUDABackend.hash) == before
