"""Scalar expressions: what one element of a tensor is.

Build them with the functions and operators here, which fold constants and carry arithmetic on
sizes into the size algebra. That is how a graph's shape arithmetic comes out as sizes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import CompileError
from . import sizes
from .bounds import at_most, nonnegative
from .dtypes import Array, DType, Number
from .memo import memoized_deduction
from .overflow import could_be_extent, fits, fits_index_type, is_in_kernel
from .poly import Poly, Size
from .primitives import PRIMITIVES
from .terms import Term

# Kernels hold indices in 32 bits where they can, so only modest constants may join a loop index.
SMALL_CONSTANT = 2**20


class Expr(Term):
    """`==` compares the terms themselves; `equal` builds the comparison."""

    dtype: DType

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Number) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Number) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Number) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Number) -> Expr:
        return apply("div", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __and__(self, other: Operand) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return apply("xor", self, other)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("ge", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("ge", other, self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it runs; use where()")

    def equal(self, other: Operand) -> Expr:
        return apply("eq", self, other)

    def is_nan(self) -> Expr:
        return apply("ne", self, self)

    def clip(self, low: Operand, high: Operand) -> Expr:
        return apply("minimum", apply("maximum", self, low), high)

    def to(self, dtype: DType) -> Expr:
        return cast(self, dtype)


Operand = Expr | Size | float


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: Number
    dtype: DType
    negative: bool
    """Keeps -0.0 apart from 0.0, which Python takes to be equal."""


@dataclass(frozen=True, eq=False)
class SizeValue(Expr):
    """A size or an index, as a number."""

    size: Poly
    dtype: DType
    may_wrap: bool
    """Whether the size may be out of an int32's range. The number is then its low 32 bits."""

    @property
    def parts(self) -> Sequence[Poly]:
        return (self.size,)

    def rebuilt(self, parts: Sequence[Any]) -> Expr:
        if self.may_wrap or isinstance(parts[0], int):
            return number(parts[0], self.dtype)
        return SizeValue(parts[0], self.dtype, False)


@dataclass(frozen=True, eq=False)
class Parameter(Expr):
    """The value that a library kernel hands to one of its hooks."""

    name: str
    dtype: DType
    tile: tuple[Term, ...]

    def _find_free(self) -> frozenset[Term]:
        return frozenset(self.tile)


@dataclass(frozen=True, eq=False)
class Entropy(Expr):
    """A number that the host draws anew each time. Kernels see it as a derived dim."""

    stream: int
    """Keeps independent draws from merging."""
    dtype: DType = DType.INT64


class Conversion(Expr):
    """`value` as another type."""

    value: Expr
    target: DType

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "dtype", self.target.compute)

    @property
    def parts(self) -> Sequence[Expr]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Cast(Conversion):
    """`value` rounded to the type `target`."""

    value: Expr
    target: DType

    def rebuilt(self, parts: Sequence[Any]) -> Expr:
        return cast(parts[0], self.target)


@dataclass(frozen=True, eq=False)
class Reinterpret(Conversion):
    """The bits that `value` has as a `source`, read as a `target` of the same width."""

    value: Expr
    source: DType
    target: DType

    def rebuilt(self, parts: Sequence[Any]) -> Expr:
        return reinterpret(parts[0], self.source, self.target)


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    op: str
    args: tuple[Expr, ...]
    dtype: DType

    @property
    def parts(self) -> Sequence[Expr]:
        return self.args

    def rebuilt(self, parts: Sequence[Any]) -> Expr:
        return _applied(self.op, *parts)


def const(value: Any, dtype: DType) -> Const:
    """`value` rounded to `dtype`."""
    if dtype is DType.FLOAT8_E8M0FNU and float(value) == 0:
        value = 2.0**-127  # It has no zero. This is what a byte of zeros means.
    with np.errstate(all="ignore"):
        rounded = np.asarray(value).astype(dtype.numpy).astype(dtype.compute.numpy).item()
    if rounded != rounded:
        return Const(math.nan, dtype.compute, False)
    return Const(rounded, dtype.compute, math.copysign(1, rounded) < 0)


TRUE, FALSE = const(True, DType.BOOL), const(False, DType.BOOL)


def number(value: Operand, dtype: DType = DType.INT64) -> Expr:
    """A Python number or a size as an expression of type `dtype`. An expression passes through."""
    if isinstance(value, Expr):
        return value
    return _size_as(value, dtype) if isinstance(value, int | Poly) else const(value, dtype)


@memoized_deduction
def _size_as(value: Size, dtype: DType) -> Expr:
    if isinstance(value, int):
        return const(value, dtype)
    if dtype in (DType.INT32, DType.INT64):
        return SizeValue(value, dtype, dtype is DType.INT32 and not fits(value, dtype))
    return cast(number(value), dtype)


def size_of(value: Expr) -> Size | None:
    """The size that an integer expression is, if the algebra can say."""
    if isinstance(value, SizeValue):
        return None if value.may_wrap else value.size
    return int(value.value) if isinstance(value, Const) and value.dtype.is_integer else None


def is_const(value: Expr, wanted: Number) -> bool:
    return isinstance(value, Const) and value.value == wanted


def cast(value: Expr, target: DType) -> Expr:
    if value.dtype is target:
        return value
    if isinstance(value, Const):
        return const(np.array(value.value, value.dtype.numpy), target)
    if isinstance(value, SizeValue) and not value.may_wrap and target in (DType.INT32, DType.INT64):
        return number(value.size, target)
    if target is DType.BOOL:
        return apply("ne", value, 0)
    match value, target:
        case Cast(Apply("quantize") as whole, codes), DType.FLOAT32 if whole.args[-2:] == _limits(codes):
            return whole  # The way through an integer changes nothing, and conversions are slow.
    for coded, other in ((value.dtype, target), (target, value.dtype)):
        if coded.is_coded and other is not coded.decoded:
            return cast(cast(value, coded.decoded), target)
    return value if isinstance(value, Cast) and value.target is target else Cast(value, target)


def _limits(dtype: DType) -> tuple[Const, ...]:
    return tuple(const(each, DType.FLOAT32) for each in dtype.limits)


def reinterpret(value: Expr, source: DType, target: DType) -> Expr:
    if source is target:
        return value
    if source is DType.BOOL:
        return reinterpret(value.to(DType.UINT8), DType.UINT8, target)
    if target is DType.BOOL:
        return reinterpret(value, source, DType.UINT8).to(DType.BOOL)
    if isinstance(value, Const):
        result = const(reinterpreted(np.array(value.value), source, target), target)
        if result.value == result.value:  # A constant NaN would lose its bits.
            return result
    return Reinterpret(value, source, target)


def reinterpreted(values: Array, source: DType, target: DType) -> Array:
    return values.astype(source.numpy).view(target.numpy).astype(target.compute.numpy)


def where(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    return apply("where", condition, if_true, if_false)


def less(left: Size, right: Size) -> Expr:
    return number(left) < number(right)


def equal(left: Size, right: Size) -> Expr:
    return number(left).equal(right)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result &= condition
    return result


def apply(op: str, *operands: Operand) -> Expr:
    """The primitive `op` of the operands. Plain numbers take the type of the expressions beside them."""
    # Floats make bad keys, as 0.0 equals -0.0.
    return (_applied if all(isinstance(each, (Term, int)) for each in operands) else _apply)(op, *operands)


def _apply(op: str, *operands: Operand) -> Expr:
    values = operands[1:] if op == "where" else operands
    dtypes = list(dict.fromkeys(value.dtype for value in values if isinstance(value, Expr))) or [DType.INT64]
    if len(dtypes) > 1:
        raise CompileError(f"the operands have different types, {dtypes[0]} and {dtypes[1]}")
    if dtypes[0].is_coded and op != "where":
        return apply(op, *(each.to(each.dtype.decoded) if isinstance(each, Expr) else each for each in operands))
    args = tuple(number(operand, dtypes[0]) for operand in operands)
    dtype = DType.BOOL if PRIMITIVES[op].is_test else dtypes[0]
    if len(constants := [arg for arg in args if isinstance(arg, Const)]) == len(args):
        with np.errstate(all="ignore"):
            return const(PRIMITIVES[op].numpy(*(np.array(arg.value, arg.dtype.numpy) for arg in constants)), dtype)
    for rule in (_on_sizes, _identity):
        if (simpler := rule(op, args)) is not None:
            return simpler
    return Apply(op, args, dtype)


_applied = memoized_deduction(_apply)


def _identity(op: str, args: tuple[Expr, ...]) -> Expr | None:
    """Only what holds for every value: `x * 0` stays, for the sake of NaN."""
    first, last = args[0], args[-1]
    is_bool = first.dtype is DType.BOOL
    match op:
        case "where" if isinstance(first, Const) or args[1] is last:
            return last if first is FALSE else args[1]
        case "where" if {args[1], last} == {TRUE, FALSE}:
            return first if last is FALSE else ~first
        case "where" if isinstance(first, Apply) and first.op == "not":
            return where(first.args[0], last, args[1])
        case "and" | "or" if is_bool and (first is last or isinstance(first, Const) or isinstance(last, Const)):
            decisive = FALSE if op == "and" else TRUE
            return decisive if decisive in args else first if isinstance(last, Const) else last
        case "mul" | "div" if is_const(last, 1):
            return first
        case "mul" if is_const(first, 1):
            return last
        case "add" | "sub" if is_const(last, 0) and not first.dtype.is_float:
            return first
        case "not" if isinstance(first, Apply) and first.op == "not":
            return first.args[0]
    return None


_ON_SIZES: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": lambda size: sizes.maximum(size, -size),
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
    "div": sizes.floordiv,
    "rem": sizes.mod,
}
_MODULAR = frozenset({"add", "sub", "mul", "neg"})
"""These give the same low bits whether or not their operands have wrapped."""


def _on_sizes(op: str, args: tuple[Expr, ...]) -> Expr | None:
    sizes_or_none = (arg.size if op in _MODULAR and isinstance(arg, SizeValue) else size_of(arg) for arg in args)
    if len(known := [size for size in sizes_or_none if size is not None]) < len(args):
        return None
    if PRIMITIVES[op].is_test:
        return _decide(op, known[0] - known[1])
    if op not in _ON_SIZES or (op in ("div", "rem") and not all(map(nonnegative, known))):
        return None
    if has_index := any(arg.free for arg in args):
        large = any(isinstance(size, int) and abs(size) > SMALL_CONSTANT for size in known)
        if large or op == "mul":
            return None
    result = _ON_SIZES[op](*known)
    is_safe = fits_index_type(result) if has_index or is_in_kernel(result) else could_be_extent(result)
    return number(result, args[0].dtype) if is_safe else None


def _decide(op: str, difference: Size) -> Expr | None:
    """The comparison of `difference` with zero, where its range settles it."""
    if op in ("lt", "ge"):
        proved, disproved = at_most(difference, -1), nonnegative(difference)
    else:
        proved, disproved = difference == 0, at_most(difference, -1) or at_most(1, difference)
    if not (proved or disproved):
        return None
    return TRUE if proved == (op in ("lt", "eq")) else FALSE
