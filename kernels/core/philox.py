"""Random bits that are a function of a key and a counter, so that no tiling or fusion changes them."""

import secrets

import triton
import triton.language as tl


@triton.jit
def random_bits(counter, key):
    """The first 64 bits of Philox 4x32-10, as an int64."""
    low, high, _, _ = tl.randint4x(key, counter)
    return high.to(tl.int64) << 32 | low.to(tl.int64)


def fresh_entropy() -> int:
    """29 random bits for the host to hand over as a dim. All have one capacity, so one CUDA graph serves them."""
    return 2**30 - secrets.randbits(29)
