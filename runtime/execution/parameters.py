"""What a segment's `forward` takes from each call, and so what its table holds: first dims, and then addresses."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from types import SimpleNamespace

import torch

from ...kernels.core.launch import DynamicSize, Target
from ...kernels.core.table import SLOT_WORDS
from ..dims import Dims
from ..io.weights import Weights
from .executables import Forward, round_up
from .recorder import Address, Recording

Tensors = Sequence[torch.Tensor] | torch.Tensor
"""A list, or a stack along a first axis."""


class Parameters:
    def __init__(self, forward: Forward, tensors: Sequence[torch.Tensor], lists: Mapping[str, Tensors]) -> None:
        self.dims: list[str] = []
        """Only those that `forward` reads, so that no other adds to the number of buckets."""
        self._forward = forward
        # An edit may have wrapped it in a function of `*args`, which does not name them.
        names = chain([*inspect.signature(forward).parameters][3:], map(str, count()))
        self._tensors = {name: tensor.dtype for name, tensor in zip(names, tensors, strict=False)}
        self._lists = {name: [member.dtype for member in members] for name, members in lists.items()}

    @property
    def entries(self) -> int:
        return len(self.dims) + len(self._tensors) + sum(map(len, self._lists.values()))

    def find_dims(self, target: Target, weights: Weights, dims: Dims) -> None:
        """Run `forward` once, to no effect, and see which it reads."""
        nowhere = torch.empty(0, dtype=torch.int32, device="meta")
        spy = _Spy(lambda name: DynamicSize(0, round_up(getattr(dims, name))))
        self._call(Recording(target, lambda node: nowhere, lambda count: nowhere, {}), weights, spy)
        self.dims = [*vars(spy)]

    def record(self, recording: Recording, weights: Weights, capacities: Sequence[int]) -> None:
        sizes = [DynamicSize(SLOT_WORDS * entry, most) for entry, most in enumerate(capacities)]
        self._call(recording, weights, SimpleNamespace(**dict(zip(self.dims, sizes, strict=True))))

    def _call(self, recording: Recording, weights: Weights, dims: object) -> None:
        slots = count(SLOT_WORDS * len(self.dims), SLOT_WORDS)
        tensors = [Address(next(slots), dtype, name) for name, dtype in self._tensors.items()]
        lists = {
            name: [Address(next(slots), dtype, f"{name}[{index}]") for index, dtype in enumerate(dtypes)]
            for name, dtypes in self._lists.items()
        }
        self._forward(recording, weights, dims, *tensors, **lists)


class _Spy:
    """It gains each attribute as that is first read."""

    __slots__ = "__dict__", "_make"

    def __init__(self, make: Callable[[str], DynamicSize]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> DynamicSize:
        vars(self)[name] = size = self._make(name)
        return size
