"""A model's inputs and outputs, and the checks on what a caller passes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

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
        element = _ONNX_TYPE_NAMES.get(entry["dtype"], entry["dtype"].replace("_", ""))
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


_dtype_of, _layout_of, _shape_of = map(attrgetter, ("dtype", "layout", "shape"))


def _fixed_part(declared: Sequence[int | str | None]) -> Callable[[Any], Any]:
    """Picks the extents of a shape that are declared as numbers."""
    fixed = [axis for axis, extent in enumerate(declared) if isinstance(extent, int)]
    return itemgetter(*fixed) if fixed else itemgetter(slice(0))


@functools.cache
def _native_name(dtype: np.dtype[Any]) -> str | None:
    return dtype.name if dtype.isnative else None


class Input:
    def __init__(self, entry: Mapping[str, Any], device: torch.device) -> None:
        self.name: str = entry["name"]
        self._type: str = entry["dtype"]
        self._dtype: torch.dtype = getattr(torch, entry["storage"])
        self._shape = entry["shape"]
        self._fixed_part = _fixed_part(self._shape or ())
        self._wanted_part = self._fixed_part(tuple(self._shape or ()))
        self._device = device

    def prepare(self, value: Any) -> torch.Tensor:
        """`value` as kernels need it: on the device, dense and aligned to 16 bytes. It is copied only if it is not."""
        tensor = value if isinstance(value, torch.Tensor) else self._as_tensor(value)
        if tensor.dtype is not self._dtype:
            raise self._wrong_type(str(tensor.dtype).removeprefix("torch."))
        shape = tensor.shape
        if self._shape is not None and (len(shape) != len(self._shape) or self._fixed_part(shape) != self._wanted_part):
            wanted = ", ".join("?" if extent is None else repr(extent).strip("'") for extent in self._shape)
            raise ValueError(f"input {self.name!r} must have shape [{wanted}], not {list(shape)}")
        if tensor.layout is not torch.strided or tensor.is_meta:
            raise TypeError(f"input {self.name!r} must be a dense tensor that holds its values")
        if tensor.device != self._device or not tensor.is_contiguous() or tensor.data_ptr() % 16 or tensor.is_neg():
            return torch.empty(shape, dtype=self._dtype, device=self._device).copy_(tensor.detach())
        return tensor

    def _as_tensor(self, value: Any) -> torch.Tensor:
        if is_foreign(value):
            try:
                return from_dlpack(value)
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
        """Python's numbers have no width, so they take the input's, as long as no value changes in kind."""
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


def is_foreign(value: Any) -> bool:
    """Whether it is another library's array, such as CuPy's or JAX's."""
    return not isinstance(value, torch.Tensor | np.ndarray | np.generic) and hasattr(value, "__dlpack__")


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
        self._places = {entry[key]: place for key in ("parameter", "name") for place, entry in enumerate(entries)}
        self._positional = [place for place, entry in enumerate(entries) if not entry["default"]]
        self._device, self._index = device, {-1 if device.index is None else device.index}
        self._is_plain = all(isinstance(each, Input) for each in self.inputs)
        self._names = [entry["dtype"] for entry in entries]
        self.dtypes = [getattr(torch, entry["storage"]) for entry in entries]
        shapes = [entry["shape"] or () for entry in entries]
        self._ranks, extents = [*map(len, shapes)], tuple(chain(*shapes))
        self._fixed_part = _fixed_part(extents)
        self._wanted_part = self._fixed_part(extents)

    def are_ready(self, values: Sequence[Any]) -> bool:
        """Whether `prepare` would pass every value through. The loops run in C, as a decoder has scores of inputs."""
        return (
            set(map(type, values)) == {torch.Tensor}
            and [*map(_dtype_of, values)] == self.dtypes
            and self._have_their_shapes(values)
            and set(map(torch.Tensor.get_device, values)) == self._index
            and set(map(_layout_of, values)) == {torch.strided}
            and all(map(torch.Tensor.is_contiguous, values))
            and not any(map(torch.Tensor.is_neg, values))
            and all(addresses := [*map(torch.Tensor.data_ptr, values)])
            and math.gcd(16, *addresses) == 16
        )

    def are_arrays(self, values: Sequence[Any]) -> bool:
        """Whether they are NumPy's, with the right types and shapes."""
        return (
            set(map(type, values)) == {np.ndarray}
            and [_native_name(value.dtype) for value in values] == self._names
            and self._have_their_shapes(values)
        )

    def _have_their_shapes(self, values: Sequence[Any]) -> bool:
        shapes = [*map(_shape_of, values)]
        has_ranks = self._is_plain and [*map(len, shapes)] == self._ranks
        return has_ranks and bool(self._fixed_part(tuple(chain.from_iterable(shapes))) == self._wanted_part)

    def require_on_device(self, values: Sequence[Any]) -> None:
        """A copy from the host would wait for the stream."""
        for each, value in zip(self.inputs, values, strict=True):
            for item in value if isinstance(value, list | tuple) else [] if value is None else [value]:
                if not (isinstance(item, torch.Tensor) and item.device == self._device):
                    raise TypeError(f"input {each.name!r} must be a torch tensor on {self._device} to be enqueued")

    def prepare(self, values: Sequence[Any]) -> list[Any]:
        return [each.prepare(value) for each, value in zip(self.inputs, values, strict=True)]

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """A value for each input. Any can be given by name, and those that no weight stands in for by position."""
        if not named and len(args) == len(self._positional) == len(self.inputs):
            return args
        if len(args) > len(self._positional):
            raise TypeError(f"the model takes {self._listed()}, but {len(args)} inputs were given")
        values = dict(zip(self._positional, args, strict=False))
        for name, value in named.items():
            if (place := self._places.get(name)) is None:
                raise ValueError(f"the model has no input {name!r}; it takes {self._listed()}")
            if place in values:
                raise TypeError(f"input {name!r} was given twice")
            values[place] = value
        values = self._defaults | values
        if len(values) < len(self.inputs):
            missing = [repr(each.name) for place, each in enumerate(self.inputs) if place not in values]
            raise ValueError(f"missing input{'s' * (len(missing) > 1)} {', '.join(missing)}")
        return [values[place] for place in range(len(self.inputs))]

    def _listed(self) -> str:
        return ", ".join(repr(self.inputs[place].name) for place in self._positional) or "no inputs"
