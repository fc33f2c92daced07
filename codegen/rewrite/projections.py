"""Matmuls by a weight, whose columns a rule may rearrange."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from ..ir.dtypes import Array
from ..ir.indexing import flatten, positions
from ..ir.inline import inline, is_view
from ..ir.poly import Shape, product
from ..ir.scalars import TRUE, Expr
from ..ir.sizes import Index
from ..ir.tensors import KernelCall, Load, Tensor, Weight, call_of, tensors_in

MAX_LISTED_NAMES = 4
ACTIVATION_STEPS = 2
"""As a sigmoid and a product are."""


@dataclass(frozen=True)
class Projection:
    call: KernelCall
    raw: Tensor
    """The call's result."""
    weight: Tensor

    @property
    def matrix(self) -> Array:
        """With a row for each column of the result."""
        array = array_of(self.weight)
        return array.reshape(-1, array.shape[-1])

    @property
    def extents(self) -> Shape:
        """The rows and columns of the result."""
        return self.call.hooks["a"].extents[1], self.call.hooks["b"].extents[1]

    @property
    def source(self) -> Hashable:
        """It is equal for the projections of one input, even if each has its own copy of an activation before it."""
        left = self.call.hooks["a"]
        value = inline(left.body, is_view)
        for _ in range(ACTIVATION_STEPS):
            value = inline(inline(value, set(tensors_in(value)).__contains__), is_view)
        return value, left.axes, self.raw.dtype, self.raw.segment


def projection_of(raw: Tensor) -> Projection | None:
    call = call_of(raw, "matmul")
    if call is None or call.settings["batch"] != 1 or call.settings["n"] != raw.shape[-1]:
        return None
    matrix = weight_in_order(call.hooks["b"].body, call.hooks["b"].axes)
    return Projection(call, raw, matrix) if matrix else None


def weight_in_order(value: Expr, axes: Sequence[Index]) -> Tensor | None:
    """The weight that `value` reads whole, in row-major order, as `axes` run."""
    if not (isinstance(value, Load) and isinstance(value.tensor.definition, Weight) and value.guard is TRUE):
        return None
    extents = [axis.extent for axis in axes]
    in_order = flatten(value.indices, value.tensor.shape) == flatten(positions(axes), extents)
    return value.tensor if in_order and value.tensor.numel == product(extents) else None


def array_of(weight: Tensor) -> Array:
    assert isinstance(weight.definition, Weight)
    return weight.definition.array


def joined_name(names: Sequence[str]) -> str:
    """`a.q.w` and `a.k.w` as `a.q+k.w`. Many are named after the end that they share."""
    pieces = [name.split(".") for name in names]
    if len(names) > MAX_LISTED_NAMES:
        ends = takewhile(lambda words: len(set(words)) == 1, zip(*map(reversed, pieces), strict=False))
        return ".".join(["all", *reversed([words[0] for words in ends])])
    if len({len(parts) for parts in pieces}) > 1:
        return "+".join(names)
    return ".".join("+".join(dict.fromkeys(column)) for column in zip(*pieces, strict=True))
