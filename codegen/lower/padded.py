"""Tensors whose sizes only kernels know, computed at their bounds.

Each has a padded twin, with the same element at each index. What lies in the padding is unspecified. It is never used
as an address, and whatever combines the elements along an axis masks it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..ir import build
from ..ir.bounds import interval, within
from ..ir.indexing import positions
from ..ir.overflow import MAX_NARROW_DIM
from ..ir.poly import Poly, Shape, Size, terms_of
from ..ir.ragged import Bounds, NeedsHostError
from ..ir.scalars import TRUE, Expr, SizeValue, all_of, less, where
from ..ir.sizes import Dim, Index, minimum
from ..ir.tensors import (
    Function,
    KernelCall,
    Load,
    Lookup,
    Origin,
    Pointwise,
    Reduce,
    Result,
    Tensor,
    TileFunction,
    has_lookup,
    lookup,
)
from ..ir.terms import Term, substitute, walk


class _Padding(NamedTuple):
    """How a library kernel takes sizes at their bounds."""

    sizes: str
    """The settings that may be bounds."""
    fills: Callable[[KernelCall], Mapping[str, float]]
    """What its operands must hold in the padding, so that it changes nothing."""
    results: Mapping[str, str] = {}
    """The settings that give each result's shape, if it has no tile."""


def _loser(call: KernelCall) -> dict[str, float]:
    """Ties go to the lower index, and NaN counts as largest."""
    dtype = call.hooks["x"].body.dtype
    return {"x": dtype.limits[0] if call.settings["largest"] else math.nan if dtype.is_float else dtype.limits[1]}


_KERNELS = {
    "matmul": _Padding("batch m n", lambda _: {}),
    "nms": _Padding("length limit", lambda _: {"scores": math.nan}, {"kept": "rows limit", "counts": "rows"}),
    "nonzero": _Padding("length found chunks", lambda _: {"flags": 0}, {"out": "found"}),
    "roi_align": _Padding("regions", lambda _: {"images": 0, "geometry": 0}),
    "scan": _Padding("rows length", lambda _: {}),
    "scatter": _Padding("count rows", lambda _: {"places": -1}, {"out": "rows cols"}),
    "topk": _Padding("rows length k", _loser, {"values": "rows k", "indices": "rows k"}),
}


class Padded:
    def __init__(self, segment: int, is_affordable: Callable[[Tensor], bool]) -> None:
        self.twins: dict[Tensor, Tensor] = {}
        self.ragged: set[Dim] = set()
        self.is_in_arm = False
        """Both arms of a branch are computed, so even a load that depends on no data may be one that is not meant."""
        self.bounds = Bounds(self.ragged, self._bound_of)
        self._segment, self._is_affordable = segment, is_affordable
        self._lookups: dict[Dim, Size] = {}
        self._limits: dict[Dim, Size] = {}
        self._calls: dict[KernelCall, KernelCall] = {}

    def add_dim(self, dim: Dim, value: Expr, most: Size, origin: Origin) -> None:
        """Kernels load it from now on. `value` is as `on_device` gives it."""
        self._limits[dim] = most
        self._lookups[dim] = lookup(self.scalar(value.clip(0, most), origin, dim.name), most + 1)

    def scalar(self, value: Expr, origin: Origin, name: str) -> Expr:
        """A load of the value, so that it need be computed only once."""
        tensor = replace(build.full((), value, value.dtype), name=name, origins=(origin,), segment=self._segment)
        return tensor.at(())

    def _bound_of(self, dim: Dim) -> Size:
        if dim not in self._limits:
            raise NeedsHostError
        return self._limits[dim]

    def on_device(self, value: Expr, guard: Expr = TRUE, places: Mapping[Index, Size] = {}) -> Expr:
        """With twins for tensors, and loads for dims. What might stray outside a tensor is done only under `guard`."""

        def rebuilt(term: Term, parts: list[Any]) -> Any:
            match term:
                case Dim() if term in self.ragged:
                    raise NeedsHostError
                case SizeValue(size) if self.bounds.varies(size) and not self._fits_32_bits(size):
                    raise NeedsHostError
                case Lookup():
                    parts[-1] = guard & parts[-1]
                case Load(tensor):
                    twin, (*indices, own) = self.twins.get(tensor, tensor), parts
                    is_computed = has_lookup(*indices)
                    is_safe = not is_computed and (self._is_as_before(term) or all(map(within, indices, twin.shape)))
                    return twin.at(indices, own if is_safe else guard & own)
            return term.rebuilt(parts)

        result: Expr = substitute(value, {**self._lookups, **places}, rebuilt)
        return result

    def _is_as_before(self, load: Load) -> bool:
        extents = (axis.extent for axis in load.free if isinstance(axis, Index))
        return not self.is_in_arm and not self.bounds.varies(load, *load.tensor.shape, *extents)

    def _fits_32_bits(self, size: Poly) -> bool:
        """Kernels compute with what they look up in the type of their indices."""

        def largest(part: Size) -> float:
            return min(max(abs(interval(part)[0]), interval(self.bounds.most(part))[1]), MAX_NARROW_DIM)

        terms = ((atoms, factor) for atoms, factor in terms_of(size) if any(map(self._is_loaded, atoms)))
        return all(abs(factor) * math.prod(largest(atom.size) for atom in atoms) < 2**31 for atoms, factor in terms)

    def _is_loaded(self, atom: Term) -> bool:
        return not atom.free and self.bounds.varies(atom)

    def _size(self, size: Size) -> Size:
        if any(dim in self.ragged and dim not in self._lookups for dim in walk(size) if isinstance(dim, Dim)):
            raise NeedsHostError
        result: Size = substitute(size, self._lookups)
        return result

    def _padded(self, function: Function, runs: Expr) -> tuple[tuple[Index, ...], Expr, Expr]:
        """The function's axes at their bounds, whether they are inside the true extents, and its body."""
        axes = tuple(Index(axis.name, self.bounds.most(axis.extent)) for axis in function.axes)
        places = dict(zip(function.axes, positions(axes), strict=True))
        limits = ((place, axis.extent) for axis, place in places.items() if self.bounds.varies(axis.extent))
        inside = runs & all_of(less(place, self._size(extent)) for place, extent in limits)
        return axes, inside, self.on_device(function.body, inside, places)

    def add(self, tensor: Tensor, definition: object, runs: Expr) -> None:
        """Give the tensor a twin. Kernels rely on the checks that it rests on only where `runs`."""
        padded: Function
        match definition:
            case Reduce(kind=kind):
                axes, inside, body = self._padded(definition, runs)
                masked = where(inside, body, build.identity_of(kind, body.dtype))
                padded = Reduce(axes, masked if self.bounds.varies(definition.length) else body, kind)
                if axes[-1].extent in (0, 1):
                    padded = Pointwise(
                        axes[:-1], masked if axes[-1].extent == 1 else build.identity_of(kind, body.dtype)
                    )
            case Pointwise():
                axes, _, body = self._padded(definition, runs)
                padded = Pointwise(axes, body)
            case Result(call):
                return self._add_result(tensor, call, runs)
            case _:
                raise NeedsHostError
        return self._keep(tensor, replace(tensor, shape=tuple(map(self.bounds.most, tensor.shape)), definition=padded))

    def _keep(self, tensor: Tensor, twin: Tensor) -> None:
        if twin.shape != tensor.shape and not self._is_affordable(twin):
            raise NeedsHostError
        twin.segment, self.twins[tensor] = self._segment, twin

    def _add_result(self, tensor: Tensor, call: KernelCall, runs: Expr) -> None:
        if call not in self._calls:
            self._calls[call] = self._padded_call(call, runs)
        padded = self._calls[call]
        (name,) = (name for name, result in call.results.items() if result is tensor)
        if not self.bounds.varies(*tensor.shape):
            return self._keep(tensor, padded.results[name])
        # The kernel's result lies densely at the bounds, so the tensor is a view of one with the kernel's own extents.
        dense = replace(tensor, shape=_extents(call, name))
        self._keep(dense, padded.results[name])
        return self.add(tensor, build.view(dense, tensor.shape, _reshaping(tensor.shape, dense.shape)).definition, runs)

    def _padded_call(self, call: KernelCall, runs: Expr) -> KernelCall:
        padding = _KERNELS.get(call.kernel, _Padding("", lambda _: {}))
        ragged = {
            name: size for name, size in call.settings.items() if isinstance(size, Poly) and self.bounds.varies(size)
        }
        if call.kernel == "append" or not set(ragged) <= set(padding.sizes.split()):
            raise NeedsHostError
        most = {name: self.bounds.most(size) for name, size in ragged.items()}
        settings: dict[str, Any] = {**call.settings, **most}
        if call.kernel == "topk":
            settings["k"] = minimum(settings["k"], settings["length"])
        fills = padding.fills(call)
        hooks = {name: self._padded_hook(hook, fills.get(name), runs) for name, hook in call.hooks.items()}
        tile = call.tile and tuple(Index(axis.name, self.bounds.most(axis.extent)) for axis in call.tile)
        padded = KernelCall(call.kernel, hooks, settings, tile, call.multiplies)
        for name, result in call.results.items():
            shape = _extents(padded, name) if self.bounds.varies(*result.shape) else result.shape
            padded.results[name] = replace(result, shape=shape, definition=Result(padded), segment=self._segment)
            if shape != result.shape:
                padded.results[name].axis_names = ()
        return padded

    def _padded_hook(self, hook: TileFunction, fill: float | None, runs: Expr) -> TileFunction:
        if not hook.is_operand:
            raise NeedsHostError
        axes, inside, body = self._padded(hook, runs)
        return replace(hook, axes=axes, body=body if fill is None else where(inside, body, fill))


def _extents(call: KernelCall, result: str) -> Shape:
    if call.tile:
        return tuple(axis.extent for axis in call.tile)
    settings: Mapping[str, Any] = call.settings
    return tuple(settings[name] for name in _KERNELS[call.kernel].results[result].split())


def _reshaping(shape: Shape, other: Shape) -> Callable[[Shape], Sequence[Size]]:
    return lambda index: build.reshaped_index(index, shape, other)
