"""Rewrite: a few general rules on the IR, one to a file."""

from ..ir.program import Program
from .attention import find_attention
from .codes import multiply_codes
from .factor import factor_reductions
from .fold import fold_constants
from .formulas import recover_formulas
from .gates import pair_gates
from .merge import merge_matmuls
from .pack import pack_weights
from .parts import leave_sums_in_parts
from .quantized import multiply_quantized
from .rows import take_single_rows
from .shrink import shrink_broadcasts
from .sums import join_sums
from .tiny import unroll_tiny_products

RULES = (
    multiply_codes,
    fold_constants,
    multiply_quantized,
    recover_formulas,
    shrink_broadcasts,
    find_attention,
    unroll_tiny_products,
    pair_gates,
    merge_matmuls,
    join_sums,
    take_single_rows,
    leave_sums_in_parts,
    factor_reductions,
    pack_weights,
)


def rewrite(program: Program) -> Program:
    for rule in RULES:
        rule(program)
    return program
