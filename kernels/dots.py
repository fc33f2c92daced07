"""The ways to multiply tiles on tensor cores."""

from typing import NamedTuple

import triton.language as tl


class Dot(NamedTuple):
    dtype: tl.dtype
    precision: str
    """Triton's `input_precision`, which only float32 heeds."""
    bytes: int
    accumulator: tl.dtype = tl.float32
    least_depth: int = 16
    """The shortest inner extent that a tile can have."""


DOTS = {
    "int8": Dot(tl.int8, "tf32", 1, tl.int32, 32),
    "fp16": Dot(tl.float16, "tf32", 2),
    "bf16": Dot(tl.bfloat16, "tf32", 2),
    "tf32": Dot(tl.float32, "tf32", 4),
    # Three TF32 products of the operands' halves are as accurate as float32, and faster.
    "tf32x3": Dot(tl.float32, "tf32x3", 4),
}
