"""A model's call as a custom operator, which `torch.compile` puts in its graph without looking inside.

Torch never forgets an operator, so all packages share one, whose first argument is the handle of a loaded model.
The models that it can reach are listed on Triton's module, and weakly, so that a compiled function keeps none alive.
"""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import triton

from .forking import FORK_LOCK
from .io.shapes import output_shapes
from .io.signature import Input, Signature
from .manifest import checksum

Inputs = Sequence[torch.Tensor | None]

SCHEMA = "(str model, Tensor?[] inputs, str[] keywords, str[] outputs, bool waits) -> Tensor[]"
"""The last inputs go by the `keywords`. Packages of several releases may meet, so a new schema needs a new name."""

_operators, _serials = vars(triton).setdefault(
    "_onnx2triton_operators", (weakref.WeakValueDictionary(), itertools.count())
)


class Operator:
    """One model's side of the operator. Dynamo traces `obstacle` and `traced`, and torch calls `run` and `fake`."""

    def __init__(
        self,
        manifest: Mapping[str, Any],
        weights: Mapping[str, torch.Tensor],
        device: torch.device,
        call: Callable[[Sequence[Any], Mapping[str, Any], bool], Sequence[Any]],
    ) -> None:
        self._manifest, self._device, self._call = manifest, device, weakref.WeakMethod(call)
        self._places = {entry["name"]: place for place, entry in enumerate(manifest["outputs"])}
        self._default_shapes = [
            weights[each["default"]].shape if each["default"] else () for each in manifest["inputs"]
        ]
        outputs = zip(manifest["outputs"], manifest["shapes"]["outputs"], strict=True)
        self._untraceable = tuple((entry["name"], kind) for entry, shape in outputs if (kind := _oddity(entry, shape)))
        # Torch keeps compiled graphs on disk, by their text. So the handle covers all that decides the outputs' types.
        self._handle = f"{checksum(manifest)[:16]} on {device}, number {next(_serials)}"
        _operators[self._handle] = self
        _register()

    def obstacle(
        self, args: Sequence[Any], named: Mapping[str, Any], outputs: Sequence[str] = (), into: object = None
    ) -> str | None:
        """What keeps this call out of a graph, if anything does."""
        if into is not None:
            return "it writes `into` the caller's tensors"
        for value in (*args, *named.values()):
            if not (value is None or isinstance(value, torch.Tensor)):
                return "an input is not a torch tensor"
        if not (args or named):
            return "it has no input, so its outputs are NumPy arrays"
        for name, kind in self._untraceable:
            if not outputs or name in outputs:
                return f"output '{name}' {kind}"
        return None

    def traced(
        self, args: Sequence[Any], named: Mapping[str, Any], outputs: Sequence[str] = (), *, waits: bool = True
    ) -> Sequence[Any]:
        # As in an eager call, no gradient flows through the model.
        inputs = [None if value is None else value.detach() for value in (*args, *named.values())]
        results: Sequence[Any] = torch.ops.onnx2triton.call(self._handle, inputs, list(named), list(outputs), waits)
        return results

    def run(self, inputs: Inputs, keywords: Sequence[str], outputs: Sequence[str], waits: bool) -> list[torch.Tensor]:
        call, places = self._call(), self._places_of(outputs)
        assert call, "the model owns its operator"
        results = call(*_split(inputs, keywords), waits)
        return _unshared([results[place] for place in places], inputs)

    def fake(self, inputs: Inputs, keywords: Sequence[str], outputs: Sequence[str], waits: bool) -> list[torch.Tensor]:
        """Tensors with the outputs' shapes and types, and no values."""
        signature, places = Signature(self._manifest["inputs"], {}, self._device), self._places_of(outputs)
        values = signature.bind(*_split(inputs, keywords))
        given = [
            default if value is None or not isinstance(each, Input) else each.checked(value).shape
            for each, value, default in zip(signature.inputs, values, self._default_shapes, strict=True)
        ]
        shapes = output_shapes(self._manifest["shapes"], given, places, torch.library.get_ctx().new_dynamic_size)
        return [
            torch.empty(shape, dtype=getattr(torch, self._manifest["outputs"][place]["storage"]), device=self._device)
            for place, shape in zip(places, shapes, strict=True)
        ]

    def _places_of(self, outputs: Sequence[str]) -> Sequence[int]:
        if unknown := [name for name in outputs if name not in self._places]:
            raise ValueError(f"the model has no output {unknown[0]!r}; it has {', '.join(map(repr, self._places))}")
        return [self._places[name] for name in outputs] or range(len(self._manifest["outputs"]))


def _oddity(entry: Mapping[str, Any], shape: Sequence[str] | None) -> str | None:
    """How an output differs from a tensor of a known rank."""
    if "strings" in entry or "keys" in entry:
        return "holds strings or dictionaries"
    if entry["sequence"] or entry["optional"]:
        return "is a sequence or an optional"
    return "has no fixed rank" if shape is None else None


def _split(inputs: Inputs, keywords: Sequence[str]) -> tuple[Inputs, dict[str, Any]]:
    count = len(inputs) - len(keywords)
    return inputs[:count], dict(zip(keywords, inputs[count:], strict=True))


def _unshared(outputs: Sequence[torch.Tensor], inputs: Inputs) -> list[torch.Tensor]:
    """Compiled code may overwrite an output once it has read it, so one that repeats another tensor is copied."""
    taken, results = {each.untyped_storage().data_ptr() for each in inputs if each is not None}, []
    for output in outputs:
        memory = output.untyped_storage().data_ptr()
        results.append(output.clone() if memory in taken or output.storage_offset() else output)
        taken.add(memory)
    return results


def _operator(handle: str) -> Any:
    if (found := _operators.get(handle)) is None:
        raise ValueError("the onnx2triton model in this graph was dropped, or is another process's; compile it again")
    return found


def _register() -> None:
    with FORK_LOCK:
        if not hasattr(torch.ops.onnx2triton, "call"):
            name = "onnx2triton::call"
            # The graphs of `reduce-overhead` own whatever is allocated while they warm up, which would include the
            # model's arena. So they leave the call out, and the model replays a graph of its own between them.
            torch.library.define(name, SCHEMA, tags=[torch.Tag.cudagraph_unsafe])
            torch.library.register_kernel(name, None, lambda handle, *rest: _operator(handle).run(*rest))
            torch.library.register_fake(name, lambda handle, *rest: _operator(handle).fake(*rest))
