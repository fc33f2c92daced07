"""Fourier transforms, windows and mel filters."""

import math
from collections.abc import Sequence
from functools import partial

from ...ir import build
from ...ir.dtypes import DType
from ...ir.indexing import inverse as inverse_order
from ...ir.poly import Shape, Size, product
from ...ir.scalars import Expr, apply, less, number, where
from ...ir.sizes import floordiv
from ...ir.tensors import KernelCall, Tensor
from ..refusals import require_at_least, require_rank
from ..registry import op
from ..scope import require, require_at_most, require_equal
from ..values import axis_in, element, single_axis, size

DOUBLE = DType.FLOAT64


@op("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    if isinstance(axis, Tensor):
        axis = single_axis(axis, x.rank)
    axis = axis_in((-2 if opset >= 20 else 1) if axis is None else axis, x.rank)
    require(axis < x.rank - 1, "an axis other than the last, which holds the real and imaginary parts")
    usual = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    order = [*range(axis), *range(axis + 1, x.rank - 1), axis, x.rank - 1]
    length = size(dft_length, "dft_length") if dft_length else usual
    return build.transpose(_transform(build.transpose(x, order), length, inverse, onesided), inverse_order(order))


def _transform(x: Tensor, length: Size, inverse: int, onesided: int) -> Tensor:
    """The transform of [..., points, 1 or 2], padded or cut to `length` points.

    An inverse is the conjugate of the conjugate's transform. A one-sided inverse keeps only the real part, so each
    bin counts twice in place of its missing mirror image.
    """
    *outer, points, given_parts = x.shape
    require(less(0, given_parts) & less(given_parts, 3), "a last axis of size 1 (real) or 2 (complex)")
    require_at_least("dft_length", length, 1)
    half, to_real = floordiv(length, 2) + 1, bool(inverse and onesided)
    rows, bins, parts = product(outer), half if onesided and not inverse else length, 1 if to_real else 2

    def conjugated(value: Expr, part: Size) -> Expr:
        return where(less(0, part), -value, value) if inverse else value

    def sample(index: Shape) -> Expr:
        part, *_, point = index
        present = less(part, given_parts) & less(point, points) & less(point, half if to_real else length)
        value = conjugated(where(present, x.at((*index[1:], part), present), 0).to(DOUBLE), part)
        if to_real:
            value = where(less(0, point) & less(2 * point, length), 2 * value, value)
        return value / number(length, DOUBLE) if inverse else value

    hooks = {"x": build.operand(build.tabulate((2, *outer, length), DOUBLE, sample), 2, rows, length)}
    settings: dict[str, Size | DType] = {"rows": rows, "length": length, "bins": bins, "parts": parts}
    call = KernelCall("fft", hooks, settings | {"dtype": x.dtype.compute}, build.tile(parts, rows, bins))
    planes = call.result("out", (parts, *outer, bins), x.dtype)
    return build.tabulate((*outer, bins, parts), x.dtype, lambda at: conjugated(planes.at((at[-1], *at[:-1])), at[-1]))


@op("STFT")
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if signal.rank == 2:  # Exporters leave out the last axis of a real signal, and onnxruntime lets them.
        signal = build.reshape(signal, (*signal.shape, 1))
    require_rank("signal", signal, 3)
    (batch, samples, parts), step = signal.shape, size(frame_step, "frame_step")
    length = size(frame_length, "frame_length") if frame_length else window.numel if window else samples
    if window:
        require_rank("window", window, 1)
        length = require_equal(length, window.numel, "a window of frame_length elements")
    require_at_least("frame_step", step, 1)
    require_at_least("frame_length", length, 1)
    require_at_most(length, samples, "a signal at least one frame long")

    def framed(index: Shape) -> Expr:
        sample, frame, point, part = index
        value = signal.at((sample, frame * step + point, part))
        return value * window.at([point]) if window else value

    frames = build.tabulate((batch, floordiv(samples - length, step) + 1, length, parts), signal.dtype, framed)
    return _transform(frames, length, 0, onesided)


def _cosine_window(weights: Sequence[float], count: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    length, dtype = size(count, "size"), DType.from_onnx(output_datatype)
    require_at_least("size", length, 0)

    def height(index: Shape) -> Expr:
        angle = number(index[0], DOUBLE) * math.tau / number(length if periodic else length - 1, DOUBLE)
        waves = (weight * apply("cos", angle * harmonic) for harmonic, weight in enumerate(weights[1:], 1))
        return sum(waves, number(weights[0], DOUBLE)).to(dtype)

    return build.tabulate((length,), dtype, height)


op("HannWindow")(partial(_cosine_window, (0.5, -0.5)))
op("BlackmanWindow")(partial(_cosine_window, (0.42, -0.5, 0.08)))
op("HammingWindow", before=29)(partial(_cosine_window, (25 / 46, -21 / 46)))


@op("HammingWindow")
def hamming_window(
    count: Tensor, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    return _cosine_window((alpha, -beta), count, output_datatype=output_datatype, periodic=periodic)


@op("MelWeightMatrix")
def mel_weight_matrix(
    mel_bins: Tensor, dft_length: Tensor, sample_rate: Tensor, lower: Tensor, upper: Tensor, *, output_datatype: int = 1
) -> Tensor:
    """A triangle for each band, whose corners are evenly spaced in mels and then rounded down to bins."""
    bands, length, dtype = size(mel_bins, "bands"), size(dft_length, "dft_length"), DType.from_onnx(output_datatype)
    require_at_least("num_mel_bins", bands, 0)
    require_at_least("dft_length", length, 0)
    # Mels are a multiple of this logarithm, and the factor cancels.
    low, high = (apply("log1p", element(edge).to(DOUBLE) / 700) for edge in (lower, upper))

    def corner(place: Size) -> Expr:
        hertz = 700 * apply("expm1", low + number(place, DOUBLE) * (high - low) / number(bands + 2, DOUBLE))
        return apply("floor", number(length + 1, DOUBLE) * hertz / element(sample_rate).to(DOUBLE))

    def height(index: Shape) -> Expr:
        place, (left, peak, right) = number(index[0], DOUBLE), (corner(index[1] + side) for side in range(3))
        slope = where(place < peak, (place - left) / (peak - left), (right - place) / (right - peak))
        return where(place.equal(peak), 1, where((place > left) & (place < right), slope, 0)).to(dtype)

    return build.tabulate((floordiv(length, 2) + 1, bands), dtype, height)
