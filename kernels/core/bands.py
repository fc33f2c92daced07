"""The order of tiles. They run down bands of a few rows, so that those in flight share their operands in L2."""

import triton
import triton.language as tl


@triton.jit
def place_tile(tile, tiles_m, tiles_n, BAND: tl.constexpr = 8):
    """Its row and column."""
    band = tile // (BAND * tiles_n)
    # A pipelined loop asks for tiles past the last, and must not divide by zero for them.
    height = tl.maximum(tl.minimum(tiles_m - band * BAND, BAND), 1)
    inside = tile % (BAND * tiles_n)
    return band * BAND + inside % height, inside // height
