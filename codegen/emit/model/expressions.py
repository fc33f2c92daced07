"""Expressions of dims as the Python that the host runs. Floats keep the graph's own types: 10 * 0.7f is 7."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import CompileError
from ...ir.dtypes import DType
from ...ir.poly import Poly
from ...ir.primitives import PRIMITIVES
from ...ir.scalars import SMALL_CONSTANT, Apply, Cast, Const, Entropy, Expr, SizeValue
from ...ir.sizes import Binary, Dim, Max, Min, Quotient, dims_in
from ...ir.terms import Term, postorder, subterms, walk
from ..fused import triton_syntax
from ..syntax import PRECEDENCE, Code, Statement, call, infix, literal, packed, polynomial, prefix, uses_of

_ON_BOOLS = {"and": "and", "or": "or", "xor": "!="}
_MIRRORED = {"<": ">", ">=": "<=", "==": "==", "!=": "!="}
_OPPOSITE = {"lt": "ge", "ge": "lt", "eq": "ne", "ne": "eq"}


def attribute(dim: str) -> Code:
    return Code(f"dims.{dim}", uses=frozenset(["dims", f"dims.{dim}"]))


def unpacked(tensor: Code, rank: int, dims: Mapping[int, Dim]) -> Statement:
    """Read the dims of a tensor's dynamic axes."""
    targets = [attribute(dims[axis].name) if axis in dims else Code("_") for axis in range(rank)]
    return Statement(tensor.dot("shape"), (packed(targets),))


def python(root: Term | int, known: Mapping[Any, Code] | None = None) -> Code:
    """As `model.py` has it. Terms that are `known` are not computed again."""
    given, codes = known or {}, dict[Any, Code]()
    for term in postorder(
        [root] if isinstance(root, Term) else [], lambda term: () if term in given else subterms(term)
    ):
        codes[term] = given.get(term) or _spell(term, [codes.get(part) or literal(part) for part in term.parts])
    return codes.get(root) or literal(root)


def formula(root: Term | int) -> str:
    """For messages and the report, in which a dim goes by its bare name."""
    return python(root, {dim: Code(dim.name) for dim in dims_in(root)}).text


def negation(condition: Expr) -> Code:
    match condition:
        case Apply(op, args) if op in _OPPOSITE and not args[0].dtype.is_float:
            return python(Apply(_OPPOSITE[op], args, DType.BOOL))
        case Apply("not", (opposite,)):
            return python(opposite)
    return python(Apply("not", (condition,), DType.BOOL))


def _spell(term: Term, parts: Sequence[Code]) -> Code:
    match term:
        case Dim():
            return attribute(term.name)
        case Poly():
            return polynomial(term, dict(zip(term.parts, parts, strict=True)))
        case Min() | Max():
            return call(type(term).__name__.lower(), *parts)
        case Binary():
            # A divisor of 0 is the extent of an empty axis, and then nothing uses the result.
            divisor = parts[1] if isinstance(term.right, int) else call("max", parts[1], 1)
            return infix(parts[0], "//" if isinstance(term, Quotient) else "%", divisor)
        case SizeValue():
            return _wrapped(parts[0], term.dtype) if term.may_wrap else parts[0]
        case Const() if not term.dtype.is_coded:
            return _converted(triton_syntax.constant(term), term.dtype) if term.dtype.is_float else literal(term.value)
        case Cast() if term.target is not DType.BFLOAT16 and not term.target.is_coded:
            value = _converted(parts[0], term.target)
            if term.target.is_integer and not _holds(term.target, term.value.dtype):
                return _wrapped(value, term.target)
            return value if term.dtype is term.target else _converted(value, term.dtype)
        case Entropy():
            return call("fresh_entropy")
        case Apply():
            return _wrapped(_apply(term, parts), term.dtype) if _may_overflow(term) else _apply(term, parts)
    raise CompileError("a size is computed in a way that the host cannot follow")


def _converted(value: Code, dtype: DType) -> Code:
    return call(f"np.{dtype}", value) if dtype.is_float else call("int", value)


def _wrapped(value: Code, dtype: DType) -> Code:
    """Python's integers have no bounds, so this keeps the low bits, as the type would."""
    period, half = (Code(f"2**{bits}", PRECEDENCE["unary"]) for bits in (dtype.bits, dtype.bits - 1))
    if not dtype.is_signed:
        return infix(value, "%", period)
    return infix(infix(infix(value, "+", half), "%", period), "-", half)


def _holds(target: DType, source: DType) -> bool:
    """Whether a cast needs no wrapping. A float that is out of range for an int64 has no defined value to match."""
    if source.is_float:
        return target is DType.INT64
    return target.limits[0] <= source.limits[0] and source.limits[1] <= target.limits[1]


def _may_overflow(term: Apply) -> bool:
    """An int64 comes near its limits only by way of a product, a shift or a large constant."""
    if not (term.dtype.is_integer and term.op in ("add", "sub", "mul", "neg", "not", "abs", "shift_left")):
        return False
    return term.dtype is not DType.INT64 or any(
        (isinstance(part, Apply) and part.op in ("mul", "shift_left") and part.dtype.is_integer)
        or (isinstance(part, Const) and part.dtype.is_integer and abs(part.value) > SMALL_CONSTANT)
        for part in walk(term)
    )


def _apply(term: Apply, args: Sequence[Code]) -> Code:
    op, dtype = term.op, term.args[-1].dtype
    symbol = _ON_BOOLS.get(op) if dtype is DType.BOOL and op in _ON_BOOLS else triton_syntax.OPERATORS.get(op)
    if symbol in _MIRRORED and isinstance(term.args[0], Const):
        return infix(args[1], _MIRRORED[symbol], args[0])
    if symbol:
        return infix(args[0], symbol, args[1])
    match op:
        case "where":
            condition, chosen, other = (arg.inside(PRECEDENCE["or"]) for arg in args)
            return Code(f"{chosen} if {condition} else {other}", PRECEDENCE["if"], uses_of(*args))
        case "not" if dtype is DType.BOOL:
            return Code(f"not {args[0].inside(PRECEDENCE['not'])}", PRECEDENCE["not"], args[0].uses)
        case "neg" | "not":
            return prefix("-" if op == "neg" else "~", args[0])
        case "div" if dtype.is_float:
            return infix(args[0], "/", args[1])
        case "div":
            return infix(infix(args[0], "-", call("int", call("np.fmod", *args))), "//", args[1])
    if not isinstance(function := PRIMITIVES[op].numpy, np.ufunc):
        raise CompileError(f"a size depends on {op}, which the host cannot compute")
    code = call(f"np.{function.__name__}", *args)
    return code if dtype.is_float else call("int", code)
