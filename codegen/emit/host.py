"""Expressions of dims as the Python that the host runs. Floats keep the graph's own types: 10 * 0.7f is 7."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import CompileError
from ..ir.dtypes import DType
from ..ir.poly import Poly
from ..ir.primitives import PRIMITIVES
from ..ir.scalars import Apply, Cast, Const, Entropy, Expr, SizeValue
from ..ir.sizes import Binary, Dim, Max, Min, Quotient
from ..ir.terms import Term, walk
from . import spelling
from .text import PRECEDENCE, Code, call, infix, literal, polynomial, prefix

_ON_BOOLS = {"and": "and", "or": "or", "xor": "!="}
_MIRRORED = {"<": ">", ">=": "<=", "==": "==", "!=": "!="}
_OPPOSITE = {"lt": "ge", "ge": "lt", "eq": "ne", "ne": "eq"}


def python(root: Term | int) -> Code:
    codes: dict[Any, Code] = {}
    for term in walk(root):
        codes[term] = _spell(term, [codes.get(part) or literal(part) for part in term.parts])
    return codes.get(root) or literal(root)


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
            return Code(term.name)
        case Poly():
            return polynomial(term, dict(zip(term.parts, parts, strict=True)))
        case Min() | Max():
            return call(type(term).__name__.lower(), *parts)
        case Binary():
            # A divisor of 0 is the extent of an empty axis, and then nothing uses the result.
            divisor = parts[1] if isinstance(term.right, int) else call("max", parts[1], 1)
            return infix(parts[0], "//" if isinstance(term, Quotient) else "%", divisor)
        case SizeValue():
            return parts[0]
        case Const() if not term.dtype.is_coded:
            return _converted(spelling.constant(term), term.dtype) if term.dtype.is_float else literal(term.value)
        case Cast() if term.target is not DType.BFLOAT16 and not term.target.is_coded:
            value = _converted(parts[0], term.target)
            return value if term.dtype is term.target else _converted(value, term.dtype)
        case Entropy():
            return call("fresh_entropy")
        case Apply():
            return _apply(term, parts)
    raise CompileError("a size is computed in a way that the host cannot follow")


def _converted(value: Code, dtype: DType) -> Code:
    if dtype is DType.INT64:
        return call("int", value)
    return (
        call(f"np.{dtype}", value)
        if dtype.is_float
        else call("int", call("np.int64", value).method(f"astype(np.{dtype})"))
    )


def _apply(term: Apply, args: Sequence[Code]) -> Code:
    op, dtype = term.op, term.args[-1].dtype
    symbol = _ON_BOOLS.get(op) if dtype is DType.BOOL and op in _ON_BOOLS else spelling.OPERATORS.get(op)
    if symbol in _MIRRORED and isinstance(term.args[0], Const):
        return infix(args[1], _MIRRORED[symbol], args[0])
    if symbol:
        return infix(args[0], symbol, args[1])
    match op:
        case "where":
            condition, chosen, other = (arg.inside(PRECEDENCE["or"]) for arg in args)
            return Code(f"{chosen} if {condition} else {other}", PRECEDENCE["if"])
        case "not" if dtype is DType.BOOL:
            return Code(f"not {args[0].inside(PRECEDENCE['not'])}", PRECEDENCE["not"])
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
