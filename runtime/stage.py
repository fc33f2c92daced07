"""Recording what a `forward` function launches, for one bucket of dims."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import triton.language as tl

from ..kernels.launch import Extent, Size, Target, capacity, triton_type

# Indices are 32 bits wide below this, which leaves room for the spare lanes of a last tile.
NARROW_LIMIT = 2**31 - 2**24


@dataclass(eq=False)
class Buffer:
    """A place in the arena, for the launches from `first` to `last`."""

    count: int
    dtype: torch.dtype
    first: int = -1
    last: int = -1
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize


@dataclass(frozen=True)
class Address:
    """A tensor of the caller's, whose address is in a slot of the table."""

    slot: int
    dtype: torch.dtype


@dataclass(frozen=True)
class Launch:
    kernel: Any
    programs: int
    args: tuple[Any, ...]
    options: dict[str, Any]


@dataclass
class Recording:
    """The `stage` that `forward` and the launchers in `kernels/` are given."""

    target: Target
    fault: Callable[[str], torch.Tensor]
    reach: int = 0
    """The largest index that any kernel may compute."""
    launches: list[Launch] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)

    def buffer(self, count: Extent, dtype: torch.dtype) -> Buffer:
        self.buffers.append(Buffer(capacity(count), dtype))
        return self.buffers[-1]

    def launch(self, kernel: Any, programs: int, *args: Any, reach: int = 0, **options: Any) -> None:
        if programs == 0:
            return
        for value in leaves(args):
            if isinstance(value, Buffer):
                value.last = len(self.launches)
                value.first = value.last if value.first < 0 else value.first
            reach = max(reach, _reach_of(value))
        self.reach = max(self.reach, reach)
        self.launches.append(Launch(kernel, programs, args, options))

    def bound(self, arena: torch.Tensor, table: torch.Tensor) -> list[Launch]:
        """The launches with arguments as Triton takes them. `kernels/table.py` describes the references."""
        wide = self.reach >= NARROW_LIMIT

        def bind(value: Any) -> Any:
            match value:
                case tuple():
                    # Static sizes are literals in the compiled kernel.
                    return tuple(tl.constexpr(item) if isinstance(item, int) else bind(item) for item in value)
                case Buffer():
                    return arena[value.offset : value.offset + value.nbytes].view(value.dtype)
                case Address():
                    return table[value.slot :], tl.constexpr(triton_type(value.dtype))
                case Size():
                    return table[value.slot :].view(torch.int64 if wide else torch.int32), tl.constexpr(value.factor)
            return value

        index = {"INDEX": tl.int64 if wide else tl.int32}
        return [
            Launch(each.kernel, each.programs, tuple(map(bind, each.args)), each.options | index)
            for each in self.launches
        ]


def leaves(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from leaves(value)
        else:
            yield value


def _reach_of(value: Any) -> int:
    match value:
        case Buffer():
            return value.count
        case Size() | int():
            return capacity(value)
        case torch.Tensor():
            return value.numel()
    return 0
