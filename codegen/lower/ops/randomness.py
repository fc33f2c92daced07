"""Random tensors. Each element is Philox of its index and a key, so it fuses like any pointwise tensor.

The key of a node with a `seed` is a constant, and every call repeats. The host draws any other key anew for each call.
"""

import hashlib
import math
from collections.abc import Callable, Sequence

import ml_dtypes

from ...ir.build import combine, full, reduce, tabulate
from ...ir.dtypes import DType
from ...ir.indexing import flatten
from ...ir.poly import Shape, Size
from ...ir.scalars import FALSE, Entropy, Expr, apply, const, is_const, number, reinterpret, where
from ...ir.tensors import Tensor
from ..broadcast import pointwise
from ..refusals import require_at_least, require_rank
from ..registry import op
from ..scope import require, scope
from ..values import element

_LOW_WORD = 2**32 - 1


def _key(seed: float | None) -> Expr:
    """Each node has its own, even where an exporter has given them all one seed."""
    if seed is None:
        high, low = (number(scope().derive(Entropy(next(scope().streams)), "entropy")) for _ in range(2))
        return apply("shift_left", high, 32) | low
    digest = hashlib.sha256(f"{seed} {next(scope().streams)}".encode()).digest()
    key: Expr = const(int.from_bytes(digest[:7], "little"), DType.INT64)
    for counter in scope().block.counters:  # Each trip of a loop draws anew.
        key = apply("random_bits", number(counter.size), key)
    return key


def _generator(shape: Sequence[Size], seed: float | None) -> Callable[[Shape], Expr]:
    """A function from each index in `shape` to 64 random bits."""
    key = _key(seed)
    return lambda index: apply("random_bits", number(flatten(index, shape)), key)


def _fraction(bits: Expr, dtype: DType) -> Expr:
    """Uniform on [0, 1), with no more digits than `dtype` has, so that rounding never makes it 1."""
    digits: int = ml_dtypes.finfo(dtype.numpy).nmant + 1
    return (bits & ((1 << digits) - 1)).to(dtype.compute) * 2.0**-digits


def _positive_fraction(bits: Expr, dtype: DType) -> Expr:
    """Uniform on (0, 1] from the high word, and fine enough near 0 for a logarithm to reach far into a tail."""
    return ((apply("shift_right", bits, 32) & _LOW_WORD) + 1).to(dtype.compute) * 2.0**-32


def _float_type(code: int) -> DType:
    dtype = DType.from_onnx(code)
    require(dtype.is_float and not dtype.is_coded, f"dtype to be a float of 16 bits or more, not {dtype}")
    return dtype


def _drawn(shape: Sequence[Size], code: int, seed: float | None, sample: Callable[[Expr, DType], Expr]) -> Tensor:
    require(not any(isinstance(extent, int) and extent < 0 for extent in shape), "a shape with no negative element")
    dtype, bits = _float_type(code), _generator(shape, seed)
    return tabulate(shape, dtype, lambda index: sample(bits(index), dtype))


def _stretched(value: Expr, factor: float, offset: float) -> Expr:
    return value * factor + offset if offset else value * factor


@op("RandomUniform")
def random_uniform(
    *, shape: Sequence[Size], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return _drawn(shape, dtype, seed, lambda bits, kind: _stretched(_fraction(bits, kind), high - low, low))


@op("RandomUniformLike")
def random_uniform_like(
    like: Tensor, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return random_uniform(shape=like.shape, dtype=dtype or like.dtype.value, low=low, high=high, seed=seed)


@op("RandomNormal")
def random_normal(
    *, shape: Sequence[Size], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    def box_muller(bits: Expr, kind: DType) -> Expr:
        radius = apply("sqrt", -2 * apply("log", _positive_fraction(bits, kind)))
        angle = (bits & _LOW_WORD).to(kind.compute) * (math.tau * 2.0**-32)
        return _stretched(radius * apply("cos", angle), scale, mean)

    return _drawn(shape, dtype, seed, box_muller)


@op("RandomNormalLike")
def random_normal_like(
    like: Tensor, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return random_normal(shape=like.shape, dtype=dtype or like.dtype.value, mean=mean, scale=scale, seed=seed)


@op("Bernoulli")
def bernoulli(chance: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    kind, bits = DType.from_onnx(dtype) if dtype else chance.dtype, _generator(chance.shape, seed)
    return tabulate(
        chance.shape, kind, lambda index: (_fraction(bits(index), chance.dtype.compute) < chance.at(index)).to(kind)
    )


@op("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    """The exponential race, a form of the Gumbel-max trick: the class with the largest `p / Exp(1)` wins."""
    kind = DType.from_onnx(dtype)
    require(kind in (DType.INT32, DType.INT64), f"dtype to be int32 or int64, not {kind}")
    require_rank("its input", logits, 2)
    require_at_least("sample_size", sample_size, 0)
    batch, classes = logits.shape
    require_at_least("class_size", classes, 1)
    bits, row_max = _generator((batch, sample_size, classes), seed), reduce("max_ignoring_nan", logits, [1])

    def entrant(index: Shape, inner: Shape) -> Expr:
        rate = apply("exp", (logits.at((index[0], *inner)) - row_max.at((index[0], 0))).to(DType.FLOAT32))
        chance = apply("minimum", _positive_fraction(bits((*index, *inner)), DType.FLOAT32), 1 - 2.0**-24)
        # Floats from 0 up are ordered as their bits are, so one maximum finds both the speed and its class.
        speed = reinterpret(rate / -apply("log1p", -chance), DType.FLOAT32, DType.INT32)
        return apply("shift_left", speed.to(DType.INT64), 32) | inner[0]

    winners = combine("max", (batch, sample_size), (classes,), entrant)
    return pointwise(lambda winner: (winner & _LOW_WORD).to(kind), winners, dtype=kind)


@op("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
    opset: int,
) -> tuple[Tensor, Tensor]:
    training = element(training_mode) if training_mode else FALSE
    given = element(ratio).to(DType.FLOAT32) if isinstance(ratio, Tensor) else const(0.5, DType.FLOAT32)
    if is_const(dropped := where(training, given, 0), 0):
        return x, full(x.shape, 1, DType.BOOL if opset >= 10 else x.dtype)
    bits = _generator(x.shape, seed)
    mask = tabulate(x.shape, DType.BOOL, lambda index: _fraction(bits(index), DType.FLOAT32) >= dropped)
    working = x.dtype.decoded

    def scaled(value: Expr, kept: Expr) -> Expr:
        return (value.to(working) * where(kept, 1 / (1 - dropped.to(working)), 0)).to(x.dtype.compute)

    return pointwise(scaled, x, mask), mask
