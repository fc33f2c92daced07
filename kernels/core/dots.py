"""The ways to multiply tiles on tensor cores."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .launch import triton_type
from .narrow_types import decode_e4m3


class Dot(NamedTuple):
    storage: torch.dtype
    cost: float
    """The time of a product, as a multiple of float16's."""
    precision: str = "tf32"
    """Triton's `input_precision`, which only float32 heeds."""
    accumulator_storage: torch.dtype = torch.float32
    least_depth: int = 16
    """The shortest inner extent that a tile can have."""
    most_depth: int = 256
    accumulators: int = 1
    """How many registers each sum takes."""

    @property
    def bytes(self) -> int:
        return self.storage.itemsize

    @property
    def dtype(self) -> tl.dtype:
        return triton_type(self.storage)

    @property
    def accumulator(self) -> tl.dtype:
        return triton_type(self.accumulator_storage)


DOTS = {
    "int8": Dot(torch.int8, 0.5, accumulator_storage=torch.int32, least_depth=32),
    # Tensor cores add up a tile's terms with few bits. At a depth of 256, the error can be three times as large.
    "fp8": Dot(torch.float8_e4m3fn, 0.6, least_depth=32, most_depth=128, accumulators=2),
    # Float16 holds every float8 exactly.
    "fp8_in_fp16": Dot(torch.float16, 1),
    "fp16": Dot(torch.float16, 1),
    "bf16": Dot(torch.bfloat16, 1),
    "tf32": Dot(torch.float32, 2),
    # Three TF32 products of the operands' halves are as accurate as float32, and faster.
    "tf32x3": Dot(torch.float32, 8, "tf32x3"),
}


@triton.jit
def as_operand(tile, DOT: tl.constexpr):
    """Unsigned bytes are the codes of float8, as integers are multiplied with a sign."""
    if tile.dtype != tl.uint8:
        return tile.to(DOT)
    elif tl.float8e4nv == DOT:
        return tile.to(DOT, bitcast=True)
    else:
        return decode_e4m3(tile).to(DOT)


@triton.jit
def plus_product(acc, a, b, PRECISION: tl.constexpr = None):
    """`acc + a @ b.T`. Tensor cores keep about 14 bits of a float8 sum, so they never see more than one block of it."""
    if a.dtype == tl.float8e4nv:
        return acc + tl.dot(a, b.T, max_num_imprecise_acc=a.shape[1])
    else:
        return tl.dot(a, b.T, acc, input_precision=PRECISION, out_dtype=acc.dtype)
