"""Bringing a launch's weights into L2 while the kernel before it is still running."""

import triton
import triton.language as tl
from triton.language.target_info import cuda_capability_geq

from .launch import Hook, Target, Weight

MIN_BYTES, MAX_BYTES = 128, 2**23
"""The sizes of weight that are worth it. A larger one would evict what the running kernel needs."""

_PREFETCH_BY_ONE_THREAD = tl.constexpr("""{
    .reg .pred wanted;
    mov.u32 $0, %tid.x;
    setp.eq.u32 wanted, $0, 0;
    setp.gt.and.s32 wanted, $2, 0, wanted;
    @wanted cp.async.bulk.prefetch.L2.global [$1], $2;
}""")


@triton.jit
def prefetch(weights):
    """Each program asks for an equal share of each weight, whichever part it will itself read."""
    if cuda_capability_geq(9, 0):
        for place in tl.static_range(len(weights)):
            pointer, units = weights[place]
            share = tl.cdiv(units, tl.num_programs(0))
            first = tl.program_id(0) * share
            stretch = [pointer.to(tl.int64) + first * 16, tl.minimum(share, units - first) * 16]
            tl.inline_asm_elementwise(_PREFETCH_BY_ONE_THREAD, "=&r,l,r", stretch, tl.int32, is_pure=False, pack=1)


def worth_prefetching(target: Target, *hooks: Hook) -> tuple[tuple[Weight, int], ...]:
    """The hooks' weights with their sizes in 16 bytes."""
    if target.capability < 90:
        return ()
    weights = (arg for hook in hooks for arg in hook.args if isinstance(arg, Weight))
    return tuple((weight, weight.nbytes // 16) for weight in weights if MIN_BYTES <= weight.nbytes <= MAX_BYTES)
