"""Remembering how a call's `into` was routed, as a decoder gives the same dozens of tensors for every token."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence, Set
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

from .destinations import Destinations, span_of, tensors_in


class _Memory:
    """The types, shapes, strides and addresses of some tensors. It does not keep them alive."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._addresses = [*map(torch.Tensor.data_ptr, tensors)]

    def is_that_of(self, values: Sequence[Any]) -> bool:
        return self._guards.check(*values) and [*map(torch.Tensor.data_ptr, values)] == self._addresses


class Route:
    """Kernels write straight to every tensor of `into`, and the inputs at `caches` are updated where they lie."""

    def __init__(self, into: Mapping[str, Any], inputs: Sequence[Any], caches: Set[int], to: Destinations) -> None:
        self.caches, self._names = caches, [*into]
        self._others = [place for place in range(len(inputs)) if place not in caches]
        self._places, self._settings = [*to.tensors], to[1:]
        self._outputs, self._pasts = _Memory([*into.values()]), _Memory([inputs[place] for place in caches])
        others = [inputs[place] for place in self._others]
        self._inputs = _Memory(others) if {*map(type, others)} == {torch.Tensor} else None
        self._spans = sorted(span_of(each) for each in into.values() if each.numel())

    def serves(self, into: Mapping[str, Any], inputs: Sequence[Any]) -> bool:
        return (
            isinstance(into, dict)
            and [*into] == self._names
            and self._outputs.is_that_of([*into.values()])
            and (not self.caches or self._pasts.is_that_of([*map(inputs.__getitem__, self.caches)]))
        )

    def has_same_inputs(self, inputs: Sequence[Any]) -> bool:
        """Whether the other inputs too lie where they did, so that they need no second look."""
        return self._inputs is not None and self._inputs.is_that_of([*map(inputs.__getitem__, self._others)])

    def overlaps(self, inputs: Sequence[Any]) -> bool:
        """Whether any other input now shares the memory of an output."""
        for start, end in (span_of(each) for place in self._others for each in tensors_in(inputs[place])):
            first_after = bisect_right(self._spans, start, key=lambda span: span[1])
            if first_after < len(self._spans) and self._spans[first_after][0] < end:
                return True
        return False

    def destinations(self, into: Mapping[str, Any]) -> Destinations:
        return Destinations(dict(zip(self._places, into.values(), strict=True)), *self._settings)
