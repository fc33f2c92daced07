"""Pooling regions of images into grids of cells, by bilinear samples.

A program takes some channels and cells of one region, so all its lanes take as many samples.
"""

import torch
import triton
import triton.language as tl

from ..core.dense import UNCHANGED, Operand, loader, storer
from ..core.generated import INTERPRETED_TILE
from ..core.launch import Extent, Hook, Recorder, block_for, blocks, capacity, triton_type
from ..core.numerics import maximum
from ..core.table import fetch_all, wait_for_inputs


@triton.jit
def _geometry(region, axis, args, LOAD: tl.constexpr, DTYPE: tl.constexpr):
    origin, size = LOAD(0, region, axis, args).to(DTYPE), LOAD(0, region, axis + 2, args).to(DTYPE)
    return origin, size, LOAD(0, region, axis + 4, args).to(DTYPE)


@triton.jit
def _walk(origin, size, samples, cell, extent):
    """Along one axis: each cell's first sample, the step to the next, and how many to take.

    Samples off the image are zeros. So a cell far larger than the image skips most of its own.
    """
    step = size / tl.maximum(samples, 1)
    start = origin + cell * size + 0.5 * step
    trips = tl.where(step > 0.5, tl.minimum(samples, 2 * extent + 8), tl.where(samples > 0, samples, 0))
    skipped = tl.where(trips < samples, tl.minimum(tl.maximum(tl.floor((-2 - start) / step), 0), samples - trips), 0)
    return start + skipped * step, step, tl.max(tl.where(step == step, trips, 0).to(tl.int32))


@triton.jit
def _neighbours(at, extent, INDEX: tl.constexpr):
    """The elements either side of a coordinate, the second one's share, and whether it is on the image."""
    inside = (at >= -1) & (at <= extent)
    at = tl.where(inside, tl.minimum(tl.maximum(at, 0), extent - 1), 0)
    low = tl.minimum(at.to(INDEX), extent - 1)
    return low, tl.minimum(low + 1, extent - 1), at - low, inside


@triton.jit
def roi_align_kernel(
    extents, x_args, image_args, geometry_args, epilogue_args, store_args,
    LOAD: tl.constexpr, IMAGE: tl.constexpr, GEOMETRY: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    IS_MAX: tl.constexpr, DTYPE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    regions, channels, height, width, pooled_width, cells = fetch_all(extents)
    x_args, image_args, geometry_args = fetch_all(x_args), fetch_all(image_args), fetch_all(geometry_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    program, down, across = tl.program_id(0).to(INDEX), tl.cdiv(channels, ROWS), tl.cdiv(cells, COLS)
    region = program // across // down
    channel = program // across % down * ROWS + tl.arange(0, ROWS)[:, None]
    cell = program % across * COLS + tl.arange(0, COLS)[None, :]
    wait_for_inputs()
    if region >= regions:
        return
    zero = tl.zeros((1, 1), INDEX)
    row = zero + region
    plane = IMAGE(0, row, zero, image_args).to(INDEX) * channels + channel
    left, wide, x_samples = _geometry(row, zero, geometry_args, GEOMETRY, DTYPE)
    top, tall, y_samples = _geometry(row, zero + 1, geometry_args, GEOMETRY, DTYPE)
    x_start, x_step, x_trips = _walk(left, wide, x_samples, cell % pooled_width, width)
    y_start, y_step, y_trips = _walk(top, tall, y_samples, cell // pooled_width, height)
    pooled = tl.full((ROWS, COLS), float("-inf") if IS_MAX else 0, DTYPE)
    for y_trip in range(y_trips):
        y_low, y_high, y_share, y_inside = _neighbours(y_start + y_trip * y_step, height, INDEX)
        for x_trip in range(x_trips):
            x_low, x_high, x_share, x_inside = _neighbours(x_start + x_trip * x_step, width, INDEX)
            a = LOAD(0, plane, y_low * width + x_low, x_args).to(DTYPE) * ((1 - y_share) * (1 - x_share))
            b = LOAD(0, plane, y_low * width + x_high, x_args).to(DTYPE) * ((1 - y_share) * x_share)
            c = LOAD(0, plane, y_high * width + x_low, x_args).to(DTYPE) * (y_share * (1 - x_share))
            d = LOAD(0, plane, y_high * width + x_high, x_args).to(DTYPE) * (y_share * x_share)
            if IS_MAX:
                # ONNX takes the largest of the four weighted corners, and not their sum.
                pooled = maximum(pooled, tl.where(y_inside & x_inside, maximum(maximum(a, b), maximum(c, d)), 0))
            else:
                pooled += tl.where(y_inside & x_inside, a + b + c + d, 0)
    if not IS_MAX:
        pooled /= x_samples * y_samples
    pooled = tl.where(tl.minimum(x_trips, y_trips) > 0, pooled, 0)
    STORE(EPILOGUE(pooled, region, channel, cell, epilogue_args), region, channel, cell, store_args)


def roi_align(
    recorder: Recorder,
    *,
    x: Operand,
    images: Operand,
    geometry: Operand,
    out: Operand,
    regions: Extent,
    planes: Extent,
    pixels: Extent,
    channels: Extent,
    height: Extent,
    width: Extent,
    pooled_height: int,
    pooled_width: int,
    mode: str,
    dtype: torch.dtype,
    epilogue: Hook = UNCHANGED,
) -> None:
    """`x` is [planes, pixels] and `out` is [regions, channels, cells].

    A row of `geometry` has a region's corner, a cell's size and a cell's number of samples, each as x and y.
    """
    cells = pooled_height * pooled_width
    loaders = loader(x, planes, pixels), loader(images, regions, 1), loader(geometry, regions, 6)
    hooks = *loaders, epilogue, storer(out, channels, cells)
    elements = INTERPRETED_TILE if recorder.target.interpreted else 512
    cols = block_for(cells, elements // 8)
    rows = block_for(channels, elements // cols)
    recorder.launch(
        roi_align_kernel,
        capacity(regions) * blocks(channels, rows) * blocks(cells, cols),
        (regions, channels, height, width, pooled_width, cells),
        *(*(hook.args for hook in hooks), *(hook.function for hook in hooks)),
        *(mode == "max", triton_type(dtype), rows, cols),
        num_warps=4,
    )
