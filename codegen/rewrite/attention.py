"""`matmul, pointwise, softmax, pointwise, matmul`, seen through views, becomes one call of flash attention.

The two pointwise steps travel into the kernel as hooks. So every spelling of scale, mask and guard matches
this one rule, and keeps its own meaning.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..ir.bounds import nonnegative
from ..ir.build import reshaped_index, tabulate, tile, transpose
from ..ir.dtypes import DType
from ..ir.factors import all_factors
from ..ir.indexing import flatten, positions
from ..ir.inline import inline, is_view
from ..ir.poly import Shape, Size, exact_quotient
from ..ir.program import Check, Program
from ..ir.quantizers import is_quantizer
from ..ir.scalars import TRUE, Apply, Cast, Const, Expr, Parameter, apply, const, equal, number, where
from ..ir.sizes import Index, Quotient
from ..ir.tensors import (
    Function,
    KernelCall,
    Load,
    Pointwise,
    Reduce,
    Result,
    Tensor,
    TileFunction,
    Weight,
    call_of,
    readers_of,
    tensors_in,
)
from ..ir.terms import free_indices, postorder, substitute, walk
from .masks import Mask, masking_of, skipping_hooks

MAX_STEPS = 64
MAX_SCALE = 2.0**64
"""A factor beyond this, either way, stays in a hook, as float32 might not hold it in a kernel."""
MAX_HEAD_SIZE = 256

Masked = dict[Mask, list[KernelCall]]
"""The attentions that each mask serves."""


class Softmax(NamedTuple):
    probability: Expr
    logit: Expr
    row_max: Expr


class _DeclinedError(Exception):
    """Why two products with a softmax between them stay apart."""


def find_attention(program: Program) -> None:
    tensors, roots = program.tensors(), set(program.roots)
    readers = readers_of(tensors)
    masked: Masked = defaultdict(list)
    checked = {step.condition for step in program.main.steps if isinstance(step, Check)}
    for scores in tensors:
        if not (first := call_of(scores, "matmul")):
            continue
        between, exits = _up_to_next_calls(scores, readers)
        if sum(isinstance(tensor.definition, Reduce) for tensor in between) < 2:  # As a softmax has.
            continue
        try:
            if len(exits) != 1 or len(between) > MAX_STEPS or not roots.isdisjoint(between):
                raise _DeclinedError("its scores or their softmax are needed elsewhere too")
            _fuse(scores, between, exits[0], checked, masked)
        except _DeclinedError as reason:
            if _looks_like_attention(first, between, exits):
                program.unfused_attention[first] = str(reason)
    for mask, calls in masked.items():
        skipping = skipping_hooks(mask, len(calls))
        for call in calls:
            call.hooks = {**call.hooks, **skipping}


def _up_to_next_calls(scores: Tensor, readers: Mapping[Tensor, list[Tensor]]) -> tuple[list[Tensor], list[Tensor]]:
    """The scores with all that is computed from them, and the results of the calls at which that ends."""
    between, exits = [scores], dict[Tensor, None]()
    for tensor in between:
        for reader in readers[tensor]:
            if not isinstance(reader.definition, Function):
                exits[reader] = None
            elif reader not in between:
                between.append(reader)
        if len(between) > MAX_STEPS:
            break
    return between, [*exits]


def _looks_like_attention(first: KernelCall, between: Sequence[Tensor], exits: Sequence[Tensor]) -> bool:
    kinds = {tensor.definition.kind for tensor in between if isinstance(tensor.definition, Reduce)}
    has_weights = any(isinstance(source.definition, Weight) for source in first.sources)
    return "max_ignoring_nan" in kinds and not has_weights and any(call_of(each, "matmul") for each in exits)


def _fuse(scores: Tensor, between: Sequence[Tensor], mixed: Tensor, checked: Set[Expr], masked: Masked) -> None:
    origins = tuple(origin for tensor in [*between, mixed] for origin in tensor.origins)
    if not (second := call_of(mixed, "matmul")):
        raise _DeclinedError("no product follows")
    left, right = (any(source in between for source in second.hooks[name].sources) for name in "ab")
    if left and right:
        raise _DeclinedError("its values are computed from its scores")
    if left:
        call = _attention(scores, between, second, checked, masked)
        mixed.definition, mixed.origins, call.results["out"] = Result(call), origins, mixed
        return
    # The values come first, so this is the transpose of the usual product.
    weights, values = second.hooks["b"], second.hooks["a"]
    shape = (*weights.extents[:2], values.extents[1])
    call = _attention(
        scores, between, replace(second, hooks={"a": weights, "b": values}, tile=tile(*shape)), checked, masked
    )
    usual = call.result("out", shape, mixed.dtype)
    usual.origins, usual.segment = origins, mixed.segment
    turned = transpose(usual, [0, 2, 1]).definition
    assert isinstance(turned, Pointwise)
    element = partial(reshaped_index, shape=mixed.shape, other=turned.extents)
    mixed.definition = tabulate(mixed.shape, mixed.dtype, lambda index: turned(element(index))).definition


def _attention(
    scores: Tensor, between: Sequence[Tensor], second: KernelCall, checked: Set[Expr], masked: Masked
) -> KernelCall:
    first = call_of(scores, "matmul")
    assert first and first.tile
    if first.takes_codes or second.takes_codes:
        raise _DeclinedError("its products are of 8-bit codes")
    axes = second.hooks["a"].axes
    batch, queries, keys = second.hooks["a"].extents
    depth, value_depth = first.hooks["a"].extents[2], second.hooks["b"].extents[1]
    if not all(isinstance(width, int) and width <= MAX_HEAD_SIZE for width in (depth, value_depth)):
        raise _DeclinedError(f"its head size is dynamic, or over {MAX_HEAD_SIZE}")
    weight = inline(second.hooks["a"].body, between.__contains__)
    if not (softmax := _find_softmax(weight, axes[2], between, checked)):
        raise _DeclinedError("its softmax is not along the axis that its second product sums over")
    loads = [term for term in walk(softmax.logit) if isinstance(term, Load) and term.tensor in between]
    if len(loads) != 1 or loads[0].tensor is not scores or loads[0].guard is not TRUE:
        raise _DeclinedError("a logit does not come from exactly one score")
    head, query, key = reshaped_index(loads[0].indices, scores.shape, [axis.extent for axis in first.tile])
    if not all(map(_depends_only_on, (head, query, key), (axes[:1], axes[:2], axes[::2]))):
        raise _DeclinedError("its scores are rearranged before the softmax")

    given = Parameter("weights", DType.FLOAT32, axes)
    weighed = _without_rounding(substitute(weight, {softmax.probability: given}), given)
    guards = {where(given.is_nan(), 0, given): "nan", where(softmax.row_max.equal(-math.inf), 0, given): "masked"}
    if weighed not in guards and any(tensor in between for tensor in tensors_in(weighed)):
        raise _DeclinedError("what follows its softmax reads its scores again")
    q, q_scale = _unscaled(_operand(first.hooks["a"], (head, query), axes[:2], tile(batch, queries, depth)))
    k, k_scale = _unscaled(_operand(first.hooks["b"], (head, key), axes[::2], tile(batch, keys, depth)))
    v_axes = tile(batch, keys, value_depth)
    v_batch, v_key, v_column = positions(v_axes)
    product = Parameter("scores", DType.FLOAT32, axes)
    scaled = product * (q_scale * k_scale)
    hooks = {
        "q": replace(q, rereads=_is_dequantized(q)),
        "k": k,
        "v": TileFunction(v_axes, second.hooks["b"]((v_batch, v_column, v_key)), rereads=True),
        "score": TileFunction(axes, substitute(softmax.logit, {loads[0]: scaled}), is_operand=False),
    }
    settings: dict[str, Size | Const | str] = {"batch": batch, "queries": queries, "keys": keys}
    settings |= {"depth": depth, "value_depth": value_depth}
    if (group := _group(hooks["k"], hooks["v"])) > 1:
        settings["group"] = group
    diagonal, hidden, up_to_diagonal = masking_of(inline(hooks["score"].body), *axes[1:])
    # As a setting, a kernel can fold the scale into its exponent.
    scale = _scale_of(up_to_diagonal, product)
    if diagonal is not None:
        settings["diagonal"] = diagonal
        if scale and nonnegative(diagonal):  # Each query then sees a key, so a masked one has no weight.
            settings["scale"] = const(scale, DType.FLOAT32)
    elif scale:
        hooks["score"] = TileFunction(axes, product, is_operand=False)
        if scale != 1:
            settings["scale"] = const(scale, DType.FLOAT32)
    if weighed in guards:
        settings["zeroed"] = guards[weighed]
    elif weighed is not given:
        hooks["weigh"] = TileFunction(axes, weighed, is_operand=False)
    multiplies = first.multiplies if first.multiplies is second.multiplies else DType.FLOAT32
    call = KernelCall("attention", hooks, settings, second.tile, multiplies)
    masked[Mask(hidden, axes, scores.segment)].append(call)
    return call


def _is_dequantized(q: TileFunction) -> bool:
    """Whether the queries come from 8-bit codes. Attention would convert those slowly, so their quantizer should."""
    steps = postorder(q.sources, lambda each: each.sources[:1] if isinstance(each.definition, Pointwise) else ())
    return any(map(is_quantizer, steps))


def _scale_of(logit: Expr, product: Expr) -> float | None:
    """The positive constant that the logit is the product times, if it is no more. A mask may have added a zero."""
    match logit:
        case Apply("add", (rest, Const(0)) | (Const(0), rest)):
            logit = rest
    unscaled, scale = all_factors(logit)
    return scale if unscaled is product and 1 / MAX_SCALE < scale < MAX_SCALE else None


def _group(*operands: TileFunction) -> int:
    """How many neighbouring heads have the same keys and values."""
    batch, bodies = operands[0].axes[0], [inline(each.body, is_view) for each in operands]
    divisors = {term.right for term in walk(*bodies) if isinstance(term, Quotient) and batch in term.free}
    for size in sorted(
        (each for each in {*divisors, batch.extent} if isinstance(each, int) and each > 1), reverse=True
    ):
        if (groups := exact_quotient(batch.extent, size)) is not None:
            member = Index("member", size)
            head = flatten(positions([Index("group", groups), member]), [groups, size])
            if not any(member in substitute(body, {batch: head}).free for body in bodies):
                return size
    return 1


def _depends_only_on(index: Size, axes: Sequence[Index]) -> bool:
    return free_indices(index).issubset(axes) and not tensors_in(index)


def _find_softmax(weight: Expr, key: Index, between: Sequence[Tensor], checked: Set[Expr]) -> Softmax | None:
    """A term of the form `exp(logit - max(logit)) / sum(exp(...))`, with both reductions over the keys.

    Their number may be known to be the same only by one of the conditions that each call has `checked`.
    """

    def reduces(load: Expr, kinds: Sequence[str], term: Expr) -> bool:
        match load:
            case Load(tensor=Tensor(definition=Reduce() as whole)) if key not in load.free:
                lengths = equal(whole.length, key.extent), equal(key.extent, whole.length)
                over_keys = whole.kind in kinds and (TRUE in lengths or not checked.isdisjoint(lengths))
                return over_keys and inline(whole((*load.indices, key.size)), between.__contains__) is term
        return False

    for term in walk(weight):
        match term:
            case Apply("div", (Apply("exp", (Apply("sub", (logit, row_max)),)) as exponential, total), DType.FLOAT32):
                if reduces(row_max, ("max_ignoring_nan", "max"), logit) and reduces(total, ("sum",), exponential):
                    return Softmax(term, logit, row_max)
    return None


def _without_rounding(weighed: Expr, given: Parameter) -> Expr:
    """The kernel rounds the weights to the type of its product itself."""
    casts = [term for term in walk(weighed) if isinstance(term, Cast) and term.value is given]
    result: Expr = substitute(weighed, {cast: given for cast in casts if cast.dtype is given.dtype})
    return result


def _operand(source: TileFunction, place: Shape, old_axes: Sequence[Index], axes: tuple[Index, ...]) -> TileFunction:
    """`source` at the (batch, row) `place`, which is given in `old_axes`, as a hook of `axes`."""
    renamed = dict(zip(old_axes, positions(axes), strict=False))
    return TileFunction(
        axes, source([*(substitute(index, renamed) for index in place), positions(axes)[2]]), rereads=True
    )


def _unscaled(operand: TileFunction) -> tuple[TileFunction, Expr]:
    """The operand without its scalar factors, and their product. On the scores they are free; here they cost a pass."""
    value, scale = inline(operand.body, is_view), number(1, DType.FLOAT32)
    while isinstance(value, Load) and isinstance(value.tensor.definition, Pointwise):
        match value.tensor.definition(value.indices, value.guard):
            case Apply("mul" | "div" as op, (Load() as rest, factor)) if not factor.free:
                scale = apply(op, scale, factor)
            case Apply("mul", (factor, Load() as rest)) if not factor.free:
                scale = scale * factor
            case _:
                break
        value = inline(rest, is_view)
    return TileFunction(operand.axes, value, rereads=True), scale
