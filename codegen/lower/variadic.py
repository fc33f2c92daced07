"""Operators that take any number of inputs. A tree of partial results keeps each kernel small."""

from collections.abc import Callable, Sequence

from ..ir.tensors import Tensor

MAX_AT_ONCE = 128
BRANCHING = 8
"""Few enough that fusion can fill a kernel with whole groups, and with what computes their members."""


def in_groups(join: Callable[..., Tensor], operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Few enough operands for one kernel, from a tree of the associative `join` if there are more."""
    if len(operands) <= MAX_AT_ONCE:
        return operands
    while len(operands) > BRANCHING:
        operands = [join(*operands[start : start + BRANCHING]) for start in range(0, len(operands), BRANCHING)]
    return operands
