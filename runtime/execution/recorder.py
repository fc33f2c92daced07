"""Recording what a `forward` function launches, for one bucket of dims."""

import functools
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import triton.language as tl
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from ...kernels.core.launch import AnyTile, Blocks, DynamicSize, Extent, Target, TensorRef, capacity, triton_type
from ...kernels.costs import Grid

# Indices are 32 bits wide below this, which leaves room for the spare lanes of a last tile.
NARROW_LIMIT = 2**31 - 2**24
# And only while no dim is larger than this, as generated code may add a few dims to an index.
MAX_NARROW_DIM = 2**27

_SCALAR, _MATRIX = (int, float), (Blocks, TensorDescriptor, GluonDescriptor)
_spelled = functools.lru_cache(4096, typed=True)(str)
"""A tile as text. Every layer offers the same ones."""


@dataclass(eq=False)
class Buffer:
    """A place in the arena, for the launches from `first` to `last`."""

    count: int
    dtype: torch.dtype
    name: str | None = None
    """As `report.json` has it. A launcher's scratch memory has none."""
    first: int = -1
    last: int = -1
    offset: int = 0
    memory: torch.Tensor | None = None
    """That place, once the launches are bound."""
    spare: int = 0
    """How many elements it has after its own, which nothing rests on."""

    @property
    def nbytes(self) -> int:
        return (self.count + self.spare) * self.dtype.itemsize


@dataclass(frozen=True)
class Address:
    """A tensor of the caller's, whose address is in a slot of the table."""

    slot: int
    dtype: torch.dtype
    name: str
    """That of the parameter of `forward`, as `report.json` has it."""


@dataclass(frozen=True)
class Choice:
    """The tiles that a launcher offered and the one that it got, as text."""

    problem: str
    candidates: Sequence[str]
    taken: str


@dataclass(frozen=True)
class KernelLaunch:
    kernel: Any
    programs: int
    args: tuple[Any, ...]
    options: dict[str, Any]
    choice: Choice | None = None
    steps: int = 1
    workspace: Buffer | None = None
    """Where its programs make tensor descriptors, each in an equal share. Triton calls it global scratch memory."""

    @property
    def grid(self) -> Grid:
        return Grid(self.programs, self.options.get("num_warps", 4), self.steps)

    @property
    def is_cooperative(self) -> bool:
        """Whether its programs wait for each other, and so must all run at once."""
        return bool(self.options.get("launch_cooperative_grid"))


@dataclass
class Recording:
    """The `recorder` that `forward` and the launchers in `kernels/` are given."""

    target: Target
    fault: Callable[[str], torch.Tensor]
    counters: Callable[[int], torch.Tensor]
    tuned: Mapping[str, str]
    """The tile for each problem that has been tuned."""
    reach: int = 0
    """The largest index that any kernel may compute."""
    launches: list[KernelLaunch] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    on_launch: Callable[[KernelLaunch], None] | None = None
    _choice: Choice | None = None
    _names: Counter[str] = field(default_factory=Counter)

    def buffer(self, name: str, count: Extent, dtype: torch.dtype) -> Buffer:
        """Memory for a result. Where a loop repeats the name, the buffers are `name`, `name[1]` and so on."""
        buffer, earlier = self.scratch(count, dtype), self._names[name]
        buffer.name = f"{name}[{earlier}]" if earlier else name
        self._names[name] += 1
        return buffer

    def scratch(self, count: Extent, dtype: torch.dtype) -> Buffer:
        self.buffers.append(Buffer(capacity(count), dtype))
        return self.buffers[-1]

    def has_fixed_address(self, memory: TensorRef) -> bool:
        return not isinstance(memory, Address)

    def choose(self, problem: Sequence[object], candidates: Sequence[AnyTile]) -> AnyTile:
        name, tiles = " ".join(map(str, problem)), dict(zip(map(_spelled, candidates), candidates, strict=True))
        taken = self.tuned[name] if self.tuned.get(name) in tiles else next(iter(tiles))
        self._choice = Choice(name, list(tiles), taken)
        return tiles[taken]

    def launch(
        self, kernel: Any, programs: int, *args: Any, reach: int = 0, steps: int = 1, workspace: int = 0, **options: Any
    ) -> None:
        choice, self._choice = self._choice, None
        if programs == 0:
            return
        _make_room_for_blocks(args)
        values = leaves(args)
        for value in values:
            if isinstance(value, Buffer):
                value.last = len(self.launches)
                value.first = value.last if value.first < 0 else value.first
        self.reach = max(self.reach, reach, *map(_reach_of, values))
        memory = self._workspace(programs * workspace) if workspace else None
        self.launches.append(KernelLaunch(kernel, programs, args, options, choice, steps, memory))
        if self.on_launch:
            self.on_launch(self.launches[-1])

    def _workspace(self, nbytes: int) -> Buffer:
        """For the next launch, which writes it before it waits for earlier kernels. So none of those may share it."""
        buffer = self.scratch(nbytes, torch.uint8)
        buffer.first, buffer.last = 0, len(self.launches)
        return buffer

    def leave_out(self, unwanted: Container[int]) -> None:
        """Drop the launches that lead only to the caller's tensors in these slots. Any may write what it touches."""
        needed, kept = set[Buffer | Address](), []
        for launch in reversed(self.launches):
            touched = [each for each in leaves(launch.args) if isinstance(each, Buffer | Address)]
            if any(each in needed or (isinstance(each, Address) and each.slot not in unwanted) for each in touched):
                needed.update(touched)
                kept.append(launch)
        self.launches = kept[::-1]

    def bound(self, arena: torch.Tensor, table: torch.Tensor) -> list[KernelLaunch]:
        """The launches with arguments as Triton takes them. `kernels/core/table.py` describes the references."""
        wide = self.reach >= NARROW_LIMIT
        bind = _binder(table, torch.int64 if wide else torch.int32)
        for buffer in self.buffers:
            if buffer.first >= 0:
                buffer.memory = arena[buffer.offset : buffer.offset + buffer.nbytes].view(buffer.dtype)

        def options(number: int, launch: KernelLaunch) -> dict[str, Any]:
            # Kernels read the table before they wait, so the first must not start ahead of its copy.
            may_overlap = launch.options.get("launch_pdl", not launch.is_cooperative)
            overlaps = may_overlap and number > 0 and self.target.capability >= 90
            may_fuse = not any(getattr(each, "forbids_fma", False) for each in (launch.kernel, *launch.args))
            common = {"INDEX": tl.int64 if wide else tl.int32, "launch_pdl": overlaps, "enable_fp_fusion": may_fuse}
            return launch.options | common

        return [
            replace(launch, args=tuple(map(bind, launch.args)), options=options(number, launch))
            for number, launch in enumerate(self.launches)
        ]


def _make_room_for_blocks(args: Sequence[Any]) -> None:
    """Give each buffer that TMA moves a whole last block of rows, as it is slow to make up those past a matrix's end.

    What the spare rows hold reaches no other row's result, as with those between a dim and its capacity.
    """
    for arg in args:
        if isinstance(arg, tuple):
            _make_room_for_blocks(arg)
        elif isinstance(arg, Blocks) and isinstance(buffer := arg.matrix, Buffer):
            buffer.spare = max(buffer.spare, -buffer.count % (arg.shape[0] * arg.cols))


def _binder(table: torch.Tensor, size_type: torch.dtype) -> Callable[[Any], Any]:
    """A model repeats a few sizes thousands of times, and each view takes microseconds to make."""

    @functools.cache
    def reference(value: Address | DynamicSize) -> tuple[torch.Tensor, tl.constexpr]:
        if isinstance(value, Address):
            return table[value.slot :], tl.constexpr(triton_type(value.dtype))
        return table[value.slot :].view(size_type), tl.constexpr(value.factor)

    return functools.partial(_bound, reference)


def _bound(reference: Callable[[Any], Any], value: Any) -> Any:
    match value:
        case tuple():
            # Static sizes and scalar constants are literals in the compiled kernel.
            return tuple(tl.constexpr(item) if isinstance(item, _SCALAR) else _bound(reference, item) for item in value)
        case Buffer():
            return value.memory
        case Address() | DynamicSize():
            return reference(value)
        case Blocks(matrix, cols, shape, dtype, for_gluon):
            base = _bound(reference, matrix).view(dtype) if dtype else _bound(reference, matrix)
            geometry = base, [base.numel() // cols, cols], [cols, 1], list(shape)
            if for_gluon:
                return GluonDescriptor(*geometry, _shared_layout(shape, base.dtype))
            return TensorDescriptor(*geometry)
    return value


@functools.cache
def _shared_layout(shape: tuple[int, int], dtype: torch.dtype) -> NVMMASharedLayout:
    return NVMMASharedLayout.get_default_for(list(shape), triton_type(dtype))


def leaves(values: Sequence[Any]) -> list[Any]:
    """A launch's arguments with their tuples flattened, and with each descriptor's matrix in its place."""
    found = []
    for value in values:
        if isinstance(value, tuple):
            found += leaves(value)
        elif isinstance(value, _MATRIX):
            found.append(value.matrix if isinstance(value, Blocks) else value.base)
        else:
            found.append(value)
    return found


def _reach_of(value: Any) -> int:
    match value:
        case Buffer():
            return value.count + value.spare
        case DynamicSize(capacity=most, factor=factor):
            return NARROW_LIMIT if most > MAX_NARROW_DIM * factor else max(most, factor)
        case int():
            return value
        case torch.Tensor():
            return value.numel()
    return 0
