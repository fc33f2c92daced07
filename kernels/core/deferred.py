"""Hooks that only copy. A kernel may *defer* the load of one, and move the elements straight to shared memory.

Such a hook has a last parameter `DEFERRED`, and ends in `load_vectors`. Its rows must be made of aligned vectors, each
of which is masked as a whole.
"""

import ast
import functools
import inspect
import textwrap
from typing import Any

import torch
import triton
import triton.language as tl

from ..specs import VECTOR_BYTES
from .dense import Operand, load_dense, loader
from .launch import Extent, Hook


@triton.jit
def load_vectors(pointers, mask, DEFERRED: tl.constexpr):
    if DEFERRED:
        return pointers, mask
    else:
        return tl.load(pointers, mask, 0)


@triton.jit
def load_dense_vectors(batch, row, col, args, DEFERRED: tl.constexpr = False):
    ptr, rows, cols = args
    return load_vectors(ptr + (batch * rows + row) * cols + col, (row < rows) & (col < cols), DEFERRED)


def deferrable_loader(operand: Operand, rows: Extent, cols: Extent, dtype: torch.dtype) -> Hook:
    """As `loader`, but the hook for a tensor is deferrable if that has this type and aligned rows."""
    is_aligned = isinstance(cols, int) and cols * dtype.itemsize % VECTOR_BYTES == 0
    is_in_vectors = is_aligned and not isinstance(operand, Hook) and operand.dtype == dtype
    return loader(operand, rows, cols, load_dense_vectors if is_in_vectors else load_dense)


def is_deferrable(hook: Hook) -> bool:
    return _ends_in_load_vectors(hook.function.fn)


@functools.cache
def _ends_in_load_vectors(function: Any) -> bool:
    """It no longer does if a user has made it work on what it loads."""
    if "DEFERRED" not in function.__code__.co_varnames:
        return False
    match ast.parse(textwrap.dedent(inspect.getsource(function))).body:
        case [ast.FunctionDef(body=[*_, ast.Return(ast.Call(ast.Name("load_vectors")))])]:
            return True
    return False
