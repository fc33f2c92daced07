"""Which keys an attention's mask hides, so that its kernel can skip whole tiles of them."""

from typing import NamedTuple

from ...kernels.specs import MASKED, MIN_SKIPPING_KEYS
from ..ir.build import combine
from ..ir.dtypes import DType
from ..ir.poly import Atom, Shape, Size, product
from ..ir.scalars import FALSE, TRUE, Apply, Cast, Const, Expr, Parameter, SizeValue, number, where
from ..ir.sizes import Index, Quotient, ceildiv
from ..ir.tensors import Input, Load, Tensor, TileFunction, Weight, has_lookup
from ..ir.terms import Term, free_indices, outside, substitute, terms_after, walk
from ..ir.typical import typical

MIN_SHARERS = 4
"""How many scores must share each element of a mask, for one more pass over it to be cheap."""


class Masking(NamedTuple):
    diagonal: Size | None
    """How far a key may be after its query, if the logit is masked beyond that."""
    hidden: Expr
    """Where it is masked for any other reason."""
    up_to_diagonal: Expr
    """The logit of the keys that are not beyond it."""


def masking_of(logit: Expr, query: Index, key: Index) -> Masking:
    for term in walk(logit):
        match term:
            case Apply("lt" | "ge" as op, (SizeValue(size=left), SizeValue(size=right))):
                for beyond, holds in ((left - right + 1, op == "ge"), (right - left, op == "lt")):
                    # Where `beyond` is positive, the comparison is `holds`.
                    diagonal = key.size - query.size - beyond
                    is_size = not (free_indices(diagonal) or has_lookup(diagonal))
                    if is_size and _hidden(substitute(logit, {term: TRUE if holds else FALSE})) is TRUE:
                        before = substitute(logit, {term: FALSE if holds else TRUE})
                        return Masking(diagonal, _hidden(before), before)
    return Masking(None, _hidden(logit), logit)


def _hidden(logit: Expr) -> Expr:
    """A condition, on anything but the score, under which the logit is `MASKED` or has that much added to it."""
    scored = terms_after([logit], lambda term: isinstance(term, Parameter))
    huge = terms_after([logit], _may_mask)
    found: dict[Term, Expr] = {}
    for term in walk(logit):
        if term not in huge or not (isinstance(term, Expr) and term.dtype.is_float):
            continue
        parts = [found.get(part, FALSE) for part in term.subterms]
        match term:
            case Apply("where", (condition, *_)) if condition not in scored:
                found[term] = _either(condition, *parts[1:])
            case Apply("add"):
                found[term] = parts[0] | parts[1]
            case Cast():
                found[term] = parts[0]
            case _ if term not in scored:
                found[term] = term <= MASKED
    return found.get(logit, FALSE)


def _either(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return if_true if if_true is if_false else (condition & if_true) | (~condition & if_false)


def _may_mask(term: Term) -> bool:
    """A float that the caller gives may be a mask, and so may a table."""
    match term:
        case Const(value) if term.dtype.is_float:
            return bool(abs(value) >= -MASKED)
        case Load(Tensor(definition=Weight(array))) if term.dtype.is_float:
            return bool(array.min() <= MASKED)
        case Load(Tensor(definition=Input())):
            return term.dtype.is_float
    return False


class Mask(NamedTuple):
    hidden: Expr
    axes: tuple[Index, ...]
    """The batch, the query and the key."""
    segment: int | None


def skipping_hooks(mask: Mask, readers: int) -> dict[str, TileFunction]:
    """The operands that tell each of so many attentions which keys to skip, if that may pay.

    They are the first key that each query sees and the end of the last, from one pass that the layers share. A lone
    attention with many queries finds the span of a padding mask itself, which saves that launch.
    """
    hidden, (batch, query, key), segment = mask
    if key not in hidden.free or typical(key.extent) < MIN_SKIPPING_KEYS:
        return {}
    # Heads share a mask, and queries share one of padding.
    digits = _sequence(hidden, batch), _Digit(query, query.extent if query in hidden.free else 1)
    shape = tuple(digit.extent for digit in digits)
    if typical(product(shape)) * MIN_SHARERS > typical(batch.extent * query.extent):
        return {}
    if readers == 1 and query not in hidden.free and typical(query.extent) >= MIN_SHARERS:
        return {"visible": TileFunction((batch, Index("row", 1), key), ~hidden)}

    def span(name: str, kind: str, none: Size, past: int) -> tuple[str, TileFunction]:
        def term(index: Shape, step: Shape) -> Expr:
            places = {digit.atom: place for digit, place in zip(digits, index, strict=True)} | {key: step[0]}
            return where(substitute(hidden, places), number(none, DType.INT32), number(step[0] + past, DType.INT32))

        tensor = combine(kind, shape, [key.extent], term)
        tensor.name, tensor.segment = name, segment
        index = [0 if digit.extent == 1 else digit.atom.size for digit in digits]
        return name, TileFunction((batch, query, Index("col", 1)), tensor.at(index))

    return dict([span("first_key", "min", key.extent, 0), span("end_key", "max", 0, 1)])


class _Digit(NamedTuple):
    atom: Atom
    extent: Size


def _sequence(hidden: Expr, batch: Index) -> _Digit:
    """As little of `batch`, which runs over the heads of each sequence, as the mask depends on."""
    if batch not in hidden.free:
        return _Digit(batch, 1)
    for term in walk(hidden):
        if isinstance(term, Quotient) and term.left is batch.size and batch not in outside(hidden, term):
            return _Digit(term, ceildiv(batch.extent, term.right))
    return _Digit(batch, batch.extent)
