"""A model's inputs and outputs, and the checks on what a caller passes."""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from operator import is_, itemgetter
from typing import Any

import numpy as np
import torch
from torch._C._dynamo.guards import TensorGuards

from .dlpack import borrowed, is_foreign

_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float8_e8m0fnu": "float8e8m0",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float4_e2m1fn": "float4e2m1",
}


@dataclass(frozen=True)
class NodeArg:
    """As onnxruntime's."""

    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(entry: Mapping[str, Any]) -> "NodeArg":
        if "keys" in entry:
            key = "string" if isinstance(entry["keys"][0], str) else "int64"
            return NodeArg(entry["name"], f"seq(map({key},tensor(float)))", [])
        dtype = "string" if "strings" in entry else entry["dtype"]
        element = _ONNX_TYPE_NAMES.get(dtype, dtype.replace("_", ""))
        kind = f"seq(tensor({element}))" if entry["sequence"] else f"tensor({element})"
        return NodeArg(entry["name"], f"optional({kind})" if entry["optional"] else kind, list(entry["shape"] or ()))


@dataclass(frozen=True)
class ModelMetadata:
    """As onnxruntime's."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@functools.cache
def _native_name(dtype: np.dtype[Any]) -> str | None:
    return dtype.name if dtype.isnative else None


class Input:
    def __init__(self, entry: Mapping[str, Any], device: torch.device) -> None:
        self.name: str = entry["name"]
        self._type: str = entry["dtype"]
        self._dtype: torch.dtype = getattr(torch, entry["storage"])
        self._shape = entry["shape"]
        fixed = [axis for axis, extent in enumerate(self._shape or ()) if isinstance(extent, int)]
        self._fixed_part: Callable[[Any], Any] = itemgetter(*fixed) if fixed else itemgetter(slice(0))
        self._wanted_part = self._fixed_part(tuple(self._shape or ()))
        self._device = device

    def prepare(self, value: Any) -> torch.Tensor:
        """`value` as kernels need it: on the device, dense and aligned to 16 bytes. It is copied only if it is not."""
        tensor = self.checked(value)
        if tensor.device != self._device or not tensor.is_contiguous() or tensor.data_ptr() % 16 or tensor.is_neg():
            return torch.empty(tensor.shape, dtype=self._dtype, device=self._device).copy_(tensor.detach())
        return tensor

    def checked(self, value: Any) -> torch.Tensor:
        """`value` as a tensor of the right type and shape, where it lies."""
        tensor = value if isinstance(value, torch.Tensor) else self._as_tensor(value)
        if tensor.dtype is not self._dtype:
            raise self._wrong_type(str(tensor.dtype).removeprefix("torch."))
        shape = tensor.shape
        if not self._fits(shape):
            wanted = ", ".join("?" if extent is None else repr(extent).strip("'") for extent in self._shape)
            raise ValueError(f"input {self.name!r} must have shape [{wanted}], not {list(shape)}")
        if tensor.layout is not torch.strided or tensor.is_meta:
            raise TypeError(f"input {self.name!r} must be a dense tensor that holds its values")
        return tensor

    def takes(self, value: Any) -> bool:
        """Whether it is a NumPy array of the right type and shape."""
        return type(value) is np.ndarray and _native_name(value.dtype) == self._type and self._fits(value.shape)

    def _fits(self, shape: Sequence[int]) -> bool:
        return self._shape is None or (len(shape) == len(self._shape) and self._fixed_part(shape) == self._wanted_part)

    def _as_tensor(self, value: Any) -> torch.Tensor:
        if is_foreign(value):
            try:
                return borrowed(value)
            except (BufferError, RuntimeError, ValueError) as error:
                raise TypeError(f"input {self.name!r} cannot be taken through DLPack: {error}") from None
        array = value if isinstance(value, np.ndarray | np.generic) else self._from_python(value)
        if array.dtype.name != self._type:
            raise self._wrong_type(array.dtype.name)
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W", "E"])
        # Torch takes only NumPy's own types, so the bytes go over as they are.
        raw = torch.from_numpy(array.view(f"u{array.itemsize}"))
        return raw.view(self._dtype)

    def _from_python(self, value: Any) -> Any:
        """Python's numbers have no width, so they take the input's type, provided that an integer input holds them."""
        try:
            given = np.asarray(value)
        except ValueError:
            raise ValueError(f"input {self.name!r} is a list whose rows differ in length") from None
        if given.dtype.kind not in "biuf":
            raise TypeError(f"input {self.name!r} must be an array or a tensor, not {type(value).__name__}")
        with np.errstate(all="ignore"):
            array = given.astype(numpy_type(self._type))
        if not ("float" in self._type or np.array_equal(array, given)):
            raise TypeError(f"input {self.name!r} holds a value that is not {self._type}")
        return array

    def _wrong_type(self, given: str) -> TypeError:
        return TypeError(f"input {self.name!r} must be {self._type}, not {given}")


class Container:
    """An input that is a sequence or an optional."""

    def __init__(self, entry: Mapping[str, Any], device: torch.device) -> None:
        self.name: str = entry["name"]
        self._is_sequence, self._is_optional = entry["sequence"], entry["optional"]
        self._member = Input(entry, device)

    def prepare(self, value: Any) -> torch.Tensor | list[torch.Tensor] | None:
        if value is None and self._is_optional:
            return None
        if not self._is_sequence:
            return self._member.prepare(value)
        if not isinstance(value, list | tuple):
            raise TypeError(f"input {self.name!r} must be a list of arrays or tensors, not {type(value).__name__}")
        return [self._member.prepare(item) for item in value]


def holds_foreign(value: Any) -> bool:
    return any(map(is_foreign, value)) if isinstance(value, list | tuple) else is_foreign(value)


def holds_torch(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, torch.Tensor) or is_foreign(first)


@functools.cache
def numpy_type(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"NumPy has no {name}; install ml_dtypes, or pass torch tensors") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def to_numpy(value: torch.Tensor | list[torch.Tensor] | None, dtype: str) -> Any:
    if not isinstance(value, torch.Tensor):
        return None if value is None else [to_numpy(item, dtype) for item in value]
    raw = value.cpu().view(getattr(torch, f"uint{8 * value.itemsize}"))
    return raw.numpy().view(numpy_type(dtype))


class Signature:
    def __init__(
        self, entries: Sequence[Mapping[str, Any]], weights: Mapping[str, torch.Tensor], device: torch.device
    ) -> None:
        self.inputs = [
            Container(entry, device) if entry["sequence"] or entry["optional"] else Input(entry, device)
            for entry in entries
        ]
        self._defaults = {
            place: weights.get(entry["default"])
            for place, entry in enumerate(entries)
            if entry["default"] or entry["optional"]
        }
        # A parameter ends in `_` if `model.py` has its own use for the word, which may change from release to release.
        stems = {entry["parameter"].removesuffix("_"): place for place, entry in enumerate(entries)}
        self._places = {f"{stem}_": place for stem, place in stems.items()} | stems
        self._places |= {entry[key]: place for key in ("parameter", "name") for place, entry in enumerate(entries)}
        self._names = dict.fromkeys(entry["name"] for entry in entries)
        self._positional = [place for place, entry in enumerate(entries) if not entry["default"]]
        self._device, self._entries = device, entries
        self.dtypes = [getattr(torch, entry["storage"]) for entry in entries]
        self._like_ready: Any = None
        self._guards_strides = False
        """Whether every shape is static, so that `_like_ready` knows the strides too."""

    def are_ready(self, values: Sequence[Any]) -> bool:
        """The fast path: whether the inputs need no `prepare`. The checks run in C, for a decoder's many inputs."""
        return (
            self._like_ready is not None
            and self._like_ready.check(*values)
            and (self._guards_strides or all(map(torch.Tensor.is_contiguous, values)))
            and math.gcd(16, *map(torch.Tensor.data_ptr, values)) == 16
        )

    def are_arrays(self, values: Sequence[Any]) -> bool:
        """Whether the inputs are all NumPy arrays of the right types and shapes."""
        return all(
            isinstance(each, Input) and each.takes(value) for each, value in zip(self.inputs, values, strict=True)
        )

    def require_on_device(self, values: Sequence[Any]) -> None:
        """`enqueue` must not block, and a copy from the host would wait for the stream."""
        for each, value in zip(self.inputs, values, strict=True):
            for item in value if isinstance(value, list | tuple) else [] if value is None else [value]:
                if not (isinstance(item, torch.Tensor) and item.device == self._device):
                    raise TypeError(f"input {each.name!r} must be a torch tensor on {self._device} to be enqueued")

    def prepare(self, values: Sequence[Any]) -> list[Any]:
        inputs: list[Any] = [each.prepare(value) for each, value in zip(self.inputs, values, strict=True)]
        if inputs and all(map(is_, inputs, values)) and all(isinstance(each, Input) for each in self.inputs):
            # These are torch.compile's guards: on the type, the device, the layout and the extents that are given.
            shapes = [entry["shape"] or [None] * each.dim() for entry, each in zip(self._entries, inputs, strict=True)]
            sizes: Any = [[dim if isinstance(dim, int) else None for dim in shape] for shape in shapes]
            self._guards_strides = not any(None in each for each in sizes)
            strides: Any = [[*each.stride()] if self._guards_strides else [None] * each.dim() for each in inputs]
            self._like_ready = TensorGuards(*inputs, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
        return inputs

    def checked(self, values: Sequence[Any]) -> list[Any]:
        """As `prepare`, but a tensor stays where it lies."""
        pairs = zip(self.inputs, values, strict=True)
        return [each.checked(value) if isinstance(each, Input) else each.prepare(value) for each, value in pairs]

    def prepare_others(self, values: Sequence[Any], ready: Collection[int]) -> list[Any]:
        """As `prepare`, except for the inputs at these places."""
        inputs = [*values]
        for place in filterfalse(ready.__contains__, range(len(inputs))):
            inputs[place] = self.inputs[place].prepare(inputs[place])
        return inputs

    def bind(self, args: Sequence[Any], named: Mapping[str, Any], states: Mapping[int, Any] = {}) -> Sequence[Any]:
        """A value for each input, apart from `states`. All go by name, and those with no initializer by position."""
        if args and type(args[0]) is dict:
            raise TypeError("pass a dictionary of inputs as `model(**inputs)`, or as `model.run(None, inputs)`")
        if not (named or states) and len(args) == len(self._positional) == len(self.inputs):
            return args
        if not (args or states) and named.keys() == self._names.keys():
            return [*map(named.__getitem__, self._names)]
        positional = [place for place in self._positional if place not in states] if states else self._positional
        if len(args) > len(positional):
            raise TypeError(f"the model takes {self._listed(positional)}, but {len(args)} inputs were given")
        values = dict(zip(positional, args, strict=False))
        for name, value in named.items():
            if (place := self._places.get(name)) is None:
                raise ValueError(f"the model has no input {name!r}; it takes {self._listed(positional)}")
            if place in states:
                raise ValueError(f"input {name!r} is part of the state, so a call must not give it")
            if place in values:
                raise TypeError(f"input {name!r} was given twice")
            values[place] = value
        values = {**self._defaults, **states, **values}
        if len(values) < len(self.inputs):
            missing = [repr(each.name) for place, each in enumerate(self.inputs) if place not in values]
            raise ValueError(f"missing input{'s' * (len(missing) > 1)} {', '.join(missing)}")
        return [values[place] for place in range(len(self.inputs))]

    def _listed(self, places: Sequence[int]) -> str:
        return ", ".join(repr(self.inputs[place].name) for place in places) or "no inputs"
