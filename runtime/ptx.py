"""Mending Triton's PTX wherever NVIDIA's assembler, ptxas, is known to get it wrong."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triton.backends.nvidia.compiler import CUDABackend

_DIGEST = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
"""It is part of Triton's cache key, so that a kernel that was built with other mends is built again."""

_PAIRED_ADDITION = re.compile(r"\badd\.[su]16x2\s+([^,]+),\s*([^,]+),\s*([^;]+);")
_TWO_ADDITIONS = (
    r"{ .reg .b32 pair; .reg .b16 low, high, other_low, other_high;"
    r" mov.b32 pair, \2; mov.b32 {low, high}, pair; mov.b32 pair, \3; mov.b32 {other_low, other_high}, pair;"
    r" add.s16 low, low, other_low; add.s16 high, high, other_high; mov.b32 \1, {low, high}; }"
)
_REPEATED_WAIT = re.compile(
    r"(?P<kept>(?P<wait>wgmma\.wait_group\.sync\.aligned 0;)(?:(?!wgmma|\$L__BB).)*)(?P=wait)", re.DOTALL
)
_ACCUMULATORS = re.compile(r"wgmma\.mma_async\S*\s+\{([^}]*)\}")
_ASSIGNMENT = re.compile(r"(?P<opcode>\b[a-z][\w.]*)\s+(?P<target>%r\d+),\s*(?P<operands>[^;]*);")


def split_paired_additions(ptx: str) -> str:
    """LLVM narrows index arithmetic whose range it knows, and from sm_90 on adds it in pairs.

    ptxas 12.8 to 13.0 can drop the constant of such an addition, which shifts a convolution's padding by a row.
    """
    return _PAIRED_ADDITION.sub(_TWO_ADDITIONS, ptx)


def drop_repeated_waits(ptx: str) -> str:
    """Triton waits for the tensor cores once for each accumulator, though only the first wait has anything to wait for.

    When ptxas meets two such waits in a row, it makes every product in the kernel wait for the last.
    """
    return _REPEATED_WAIT.sub(r"\g<kept>", ptx)


def hide_initial_accumulators(ptx: str) -> str:
    """ptxas 12.8 and 12.9 track which bits of a register are known, and miss that wgmma changes its accumulators.

    They then apply an integer instruction, such as the xor that negates a float, to the value from before the product.
    The tracking skips float instructions and byte permutations, so each initial value passes through one of those.
    """
    accumulators = {name.strip() for names in _ACCUMULATORS.findall(ptx) for name in names.split(",")}
    if not accumulators:
        return ptx
    copies = [(target, source) for opcode, target, source in _ASSIGNMENT.findall(ptx) if opcode.startswith("mov")]
    while more := {target for target, source in copies if source in accumulators} - accumulators:
        accumulators |= more

    def hidden(assignment: re.Match[str]) -> str:
        opcode, target, operands = assignment.groups()
        # A copy of an accumulator is left alone, as the tensor cores may still be writing to it.
        if target not in accumulators or operands in accumulators or opcode.endswith(".f32"):
            return assignment[0]
        if opcode.startswith("mov") and "%" not in operands:
            return f"{assignment[0]} mov.f32 {target}, {target};"  # It is free, but hides only a literal.
        return f"{assignment[0]} prmt.b32 {target}, {target}, 0, 0x3210;"

    return _ASSIGNMENT.sub(hidden, ptx)


@contextmanager
def mended_ptx() -> Iterator[None]:
    """It patches Triton, so the caller holds Triton's lock."""
    make_ptx, cache_key = CUDABackend.make_ptx, CUDABackend.hash

    def mended(*args: Any, **kwargs: Any) -> str:
        return hide_initial_accumulators(drop_repeated_waits(split_paired_additions(make_ptx(*args, **kwargs))))

    CUDABackend.make_ptx, CUDABackend.hash = mended, lambda backend: f"{cache_key(backend)}-{_DIGEST}"
    try:
        yield
    finally:
        CUDABackend.make_ptx, CUDABackend.hash = make_ptx, cache_key
