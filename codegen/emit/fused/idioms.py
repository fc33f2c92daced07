"""What an expression computes, in the field's words, however its exporter spelled it. Only names depend on this."""

from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse
from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.factors import all_factors
from ...ir.quantizers import QUANTIZERS
from ...ir.scalars import Apply, Cast, Const, Expr, is_const
from ...ir.tensors import Lookup, Reduction, Weight, WindowReduction
from ...ir.terms import Term, postorder, subterms, walk
from ...plan.access import Read


class Idiom(NamedTuple):
    word: str
    absorbs: tuple[Term, ...] = ()
    """The parts of it that would otherwise have words of their own."""


def idiom_of(term: Term) -> Idiom | None:
    """The idiom whose last step is `term`."""
    match term:
        case WindowReduction("sum", value):
            return Idiom("depthwise" if any(map(is_weight, walk(value))) else "average_pool", tuple(walk(value)))
        case WindowReduction(kind):
            return Idiom(f"{kind}_pool")
        case Lookup():
            return Idiom("gather")
        case Apply(op) if op in QUANTIZERS:
            return Idiom("quantize")
        case Apply("sqrt", (square,)):
            return _norm(term, square)
        case Apply("div", (Apply("exp") as top, Reduction("sum", terms) as total)) if top is _unmasked(terms):
            return Idiom("softmax", (term, top, total, *_reductions_in(top)))
        case Apply("div", (Reduction("sum") as total, count)) if not count.free:
            return Idiom("mean", (term, total))
        case Apply("mul") if is_dequantization(term):
            return Idiom("dequantize", (term, *filterfalse(is_quantization, term.args)))
        case Apply("mul"):
            return _gated(term)
        case Apply("add") if rotation := rotation_in(term):
            return Idiom("rotary", (term, *term.args, *rotation))
        case Apply("minimum", (Apply("maximum", (x, Const() as low)) as raised, Const() as high)):
            if is_const(low, 0) and is_const(high, 1) and _is_affine(x):
                return Idiom("hard_sigmoid", (raised,))
            return Idiom("relu6" if is_const(low, 0) and is_const(high, 6) else "clip", (raised,))
        case Apply("maximum", (x, zero)) if is_const(zero, 0) and x.dtype.is_float and not _reductions_in(x):
            return Idiom("relu")
        case Apply("where", (Apply("lt", (x, zero)) as test, Apply("mul", factors) as leak, other)):
            return (
                Idiom("leaky_relu", (term, test, leak)) if x is other and x in factors and is_const(zero, 0) else None
            )
    return None


def is_weight(term: Term) -> bool:
    return isinstance(term, Read) and isinstance(term.tensor.definition, Weight)


def is_quantization(term: Term | None) -> bool:
    """Whether it is a quantizer's code, as a float or as its own type."""
    value = term.value if isinstance(term, Cast) else term
    return isinstance(value, Apply) and value.op in QUANTIZERS


def is_dequantization(term: Apply) -> bool:
    """Whether it scales codes of 8 bits or fewer, or a sum of their products, less any zero point."""
    steps, scale = term.args
    codes = steps.args[0] if isinstance(steps, Apply) and steps.op == "sub" else steps
    if not (isinstance(codes, Cast) and codes.dtype.is_float):
        return is_quantization(codes)
    source = codes.value.dtype
    is_accumulator = source is DType.INT32 and isinstance(scale, Apply | Read)
    return is_accumulator or source.is_coded or (source.is_integer and source.bits <= 8)


def rotation_in(term: Apply) -> tuple[Expr, Expr] | None:
    """The cosine and the sine, if `term` is `x * cos + partner * sin`, where the partner is another element of `x`."""
    match term.args:
        case Apply("mul", (x, cos)), Apply("mul", (partner, sin)) if x is not partner and cos is not sin:
            own, others = _tensors_in(x), _tensors_in(partner)
            if own and own == others and own.isdisjoint(_tensors_in(cos) | _tensors_in(sin)):
                return (cos, sin) if _tensors_in(cos) and _tensors_in(cos) != _tensors_in(sin) else None
    return None


def _reachable(root: Term, operands: Callable[[Term], Sequence[Term]]) -> Iterator[Term]:
    return postorder([root], operands)


def _tensors_in(value: Expr) -> set[object]:
    return {term.tensor for term in _reachable(value, _values) if isinstance(term, Read)}


def _values(term: Term) -> Sequence[Term]:
    return [] if isinstance(term, Read) else subterms(term)


def _norm(root: Apply, square: Expr) -> Idiom | None:
    """A root of a sum of squares. A layer norm also takes the mean, before it squares or after."""
    sums = [each for each in _reductions_in(square) if each.kind == "sum"]
    bases = [base for each in sums if (base := squared(each)) is not None]
    if not bases:
        return None
    means = [each for each in sums if squared(each) is None] or _reductions_in(bases[0])
    statistics = [
        *_reachable(square, _outside_reductions),
        *(_reachable(bases[0], _outside_reductions) if means else ()),
    ]
    own = [term for term in statistics if isinstance(term, Reduction) or term.free <= sums[0].free]
    is_averaged = any(isinstance(term, Apply) and term.op in ("mul", "div") for term in own)
    return Idiom("layer_norm" if means else "rms_norm" if is_averaged else "l2_norm", (root, *own))


def squared(total: Reduction) -> Expr | None:
    """What it sums the squares of."""
    match _unmasked(total.value):
        case Apply("mul", (base, other)) if base is other:
            return base
    return None


def _unmasked(terms: Expr) -> Expr:
    is_masked = isinstance(terms, Apply) and terms.op == "where" and isinstance(terms.args[2], Const)
    return terms.args[1] if isinstance(terms, Apply) and is_masked else terms


def _outside_reductions(term: Term) -> Sequence[Term]:
    return [] if isinstance(term, Reduction | Read) else subterms(term)


def _reductions_in(value: Expr) -> list[Reduction]:
    return [term for term in _reachable(value, _outside_reductions) if isinstance(term, Reduction)]


def _gated(product: Apply) -> Idiom | None:
    """An activation of the form `x * gate(x)`."""
    for x, gate in (product.args, product.args[::-1]):
        x, gate = all_factors(x)[0], all_factors(gate)[0]
        match gate:
            case Apply("sigmoid", (inner,)) if all_factors(inner)[0] is x:
                return Idiom("swish", (gate,))
            case Apply("minimum", (Apply("maximum", (inner, Const())), Const())) if _is_polynomial_in(inner, x):
                return Idiom("hard_swish", (gate,))
            case Apply("add", (Const(), Apply("erf" | "tanh") as curve) | (Apply("erf" | "tanh") as curve, Const())):
                if _is_polynomial_in(curve.args[0], x):
                    return Idiom("gelu", (curve,))
    return None


def _is_affine(value: Expr) -> bool:
    return isinstance(value, Apply) and value.op == "add" and any(isinstance(arg, Const) for arg in value.args)


def _is_polynomial_in(value: Expr, x: Expr) -> bool:
    def operands(term: Term) -> Sequence[Term]:
        return subterms(term) if term is not x and _is_arithmetic(term) else []

    return all(term is x or isinstance(term, Const) or _is_arithmetic(term) for term in _reachable(value, operands))


def _is_arithmetic(term: Term) -> bool:
    return isinstance(term, Apply) and term.op in ("add", "sub", "mul", "div", "pow")
