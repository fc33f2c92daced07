"""Fuse: which tensors are stored, and the kernel that computes each of those.

`group.py` decides, asking `legality.py` what may fuse and `profit.py` what is worth it.
`kernels.py` then writes out each group as one expression. Kernels get several results later, in
`plan/multi_output.py`, as that needs types and layouts.
"""

from ..ir.exactness import find_exactness
from ..ir.program import Program
from .group import form_groups
from .kernels import Fusion, expand_groups


def fuse(program: Program, *, is_narrowed: bool = False) -> Fusion:
    """`is_narrowed` under the 16-bit precisions."""
    return expand_groups(program, form_groups(program), find_exactness(program.tensors(), is_narrowed=is_narrowed))
