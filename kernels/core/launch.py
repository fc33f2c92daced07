"""What launchers are handed: sizes, tensors, hooks, and the recorder of their launches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
import triton
import triton.language as tl

FIRST_UNKNOWN_GLUON = (3, 10)
"""Gluon changes with each release of Triton. From this one on, its kernels give way to their plain twins."""


@dataclass(frozen=True)
class DynamicSize:
    """A multiple of the dim in one slot of the table. Launchers see only `capacity`, which it never exceeds."""

    slot: int
    capacity: int
    factor: int = 1

    def __mul__(self, factor: int) -> DynamicSize:
        return DynamicSize(self.slot, self.capacity * factor, self.factor * factor)


Extent = int | DynamicSize
AnyTile = TypeVar("AnyTile")


def capacity(extent: Extent) -> int:
    return extent if isinstance(extent, int) else extent.capacity


def block_for(extent: Extent, most: int, least: int = 1) -> int:
    """The power of two that covers `extent`, within limits."""
    return max(least, min(most, 1 << max(capacity(extent) - 1, 0).bit_length()))


def blocks(extent: Extent, block: int) -> int:
    return -(-capacity(extent) // block)


def triton_type(dtype: torch.dtype) -> tl.dtype:
    name = str(dtype).removeprefix("torch.")
    return getattr(tl, {"bool": "int1", "float8_e4m3fn": "float8e4nv"}.get(name, name))


class TensorRef(Protocol):
    """A weight, a buffer in the arena, or an input or output."""

    @property
    def dtype(self) -> torch.dtype: ...


class Weight(torch.Tensor):
    """A tensor that no launch writes, so a kernel may read it while the kernel before is still running.

    As with `torch.nn.Parameter`, what torch computes from one is a plain tensor, which makes no such promise.
    """

    __torch_function__: Any = torch._C._disabled_torch_function_impl


class FaultSlot(torch.Tensor):
    """The word of host memory in which a kernel reports an index that is out of range. No kernel reads it."""

    __torch_function__: Any = torch._C._disabled_torch_function_impl


class Hook:
    """A prologue or an epilogue: a `@triton.jit` function of `(batch, row, col, args)`, with the values in `args`.

    `batch` is a scalar, and `row` and `col` broadcast to a tile. A hook that loads returns zeros past
    its operand's edges. One that transforms or stores takes the kernel's tile as a first argument.
    """

    def __init__(self, function: Any, *args: TensorRef | Extent | float) -> None:
        self.function, self.args = function, args
        self.tensors = [arg for arg in args if not isinstance(arg, int | float | DynamicSize)]

    def __str__(self) -> str:
        return self.function.__name__ if self.function else "-"

    @property
    def streams(self) -> list[TensorRef]:
        """The tensors that it reads which are not weights, such as a residual."""
        return [tensor for tensor in self.tensors if not isinstance(tensor, Weight | FaultSlot)]

    @property
    def widest(self) -> int:
        """The bytes in an element of its widest tensor."""
        return max((tensor.dtype.itemsize for tensor in self.tensors), default=1)

    @property
    def element_bytes(self) -> int:
        """The bytes in an element of each of its tensors together, as a quantized weight loads its scales too."""
        return sum(tensor.dtype.itemsize for tensor in self.tensors)


@dataclass(frozen=True)
class Blocks:
    """A matrix with rows of `cols`, for TMA to move in blocks of `shape`. A kernel is handed a tensor descriptor."""

    matrix: Any
    cols: Any
    shape: tuple[int, int]
    dtype: torch.dtype | None = None
    """What to read its elements as, if not their own type."""
    for_gluon: bool = False
    """Whether the kernel is in Gluon, which has descriptors of its own."""


@dataclass(frozen=True)
class Target:
    """What tiles are chosen for."""

    capability: int
    """90 for sm_90, and 0 for the interpreter, which wants few programs with huge tiles."""
    num_sms: int
    shared_bytes: int
    concurrent: bool = False
    """Whether programs run at once, and so may wait for each other. The interpreter runs them in turn."""
    present_sms: int | None = None
    """The card's own number, if its kernels were built for another of its architecture."""
    triton_version: str = triton.__version__
    """The version that its kernels were built with, or will be."""

    @property
    def resident(self) -> int:
        """How many programs run at once if each takes a whole SM."""
        return self.num_sms if self.present_sms is None else self.present_sms

    @property
    def interpreted(self) -> bool:
        return self.capability == 0

    @property
    def has_gluon(self) -> bool:
        """Whether it runs the warp-specialized kernels."""
        is_known = tuple(map(int, self.triton_version.split(".")[:2])) < FIRST_UNKNOWN_GLUON
        return self.capability == 90 and self.concurrent and is_known

    @property
    def has_tensor_memory(self) -> bool:
        return 100 <= self.capability < 120

    def num_stages(self, buffers: int) -> int:
        """Triton's `num_stages` for a pipeline that holds this many buffers of each operand in shared memory.

        Where tensor cores read their operands from registers, Triton counts those as a stage.
        """
        reads_shared_memory = self.capability == 90 or self.has_tensor_memory
        return buffers if reads_shared_memory or buffers == 1 else buffers + 1


class Recorder(Protocol):
    target: Target

    def scratch(self, count: Extent, dtype: torch.dtype) -> TensorRef:
        """Memory that lasts from the first launch that is given it to the last."""

    def counters(self, count: int) -> TensorRef:
        """32-bit zeros, which a kernel must leave as it found them."""

    def has_fixed_address(self, memory: TensorRef) -> bool:
        """False for what is the caller's, or outlives its segment."""

    def choose(self, problem: Sequence[object], candidates: Sequence[AnyTile]) -> AnyTile:
        """The tile for the next launch: the first, unless tuning found another to be faster for this problem."""

    def launch(
        self, kernel: Any, programs: int, *args: Any, reach: int = 0, steps: int = 1, workspace: int = 0, **options: Any
    ) -> None:
        """Run `kernel` on a grid of one axis.

        `reach` is its largest index, if that can pass its tensors' sizes. `steps` is as in the cost model's `Grid`.
        `workspace` is how many bytes Triton needs for each program, in which to make tensor descriptors.
        """
