"""Einsum, as views, sums and matrix products of two operands at a time."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...errors import CompileError
from ...ir import build
from ...ir.poly import Shape, Size, product
from ...ir.tensors import Tensor
from ..broadcast import broadcast_index, broadcast_shape, pointwise
from ..registry import op
from ..scope import require, require_equal
from .linear import times_transposed

Label = str | int
"""A letter, or the place of an axis under an ellipsis, counted from the end."""

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class Factor(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def extent(self, label: Label) -> Size:
        return self.tensor.shape[self.labels.index(label)]

    def grouped(self, *groups: Sequence[Label]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        moved = build.transpose(self.tensor, [self.labels.index(label) for group in groups for label in group])
        return build.reshape(moved, [product(map(self.extent, group)) for group in groups])


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parse(equation, [operand.rank for operand in operands])
    extents: dict[Label, Size] = {}
    for operand, labels in zip(operands, inputs, strict=True):
        own: dict[Label, Size] = {}
        for label, extent in zip(labels, operand.shape, strict=True):
            own[label] = require_equal(own.get(label, extent), extent, "equal sizes where an input repeats a letter")
            (extents[label],) = broadcast_shape((extents.get(label, 1),), (own[label],))
    result, *rest = (_factor(operand, labels, extents) for operand, labels in zip(operands, inputs, strict=True))
    while rest:
        # The one that shares the most axes keeps the intermediate small.
        shared = [len(set(factor.labels) & set(result.labels)) for factor in rest]
        other = rest.pop(shared.index(max(shared)))
        result = _contracted(result, other, {*output, *(label for factor in rest for label in factor.labels)})
    return _summed(result, output).grouped(*([label] for label in output))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and of the result's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(ranks), "a term in its equation for each input")
    inputs = [_labels(term, rank - len(term.replace("...", ""))) for term, rank in zip(terms, ranks, strict=True)]
    require(list(map(len, inputs)) == list(ranks), "an equation whose terms match the ranks of its inputs")
    seen = [label for labels in inputs for label in labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in seen if isinstance(label, str) and seen.count(label) == 1))
    output = _labels(right, len({label for label in seen if isinstance(label, int)}))
    require(
        len(set(output) & set(seen)) == len(output),
        "an equation whose output letters are distinct, and occur in its inputs",
    )
    return inputs, output


def _labels(term: str, unnamed: int) -> list[Label]:
    if not (match := _TERM.fullmatch(term)):
        raise CompileError(f"{term!r} in its equation is not letters with at most one ellipsis")
    before, ellipsis, after = match.groups()
    return [*before, *(range(-unnamed, 0) if ellipsis else ()), *after]


def _factor(x: Tensor, labels: Sequence[Label], extents: dict[Label, Size]) -> Factor:
    """`x` with its diagonals taken and its axes broadcast."""
    distinct, whole = list(dict.fromkeys(labels)), tuple(extents[label] for label in labels)

    def source(index: Shape) -> Shape:
        return broadcast_index(x, tuple(index[distinct.index(label)] for label in labels), whole)

    return Factor(build.view(x, [extents[label] for label in distinct], source), distinct)


def _summed(factor: Factor, needed: Collection[Label]) -> Factor:
    """The factor summed along every axis that is not needed."""
    axes = [axis for axis, label in enumerate(factor.labels) if label not in needed]
    if not axes:
        return factor
    kept = [label for label in factor.labels if label in needed]
    total = pointwise(lambda value: value, build.reduce("sum", factor.tensor, axes), dtype=factor.tensor.dtype)
    return Factor(build.reshape(total, [factor.extent(label) for label in kept]), kept)


def _contracted(a: Factor, b: Factor, needed: set[Label]) -> Factor:
    a, b = _summed(a, needed.union(b.labels)), _summed(b, needed.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows, cols = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    result = times_transposed(a.grouped(batch, rows, inner), b.grouped(batch, cols, inner))
    shape = [*map(a.extent, batch + rows), *map(b.extent, cols)]
    return Factor(build.reshape(result, shape), batch + rows + cols)
