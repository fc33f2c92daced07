"""The ways to multiply tiles on tensor cores."""

from typing import NamedTuple

import torch
import triton.language as tl

from .launch import triton_type


class Dot(NamedTuple):
    storage: torch.dtype
    cost: float
    """The time of a product, as a multiple of float16's."""
    precision: str = "tf32"
    """Triton's `input_precision`, which only float32 heeds."""
    accumulator_storage: torch.dtype = torch.float32
    least_depth: int = 16
    """The shortest inner extent that a tile can have."""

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
    "fp16": Dot(torch.float16, 1),
    "bf16": Dot(torch.bfloat16, 1),
    "tf32": Dot(torch.float32, 2),
    # Three TF32 products of the operands' halves are as accurate as float32, and faster.
    "tf32x3": Dot(torch.float32, 8, "tf32x3"),
}
