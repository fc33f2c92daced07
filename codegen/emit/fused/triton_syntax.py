"""How Triton spells each type, constant and primitive."""

import re
from collections.abc import Sequence

import numpy as np

from ....kernels.specs import INTRINSICS, QUICK_SCALES
from ...ir.dtypes import DType
from ...ir.poly import Size
from ...ir.quantizers import is_coarse
from ...ir.scalars import Apply, Cast, Const, Expr, Reinterpret, SizeValue
from ...ir.tensors import Tensor, Weight
from ...ir.terms import Term
from ...plan.access import Read
from ..syntax import Code, literal, name
from .kernel_ir import Node, Slot, Standing, call, infix, method, prefix

OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "ge": ">=",
}
_MIRRORED = {"<": ">", ">=": "<="}
_IN_LANGUAGE = frozenset({"abs", "ceil", "cos", "erf", "exp", "floor", "log", "sin", "sqrt"})
_FLOAT32 = np.finfo(np.float32)
MAX_ARGUMENT = 2**30
"""A larger integer stays a literal, as a launch takes 64-bit indices if any of its arguments comes near 2^31."""


def type_name(dtype: DType) -> Code:
    return name("tl.int1" if dtype is DType.BOOL else f"tl.{dtype.storage}")


def to(value: Node, dtype: DType) -> Node:
    return method(value, "to", type_name(dtype))


def full(value: Node, dtype: DType) -> Node:
    return call("tl.full", Code("()"), value, type_name(dtype))


def size(value: Size, role: str = "", standing: Standing = Standing.OTHER) -> Node:
    """A size that the host knows."""
    return literal(value) if isinstance(value, int) and abs(value) >= MAX_ARGUMENT else Slot(value, role, standing)


def scalar(value: Const, role: str = "") -> Node:
    """Triton makes a float32 or an int32 of a hook's argument, so what those would not hold exactly stays a literal."""
    if value.dtype is DType.FLOAT32:
        is_exact = _FLOAT32.tiny <= abs(value.value) <= _FLOAT32.max or (value.value == 0 and not value.negative)
    else:
        is_exact = value.dtype in (DType.INT32, DType.INT64) and abs(value.value) < MAX_ARGUMENT
    return Slot(value, role) if is_exact else constant(value)


def constant(value: Const) -> Code:
    """A bare literal, which takes the type of the tensor beside it."""
    if value.dtype.is_coded:
        return Code(f"0x{np.array(value.value, value.dtype.numpy).view(np.uint8).item():02X}")
    if value.dtype is DType.FLOAT32 and abs(value.value) < _FLOAT32.max:
        return literal(float(str(np.float32(value.value))))
    return literal(value.value)


def typed(term: Expr, code: Node) -> Node:
    """For a place where no tensor gives a literal its type, and Triton's guess could be wrong."""
    if not isinstance(term, Const):
        return code
    if term.dtype is DType.FLOAT32 and not 0 < abs(term.value) < _FLOAT32.tiny:
        return code
    return full(code, term.dtype)


def conversion(term: Cast, value: Node) -> Node:
    """A coded type converts only to and from its `decoded`."""
    source, target = term.value.dtype, term.target
    if source is DType.FLOAT8_E4M3FN:
        return call("decode_e4m3", value)
    if target is DType.FLOAT8_E4M3FN and is_coarse(term.value):
        return call("encode_e4m3", value)
    if source.is_coded or target.is_coded:
        return _coding("decode", value, source) if source.is_coded else _coding("encode", value, target)
    if source in (DType.INT8, DType.UINT8) and target is DType.FLOAT32 and term.free:
        return call("to_float32", value)
    if target.is_integer and is_coarse(term.value) and source is DType.FLOAT32:
        value = call("to_int32", value)
    for dtype in dict.fromkeys([target, target.compute]):
        value = to(value, dtype)
    return value


def _coding(direction: str, value: Node, dtype: DType) -> Node:
    """A call into `kernels/core/narrow_types.py`. The name of a float spells out its format."""
    if dtype is DType.FLOAT8_E8M0FNU:
        return call(f"{direction}_power", value)
    if parts := re.search(r"_e(\d)m(\d)(\w*)", str(dtype)):
        return call(f"{direction}_float", value, Code(parts[1]), Code(parts[2]), Code(f'"{parts[3]}"'))
    signed = [Code("SIGNED=True")] * (dtype.is_signed and direction == "decode")
    return call(f"{direction}_integer", value, literal(dtype.bits), *signed)


def reinterpretation(term: Reinterpret, value: Node) -> Node:
    if isinstance(term.value, Const):
        value = full(value, term.value.dtype)
    if term.source is not term.value.dtype:
        value = to(value, term.source)
    if term.source.storage is not term.target.storage:
        value = method(value, "to", type_name(term.target), Code("bitcast=True"))
    return value if term.target is term.dtype else to(value, term.dtype)


def has_quick_form(term: Term) -> bool:
    """Whether `kernels/core/numerics.py` has a quicker, rougher function for it."""
    return isinstance(term, Apply) and term.op in ("erf", "tanh") and term.dtype is DType.FLOAT32


def is_quick_quantizer(term: Term) -> bool:
    """Whether it is a quantizer that could multiply by its scale's reciprocal, were no tie at stake."""
    match term:
        case Apply("quantize", (_, scale, *_)) | Apply("quantize_float", (_, scale, Const(448))):  # As for e4m3.
            return is_coarse(term) and _is_quick_scale(scale)
    return False


def quick_form(term: Apply, args: Sequence[Node]) -> Node:
    if term.op == "quantize_float":  # `encode_e4m3` saturates by itself.
        return infix(args[0], "*", infix(literal(1), "/", args[1]))
    return call(f"quick_{term.op}", *args)


def primitive(term: Apply, args: Sequence[Node], *, exact: bool) -> Node:
    """`exact` asks for a quotient that is correctly rounded. The quick division could tip a later decision."""
    op, dtype = term.op, term.args[-1].dtype
    symbol = OPERATORS.get(op)
    if symbol in _MIRRORED and isinstance(term.args[0], Const) and dtype.is_float:
        return infix(args[1], _MIRRORED[symbol], args[0])
    explicit = list(map(typed, term.args, args))
    if dtype is DType.BOOL:
        args = explicit
    if symbol:
        return infix(args[0], symbol, args[1])
    match op:
        case "where":
            return call("tl.where", *(explicit if all(isinstance(arg, Const) for arg in term.args[1:]) else args))
        case "div" if exact and dtype is DType.FLOAT32:
            return call("tl.div_rn", *explicit)
        case "div" | "rem" if _may_count_through_zero(term.args[0]):
            return infix(call("signed", args[0]), "//" if op == "div" else "%", args[1])
        case "div":
            return infix(args[0], "/" if dtype.is_float else "//", args[1])
        case "rem":
            return call("libdevice.fmod", *explicit) if dtype.is_float else infix(args[0], "%", args[1])
        case "neg":
            # Before Triton 3.8, `-x` is `0 - x`, which loses the sign of zero.
            return infix(args[0], "*", literal(-1.0)) if dtype.is_float else prefix("-", args[0])
        case "not":
            return prefix("~", args[0])
        case "minimum" | "maximum" if not dtype.is_float:
            return call(f"tl.{op}", *explicit)
        case "sqrt" if dtype is DType.FLOAT32:
            return call("tl.sqrt_rn", *args)
        case "quantize" | "quantize_float" if not _is_quick_scale(term.args[1]):
            return call(op, call("tl.div_rn", *explicit[:2]), literal(1.0), *explicit[2:])
    if op in INTRINSICS:
        return call(op, *explicit)
    return call(f"{'tl' if op in _IN_LANGUAGE else 'libdevice'}.{op}", *explicit)


def _is_quick_scale(scale: Expr) -> bool:
    """Whether it is known to lie within `QUICK_SCALES`."""
    match scale:
        case Const(value):
            return QUICK_SCALES[0] < value < QUICK_SCALES[1]
        case Read(Tensor(definition=Weight(array))) if array.size:
            return QUICK_SCALES[0] < float(array.min()) and float(array.max()) < QUICK_SCALES[1]
    return False


def _may_count_through_zero(value: Expr) -> bool:
    """Whether it is an integer that is worked out from a loop index, and not just loaded."""
    return (
        value.dtype.is_integer
        and value.dtype.limits[0] < 0
        and bool(value.free)
        and isinstance(value, Apply | Cast | SizeValue)
    )


def reduction(kind: str, terms: Node, dtype: DType) -> Node:
    if kind == "prod" or (kind in ("max", "min") and dtype.is_float):
        code = call(f"{kind}_of", terms)
    else:
        code = call("tl.max" if kind == "max_ignoring_nan" else f"tl.{kind}", terms, literal(1), Code("keep_dims=True"))
    return narrowed(code, dtype)


def narrowed(reduced: Node, dtype: DType) -> Node:
    """Triton widens what is narrower than 32 bits before it reduces."""
    if dtype is DType.BOOL:
        return infix(reduced, "!=", literal(0))
    return to(reduced, dtype) if dtype.numpy.itemsize < 4 else reduced
