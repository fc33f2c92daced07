"""Keeping two things from NVIDIA's assembler that it gets wrong.

LLVM narrows index arithmetic whose range it knows, and from sm_90 on adds it in pairs. ptxas 12.8 to 13.0 can drop the
constant of such an addition, which shifts a convolution's padding by a row. Two scalar additions are safe.

Triton waits for the tensor cores once for each accumulator. When ptxas meets two such waits in a row, it makes every
product in the kernel wait for the last. The second wait has nothing to wait for.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from triton.backends.nvidia.compiler import CUDABackend

_PAIRED_ADDITION = re.compile(r"\badd\.[su]16x2\s+([^,]+),\s*([^,]+),\s*([^;]+);")
_TWO_ADDITIONS = (
    r"{ .reg .b32 pair; .reg .b16 low, high, other_low, other_high;"
    r" mov.b32 pair, \2; mov.b32 {low, high}, pair; mov.b32 pair, \3; mov.b32 {other_low, other_high}, pair;"
    r" add.s16 low, low, other_low; add.s16 high, high, other_high; mov.b32 \1, {low, high}; }"
)
_REPEATED_WAIT = re.compile(
    r"(?P<kept>(?P<wait>wgmma\.wait_group\.sync\.aligned 0;)(?:(?!wgmma|\$L__BB).)*)(?P=wait)", re.DOTALL
)


@contextmanager
def mended_ptx() -> Iterator[None]:
    """It patches Triton, so the caller holds Triton's lock."""
    make_ptx = CUDABackend.make_ptx

    def mended(*args: Any, **kwargs: Any) -> str:
        return _REPEATED_WAIT.sub(r"\g<kept>", _PAIRED_ADDITION.sub(_TWO_ADDITIONS, make_ptx(*args, **kwargs)))

    CUDABackend.make_ptx = mended
    try:
        yield
    finally:
        CUDABackend.make_ptx = make_ptx
