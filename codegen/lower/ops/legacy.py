"""Early versions of operators whose attributes or meaning have changed since. Each is put in terms of the later one."""

from functools import partial
from typing import Any, NoReturn

import numpy as np
import onnx

from ...errors import CompileError
from ...ir.build import full, reshape
from ...ir.dtypes import DType
from ...ir.tensors import Tensor
from ..broadcast import broadcast_to, pointwise
from ..refusals import require_rank
from ..registry import OPERATORS, elementwise, op
from ..scope import require, require_shape
from ..values import axis_in
from . import binary, conversion, linear, normalization, randomness, resize, slicing, unary

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _lined_up(b: Tensor, a: Tensor, axis: int) -> Tensor:
    """`b` in the shape of `a`, with its own axes running from `axis` on."""
    if b.numel == 1:
        return reshape(b, ())
    spare = a.rank - axis_in(axis, a.rank) - b.rank
    require(spare >= 0, f"a second input whose axes fit within those of the first, from axis {axis} on")
    return broadcast_to(reshape(b, (*b.shape, *[1] * spare)), a.shape)


def _with_broadcast_axis(name: str, a: Tensor, b: Tensor, *, axis: int | None = None, broadcast: int = 0) -> Any:
    """With no `axis` the last axes line up, as they do in later opsets."""
    if axis is not None and broadcast:
        b = _lined_up(b, a, axis)
    elif axis is not None:
        require_shape(b, a.shape, "A and B of the same shape, or broadcast=1")
    return OPERATORS["", name](a, b)


for _name in ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"):
    op(_name, before=7)(partial(_with_broadcast_axis, _name))


@op("PRelu", before=7)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """A vector has a slope for each channel. These opsets give no other shape a meaning, so any other broadcasts."""
    if slope.rank == 1 and x.rank > 2:
        count, channels = slope.numel, x.shape[1]
        if count == channels or not (isinstance(count, int) and isinstance(channels, int)):
            slope = _lined_up(slope, x, 1)
    return pointwise(binary.prelu, x, slope)


@op("Gemm", before=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    broadcast: int = 0,
    trans_a: int = 0,
    trans_b: int = 0,
    opset: int,
) -> Tensor:
    """`broadcast` only permits what later opsets always do."""
    return linear.gemm(a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b, opset=opset)


def _refuse_training_by_default(opset: int) -> NoReturn:
    """Exporters left `is_test` out of models for inference, and runtimes disagree on what those compute."""
    raise CompileError(
        f"opset {opset} runs it in training mode, as it has no attribute 'is_test'; "
        "set that to 1 for inference, or to 0 for training"
    )


@op("BatchNormalization", before=7)
def batch_norm(
    *inputs: Tensor,
    epsilon: float = 1e-5,
    is_test: int | None = None,
    momentum: float = 0.9,
    spatial: int = 1,
    opset: int,
    outputs: int,
) -> list[Tensor]:
    if is_test is None and outputs == 1:
        _refuse_training_by_default(opset)
    # These opsets have a value for each channel whatever `spatial` is, so it matters only in training.
    spatial = spatial or bool(is_test and inputs[1].rank == 1)
    return normalization.batch_norm(
        *inputs, epsilon=epsilon, momentum=momentum, training_mode=not is_test, spatial=spatial, opset=opset, outputs=1
    )


@op("Dropout", before=7)
def dropout(x: Tensor, *, is_test: int | None = None, ratio: float = 0.5, opset: int) -> tuple[Tensor, Tensor]:
    if is_test is None and ratio:
        _refuse_training_by_default(opset)
    y, mask = randomness.dropout(x, full((), ratio, DType.FLOAT32), full((), not is_test, DType.BOOL), opset=opset)
    return y, conversion.converted(mask, x.dtype)


@op("Cast", before=6)
def cast(x: Tensor, *, to: str) -> Tensor:
    codes = dict(onnx.TensorProto.DataType.items())
    require(to in codes, f"its attribute 'to' to name a type, such as 'FLOAT', not {to!r}")
    return conversion.cast(x, to=codes[to])


@op("Clip", before=11)
def clip(x: Tensor, *, min: float | None = None, max: float | None = None, opset: int) -> Tensor:
    """From opset 6 on the attributes default to the ends of float32, whatever the input's type."""
    if opset >= 6:
        min, max = -_LARGEST_FLOAT if min is None else min, _LARGEST_FLOAT if max is None else max
    return unary.clip(x, min, max)


@op("Concat", before=4)
def concat(*pieces: Tensor, axis: int = 1) -> Tensor:
    return slicing.concat(*pieces, axis=axis)


elementwise("Selu", before=6)(partial(unary.selu, alpha=1.6732, gamma=1.0507))


@op("Upsample", before=7)
def upsample(x: Tensor, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Tensor:
    require_rank("X", x, 4)
    return resize.upsample(x, (1, 1, height_scale, width_scale), mode="linear" if mode == "bilinear" else mode)


@op("Pad", before=2)
@op("Tile", before=6)
def refuse_ambiguous(*inputs: Tensor, opset: int, **attributes: object) -> Tensor:
    """Pad's text and its example order the paddings differently, and Tile takes its axis as a float."""
    raise CompileError(f"its version in opset {opset} is not supported; export the model with opset 7 or later")
