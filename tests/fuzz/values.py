"""A tensor in a random graph, with what onnxruntime computed for it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .dice import need

MAX_FLOAT = 2e3
"""Leaves a sum of a few such values room in float16."""
MAX_INTEGER = 2e6

EXACT_OPERATORS = frozenset(
    """
    Abs Add Cast Ceil Clip Compress Concat ConcatFromSequence ConstantOfShape Conv ConvTranspose CumSum DepthToSpace
    DequantizeLinear Expand Flatten Floor Gather GatherElements GatherND Gemm GlobalMaxPool Hardmax Identity
    MatMul Max MaxPool Min Mul Neg OneHot Pad PRelu ReduceL1 ReduceMax ReduceMin ReduceSum Relu Reshape ReverseSequence
    Round ScatterElements ScatterND Sign Slice SpaceToDepth Split Squeeze Sub Sum Tile TopK Transpose Trilu Unique
    Unsqueeze Where
    """.split()
)
"""These only move, add and multiply, so they round nothing while the numbers have few bits."""


@dataclass(eq=False)
class Value:
    name: str
    arrays: list
    """One for each run."""
    is_exact: bool
    """Whether every right implementation gives these very numbers.

    Only exact values are compared, rounded or sorted, as the last bit of any other could change the whole answer.
    """
    is_hidden: bool = False
    """Whether it means something only to the step that made it, as a mask of -inf or the winner of a near tie does.

    It may be of any magnitude, gets no noise from the oracle, and is not made an input or an output by chance.
    """
    is_constant: bool = False
    stays_float32: bool = False
    """Whether it keeps its type in a float16 file, as Resize's scales do."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def is_float(self):
        return self.dtype == np.float32

    @property
    def is_number(self):
        return self.dtype in (np.float32, np.float64, np.int32, np.int64)

    @cached_property
    def extents(self):
        """For each axis, its extent in each run. Two axes fit each other if these are equal."""
        return list(zip(*(array.shape for array in self.arrays), strict=True))

    @cached_property
    def shape(self):
        """With None for an extent that changes between runs."""
        return [extent[0] if len(set(extent)) == 1 else None for extent in self.extents]

    @cached_property
    def sizes(self):
        """The number of elements in each run."""
        return np.array([array.size for array in self.arrays])

    @property
    def is_never_empty(self):
        return self.sizes.all()

    @property
    def numbers(self):
        """The only element in each run."""
        return np.array([array.item() for array in self.arrays])

    @cached_property
    def peak(self):
        """The largest magnitude, or NaN if there is one."""
        ends = [float(end) for array in self.arrays for end in (array.min(initial=0), array.max(initial=0))]
        return np.abs(ends).max()

    def need_moderate(self):
        need(self.peak < (MAX_FLOAT if self.dtype.kind == "f" else MAX_INTEGER))


def has_few_bits(array, precision):
    """Whether these floats survive being stored in `precision`, and can be added up in any order with no rounding."""
    kept_bits = 16 if precision == "fp32" else 8
    dropped = (1 << (24 - kept_bits)) - 1
    floats = np.ascontiguousarray(array, np.float32)
    if (floats.view(np.uint32) & dropped).any():
        return False
    steps = floats * 256.0
    return np.array_equal(steps, np.rint(steps))


def broadcasts(left, right):
    """Whether two lists of extents broadcast, with the same side stretched in every run."""
    pairs = zip(reversed(left), reversed(right), strict=False)
    return all(one == other or set(one) == {1} or set(other) == {1} for one, other in pairs)
