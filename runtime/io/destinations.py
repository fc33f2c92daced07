"""Where one call's outputs go, if not into new memory."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import torch


class Destinations(NamedTuple):
    tensors: Mapping[int, torch.Tensor] = {}
    """By their place among the model's outputs. Kernels write to them as they are."""
    cache_capacity: int = 0
    """0 unless every cache has the memory of its input. Each then lies in a tensor of this length, or of its own."""
    unwanted: Set[int] = frozenset()
    """The outputs that need not be computed."""
    reach: int = 0
    """The most elements that one of the tensors spans."""
    are_apart: bool = False
    """Whether each new output needs an allocation of its own."""


NOWHERE, APART = Destinations(), Destinations(are_apart=True)


class MisfitError(ValueError):
    def __init__(self, place: int, shape: Sequence[int]) -> None:
        super().__init__(place)
        self.place, self.shape = place, list(shape)


def span_of(tensor: torch.Tensor) -> tuple[int, int]:
    """The addresses of its first byte, and of the one after its last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous() or not tensor.numel():
        return start, start + tensor.nbytes
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.itemsize


def tensors_in(value: torch.Tensor | Sequence[torch.Tensor] | None) -> Sequence[torch.Tensor]:
    """Those of an input, which may be a sequence or an optional."""
    return [value] if isinstance(value, torch.Tensor) else value or []
