"""Which matrices the tensor memory accelerator can move."""

from collections.abc import Container

import torch

from .dense import Operand
from .launch import Extent, Hook, Recorder

TMA_ALIGNMENT = 16
"""The bytes in a row, of a matrix and of a block, must be a multiple of this."""
NARROW_TYPES = torch.float16, torch.bfloat16, torch.int8, torch.uint8
"""Those of 16 bits or fewer. Float8 is stored as bytes."""


def suits_tma(recorder: Recorder, matrix: Operand, cols: Extent, dtypes: Container[torch.dtype]) -> bool:
    """The length of a row must be static, as TMA knows only capacities and would read past a shorter one."""
    if isinstance(matrix, Hook) or not isinstance(cols, int) or not recorder.has_fixed_address(matrix):
        return False
    is_aligned = cols > 0 and cols * matrix.dtype.itemsize % TMA_ALIGNMENT == 0
    return recorder.target.capability >= 90 and matrix.dtype in dtypes and is_aligned
