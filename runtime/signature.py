"""A model's inputs and outputs, and the checks on what a caller passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import torch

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
        tensor = value if isinstance(value, torch.Tensor) else self._from_array(value)
        if tensor.dtype is not self._dtype:
            raise self._wrong_type(str(tensor.dtype).removeprefix("torch."))
        shape = tensor.shape
        if self._shape is not None and (len(shape) != len(self._shape) or self._fixed_part(shape) != self._wanted_part):
            wanted = ", ".join("?" if extent is None else str(extent) for extent in self._shape)
            raise ValueError(f"input {self.name!r} must have shape [{wanted}], not {list(shape)}")
        if tensor.device != self._device or not tensor.is_contiguous() or tensor.data_ptr() % 16 or tensor.is_neg():
            return torch.empty(shape, dtype=self._dtype, device=self._device).copy_(tensor.detach())
        return tensor

    def _from_array(self, value: Any) -> torch.Tensor:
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


def holds_torch(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return True
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], torch.Tensor)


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

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """A value for each input. Any can be given by name, and those that no weight stands in for by position."""
        if not named and len(args) == len(self._positional) == len(self.inputs):
            return [each.prepare(value) for each, value in zip(self.inputs, args, strict=True)]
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
        return [each.prepare(values[place]) for place, each in enumerate(self.inputs)]

    def _listed(self) -> str:
        return ", ".join(repr(self.inputs[place].name) for place in self._positional) or "no inputs"
