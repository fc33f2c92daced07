"""One call of a model, from the caller's inputs to its outputs. The model's lock is held throughout."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import is_
from typing import Any, NamedTuple

import torch

from .cuda.machine_code import NotBuiltError
from .dims import FailedCheckError
from .execution.device import Device
from .importing import Code
from .io.destinations import APART, NOWHERE, Destinations, MisfitError
from .io.into import Targets
from .io.labels import decoders
from .io.routes import Route
from .io.shapes import named_sizes
from .io.signature import Signature, holds_foreign, holds_torch, numpy_type, to_numpy
from .io.staging import Staging


class _Routed(NamedTuple):
    tensors: Mapping[int, torch.Tensor]
    """Those of `into`, by their outputs' places."""
    destinations: Destinations
    inputs: Sequence[Any]


def _are_tensors(values: Iterable[Any]) -> bool:
    return {*map(type, values)} <= {torch.Tensor}


@torch.inference_mode()  # Only here can a tensor of either mode be written to.
def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    """One launch can serve them all, such as the caches that come out of a merged decoder's If."""
    if (
        len(targets) > 1
        and len({(each.dtype, each.device) for each in targets}) == 1
        and targets[0].is_floating_point()
    ):
        torch._foreach_copy_(targets, sources)
    else:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)


class Calls:
    def __init__(self, code: Code, manifest: Mapping[str, Any], device: Device) -> None:
        self._code, self._manifest, self._device = code, manifest, device
        self._signature = Signature(manifest["inputs"], device.weights, device.location)
        self._staging, self.targets = Staging(device.location), Targets(manifest, device.location)
        self._route: Route | None = None
        self._decoders = decoders(manifest["outputs"])

    def decoded(self, outputs: Sequence[Any], places: Iterable[int]) -> Sequence[Any]:
        """The outputs of these places as the caller gets them. Dictionaries are slow to make, so this comes last."""
        if not self._decoders:
            return outputs
        pairs = zip(places, outputs, strict=True)
        return [self._decoders[place](each) if place in self._decoders else each for place, each in pairs]

    def plain(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        if self._device.capturing():
            return self.enqueued(args, named)
        values, signature = self._signature.bind(args, named), self._signature
        if (args or named) and signature.are_ready(values):
            return self._checked_run(values)
        if any(map(holds_torch, (*args, *named.values()))):
            inputs = signature.prepare(values)
            try:
                return self._checked_run(inputs)
            finally:
                self._wait_for_foreign(values)
        try:
            staged = self._staging.upload(values, signature.dtypes) if signature.are_arrays(values) else None
            return self._as_arrays(self._checked_run(staged or signature.prepare(values)))
        except BaseException:
            self._staging.wait()
            raise

    def enqueued(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        values = self._signature.bind(args, named)
        self._require_no_waits()
        if not self._signature.are_ready(values):
            self._signature.require_on_device(values)
            values = self._signature.prepare(values)
        return self._run(self._device.capturing() or self._device, values)

    def apart(self, args: Sequence[Any], named: Mapping[str, Any], *, waits: bool) -> Sequence[Any]:
        """As a call with tensors, or an enqueued one, but the outputs are not slices of one allocation."""
        values = self._signature.bind(args, named)
        if not waits:
            self._require_no_waits()
            self._signature.require_on_device(values)
        inputs = values if self._signature.are_ready(values) else self._signature.prepare(values)
        return self._run_to(APART, inputs, waits=waits)

    def into(self, named: Mapping[str, Any], into: Mapping[str, Any]) -> list[Any]:
        values = self._signature.bind((), named)
        tensors, destinations, inputs = self._routed_as_before(values, into) or self._routed(values, into)
        outputs = self._run_to(destinations, inputs, waits=True)
        if len(into) == len(outputs) and all(map(is_, into.values(), outputs)) and _are_tensors(values):
            return [*outputs]  # The usual call through onnxruntime's IOBinding, which leaves nothing to do.
        apart = {place: tensor for place, tensor in tensors.items() if outputs[place] is not tensor}
        for place, tensor in apart.items():
            if outputs[place].shape != tensor.shape:
                raise self._misfit(place, outputs[place].shape, tensor)
        if apart:
            _copy([*apart.values()], [*map(outputs.__getitem__, apart)])
        self._wait_for_foreign((*values, *into.values()))
        others = [place for place in range(len(outputs)) if place not in tensors]
        results = dict(zip(others, self._like_inputs(named.values(), outputs, others), strict=True))
        results |= zip(tensors, into.values(), strict=True)
        return [results[place] for place in range(len(outputs))]

    def _routed(self, values: Sequence[Any], into: Mapping[str, Any]) -> _Routed:
        """Caches stay in place, unless another input shares their memory."""
        tensors = self.targets.checked(into)
        given = values if self._signature.are_ready(values) else self._signature.checked(values)
        for caches, capacity in self.targets.in_place(given, tensors), ([], 0):
            own = {each.input for each in caches}
            inputs = given if given is values else self._signature.prepare_others(given, own)
            if destinations := self.targets.destinations(inputs, tensors, caches, capacity):
                as_given = *into.values(), *map(values.__getitem__, own)
                if 0 < len(into) == len(destinations.tensors) and _are_tensors(as_given):
                    self._route = Route(into, inputs, own, destinations)
                return _Routed(tensors, destinations, inputs)
        raise AssertionError("with no cache in place, there is nothing to share")

    def _routed_as_before(self, values: Sequence[Any], into: Mapping[str, Any]) -> _Routed | None:
        if self._route is None or not self._route.serves(into, values):
            return None
        if not self._route.has_same_inputs(values):
            values = self._signature.prepare_others(values, self._route.caches)
            if self._route.overlaps(values):
                return None
        destinations = self._route.destinations(into)
        return _Routed(destinations.tensors, destinations, values)

    def step(
        self,
        args: Sequence[Any],
        named: Mapping[str, Any],
        states: Mapping[int, torch.Tensor],
        plan: Callable[[Sequence[Any]], Destinations],
        kept: Sequence[int],
        *,
        waits: bool,
    ) -> tuple[Sequence[Any], list[Any]]:
        """As `Step`, in `state/stateful.py`, describes it."""
        if self._device.capturing():
            raise ValueError("the length of a state is kept by the host, so its calls cannot be captured in a graph")
        inputs = self._signature.prepare_others(self._signature.bind(args, named, states), states)
        outputs, given = self._run_to(plan(inputs), inputs, waits=waits), (*args, *named.values())
        self._wait_for_foreign(given)
        return outputs, [*self.decoded(self._like_inputs(given, outputs, kept), kept)]

    def _run_to(self, destinations: Destinations, inputs: Sequence[Any], *, waits: bool) -> Sequence[Any]:
        captured = self._device.capturing()
        (device := captured or self._device).send_to(destinations)
        try:
            if captured:
                self._require_no_waits()
            elif waits:
                return self._checked_run(inputs)
            else:
                device.raise_known_faults()
            return self._run(device, inputs)
        except MisfitError as error:
            raise self._misfit(error.place, error.shape, destinations.tensors[error.place]) from None
        finally:
            device.send_to(NOWHERE)

    def _run(self, device: Device, inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            outputs: Sequence[Any] = self._code.model.run(device, *inputs)
        except FailedCheckError as failure:
            raise failure.explained(self._manifest["checks"], inputs) from None
        except NotBuiltError as missing:
            raise missing.explained(named_sizes(self._manifest, inputs)) from None
        return outputs

    def _checked_run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            return self._run(self._device, inputs)
        finally:
            # If a later check failed too, the bad index came first, and must not be left for the next call.
            self._device.raise_faults()

    def _wait_for_foreign(self, given: Sequence[Any]) -> None:
        """Another library may reuse the memory of its arrays, and knows nothing of our stream."""
        if not _are_tensors(given) and any(map(holds_foreign, given)):
            self._device.wait()

    def _like_inputs(self, given: Iterable[Any], outputs: Sequence[Any], places: Sequence[int]) -> list[Any]:
        """The outputs at these places: as tensors if any input was one, and otherwise as arrays."""
        if any(map(holds_torch, given)):
            return [outputs[place] for place in places]
        return [to_numpy(outputs[place], self._manifest["outputs"][place]["dtype"]) for place in places]

    def _as_arrays(self, outputs: Sequence[Any]) -> Sequence[Any]:
        names = [entry["dtype"] for entry in self._manifest["outputs"]]
        are_plain = all(isinstance(each, torch.Tensor) for each in outputs)
        if are_plain and (arrays := self._staging.download(outputs, [*map(numpy_type, names)])):
            return arrays
        self._staging.wait()
        return [*map(to_numpy, outputs, names)]

    def _misfit(self, place: int, shape: Sequence[int], tensor: torch.Tensor) -> ValueError:
        name = self._manifest["outputs"][place]["name"]
        return ValueError(f"output {name!r} has the shape {list(shape)}, but its tensor has {list(tensor.shape)}")

    def _require_no_waits(self) -> None:
        if self._manifest["reads_back"]:
            raise ValueError(
                "this model reads sizes back from the device in the middle of a call,"
                " so it cannot be enqueued or captured in a CUDA graph; call it instead"
            )
        if self._decoders:
            name = self._manifest["outputs"][min(self._decoders)]["name"]
            raise ValueError(
                f"the host waits for output {name!r} to make its strings or dictionaries,"
                " so this model cannot be enqueued or captured in a CUDA graph; call it instead"
            )
