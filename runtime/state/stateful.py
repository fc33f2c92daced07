"""A model together with one state."""

import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch.compiler import is_dynamo_compiling

from ..io.destinations import Destinations
from ..io.into import Cache
from ..io.signature import NodeArg
from ..untraced import hidden_from_dynamo, untraced
from .pairs import Pair, length_axis, named_pairs, shape_of, usual_pairs
from .stores import FedBack, InPlace, Tensors


class Step(Protocol):
    """One call of the model with these states among its inputs. `plan` sees the checked inputs, before any launch."""

    def __call__(
        self,
        args: Sequence[Any],
        named: Mapping[str, Any],
        states: Tensors,
        plan: Callable[[Sequence[Any]], Destinations],
        kept: Sequence[int],
        /,
        *,
        waits: bool,
    ) -> tuple[Sequence[Any], list[Any]]:
        """All the outputs, and those at the places `kept` as the caller gets them."""


class Stateful:
    """Call it with the inputs that are not states. It returns the other outputs, as the model would."""

    def __init__(
        self,
        step: Step,
        manifest: Mapping[str, Any],
        device: torch.device,
        capacity: int | None,
        batch: int,
        pairs: Mapping[str, str] | None,
    ) -> None:
        self._step, self._inputs, self._outputs = step, manifest["inputs"], manifest["outputs"]
        self._length, self._lock = 0, threading.Lock()
        self._capacity = None if capacity is None else _at_least("capacity", capacity, 1)
        caches = [*map(Cache.of, manifest["caches"])]
        ports = self._inputs, self._outputs
        self._pairs = usual_pairs(*ports, caches) if pairs is None else named_pairs(*ports, pairs)
        if not self._pairs:
            raise ValueError('no output is known to continue an input; name them, as in pairs={"state": "next_state"}')
        self._kept = sorted({*range(len(self._outputs))} - {pair.output for pair in self._pairs})
        self._skippable = frozenset(place for place in self._kept if self._outputs[place]["skippable"])
        # The host must know ahead how many entries a call adds, to lay out its outputs.
        counts = {cache.new for cache in caches}
        add_alike = len(counts) == 1 and None not in counts
        self._caches = caches if add_alike and all(cache[:2] in self._pairs for cache in caches) else []
        """Those that are updated in place: all of the model's, or none."""
        masks = (place for place, each in enumerate(self._inputs) if each["name"] == "attention_mask")
        self._mask = next(masks, None) if any(cache.kind == "buffer" for cache in caches) else None
        with torch.inference_mode(False):
            self._allocate({cache[:2]: cache for cache in caches}, _at_least("batch", batch, 1), device)

    def _allocate(self, caches: Mapping[tuple[int, ...], Cache], batch: int, device: torch.device) -> None:
        alike: dict[tuple[Any, ...], list[Pair]] = defaultdict(list)
        self._fed_back: list[FedBack] = []
        self._limit = self._capacity
        for pair in self._pairs:
            past, cache = self._inputs[pair.input], caches.get(pair)
            axis = cache.axis if cache else length_axis(past, self._outputs[pair.output])
            if cache and (cache.kind != "growing" or self._caches):
                length = self._room(past, cache)
            else:
                length = 0 if axis is None else past["least"][axis]
            shape, dtype = shape_of(past, batch, axis, length), getattr(torch, past["storage"])
            if cache and self._caches:
                alike[(*shape,), dtype, axis, cache.kind == "growing"].append(pair)
            else:
                self._fed_back.append(FedBack(pair, torch.zeros(shape, dtype=dtype, device=device), axis))
        self._in_place = [
            InPlace(pairs, torch.empty((), dtype=dtype, device=device).expand(shape), axis, grows=grows)
            for (shape, dtype, axis, grows), pairs in alike.items()
        ]
        if all(cache.kind == "ring" for cache in self._caches) and not any(each.grows for each in self._fed_back):
            self._limit = None

    def _room(self, past: Mapping[str, Any], cache: Cache) -> int:
        if not isinstance(fixed := past["fixed_shape"][cache.axis], int):
            if self._capacity is None:
                raise ValueError(f"{past['name']!r} is a cache, so it needs a capacity, as in stateful(capacity=4096)")
            return self._capacity
        if cache.kind != "ring":
            if self._capacity and self._capacity > fixed:
                raise ValueError(f"the capacity is {self._capacity}, but the file fixes {past['name']!r} at {fixed}")
            self._limit = min(self._limit or fixed, fixed)
        return fixed

    @property
    def length(self) -> int:
        """How many entries its caches hold. With only states of a fixed size, how many calls it has taken."""
        return self._length

    @property
    def kinds(self) -> set[str]:
        """Those of its states: "growing", "buffer" or "ring" for a cache, and "fixed" for any other."""
        return {cache.kind for cache in self._caches} | {
            "growing" if each.grows else "fixed" for each in self._fed_back
        }

    def get_inputs(self) -> list[NodeArg]:
        """Those that a call must give."""
        paired = {pair.input for pair in self._pairs}
        return [NodeArg.of(each) for place, each in enumerate(self._inputs) if not (place in paired or each["default"])]

    def get_outputs(self) -> list[NodeArg]:
        """Those that a call returns."""
        return [NodeArg.of(self._outputs[place]) for place in self._kept]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _unpacked(self._advance(args, kwargs, self._kept, waits=True))

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
        """As a call, but it does not wait to see whether an index is out of range. A later call raises for that."""
        return _unpacked(self._advance(args, kwargs, self._kept, waits=False))

    def extend(self, /, *args: Any, **kwargs: Any) -> None:
        """As a call, but only for the sake of the state. What comes after that, such as logits, is not computed."""
        self._advance(args, kwargs, [], waits=True)

    def truncate(self, length: int) -> None:
        """Go back to the first `length` entries."""
        with self._lock, torch.inference_mode(False):
            if _at_least("length", length, 0) > self._length:
                raise ValueError(f"cannot truncate to {length} entries, as there are only {self._length}")
            if length and length == self._length:
                return
            if length and not self.kinds <= {"growing", "buffer"}:
                raise ValueError("a state of a fixed size keeps no history, so this one can only be reset")
            stores: list[InPlace | FedBack] = [*self._in_place, *self._fed_back]
            for store in stores:
                store.truncate(length)
            self._length = length

    def reset(self) -> None:
        self.truncate(0)

    @hidden_from_dynamo
    def _advance(self, args: Sequence[Any], named: Mapping[str, Any], kept: Sequence[int], *, waits: bool) -> list[Any]:
        if is_dynamo_compiling():
            return untraced("it keeps a state", self._advance)(args, named, kept, waits=waits)

        def plan(inputs: Sequence[Any]) -> Destinations:
            if not self._caches:
                return Destinations(unwanted=unwanted)
            length = self._length_after(inputs)
            presents = {place: each for store in self._in_place for place, each in store.presents(length).items()}
            lengths.append(length)
            return Destinations(presents, self._capacity or 1, unwanted, max(store.reach for store in self._in_place))

        with self._lock:
            lengths, unwanted = list[int](), frozenset() if kept else self._skippable
            states = {place: each for store in self._in_place for place, each in store.pasts(self._length).items()}
            states |= {store.pair.input: store.value for store in self._fed_back}
            outputs, returned = self._step(args, named, states, plan, kept, waits=waits)
            grown = (outputs[each.pair.output].shape[each.axis] for each in self._fed_back if each.grows)
            self._length = lengths[0] if lengths else self._within_limit(max(grown, default=self._length + 1))
            for store in self._fed_back:
                store.value = outputs[store.pair.output]
            return returned

    def _length_after(self, inputs: Sequence[Any]) -> int:
        new = self._caches[0].new
        assert new is not None
        length = self._length + (inputs[new[0]].shape[new[1]] if isinstance(new, tuple) else new)
        # A buffer's new entries go where the mask ends, so a short one would silently overwrite the old ones.
        if self._mask is not None and len(shape := inputs[self._mask].shape) == 2 and shape[-1] < length:
            raise ValueError(f"attention_mask has {shape[-1]} columns, but must cover all {length} entries")
        return self._within_limit(length)

    def _within_limit(self, length: int) -> int:
        if self._limit is not None and length > self._limit:
            raise ValueError(
                f"this call would make {length} entries of {self._length}, which passes the capacity of {self._limit}"
            )
        return length


def _unpacked(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _at_least(name: str, value: int, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"the {name} must be an integer, not {value!r}") from None
    if number < least:
        raise ValueError(f"the {name} must be at least {least}, not {number}")
    return number
