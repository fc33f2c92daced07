"""Opening a model's file and its side files, and saying what a file is when it is not a model."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from ..errors import CompileError
from ..ir.dtypes import Array, DType
from ..ir.paging import MappedFile

MIN_MAPPED_BYTES = 2**16

_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html)": "an HTML page; download the file itself, not the page that shows it",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; export the model with torch.onnx.export",
    rb"\x80[\x02-\x05]": "a pickle, such as a PyTorch checkpoint; export the model with torch.onnx.export",
    rb"(?s).{4}ORTM": "in onnxruntime's own .ort format; use the ONNX file that it was made from",
    rb'(?s).{4}\0{4}\{"': "a safetensors file, which holds weights and no graph",
    rb"GGUF": "a GGUF file",
}
_PARSE_ERRORS = text_format.ParseError, json_format.ParseError, onnx.parser.ParseError, ValueError, RuntimeError
_MAX_CAUSE_LENGTH = 300


def content_of(path: Path) -> bytes:
    try:
        if not path.is_dir():
            return path.read_bytes()
        models = [each.name for each in sorted(path.iterdir()) if each.suffix.lower() == ".onnx"]
    except (OSError, ValueError) as error:
        raise CompileError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    raise CompileError(f"{path} is a folder; name the model's file" + f", such as {''.join(models[:1])}" * bool(models))


def parsed(content: bytes, title: str, suffix: str = "") -> onnx.ModelProto:
    """The file's suffix may name one of ONNX's text formats."""
    for start, kind in _LOOKALIKES.items():
        if re.match(start, content):
            raise CompileError(f"{title} is not an ONNX model: it is {kind}")
    form = onnx.serialization.registry.get_format_from_file_extension(suffix.lower()) or "protobuf"
    model = _from_binary(content) if form == "protobuf" else _from_text(content, title, form)
    if model is None:
        raise CompileError(f"{title} is not an ONNX model, or is cut short")
    if not model.HasField("graph"):
        raise CompileError(f"{title} is not an ONNX model: it {'has no graph' if content else 'is empty'}")
    _mend_text(model)
    return model


def _from_binary(content: bytes) -> onnx.ModelProto | None:
    try:
        return onnx.load_model_from_string(content)
    except (DecodeError, UnicodeDecodeError):
        return None


def _from_text(content: bytes, title: str, form: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):
            return onnx.load_model_from_string(content, form)
    except _PARSE_ERRORS as error:
        if (misnamed := _from_binary(content)) and misnamed.HasField("graph"):
            return misnamed
        raise CompileError(f"{title} is not an ONNX model in the {form} format: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """A parser may quote a whole line, which may be the whole model. The place comes before that, the fault after."""
    given = next(iter(error.args), None)
    text = " ".join((given.decode(errors="replace") if isinstance(given, bytes) else str(error)).split())
    half = _MAX_CAUSE_LENGTH // 2
    return text if len(text) <= _MAX_CAUSE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _mend_text(model: onnx.ModelProto) -> None:
    """Protobuf gives bytes for a name that is not UTF-8. It becomes text, with escapes for those bytes."""

    def as_text(value: str | bytes) -> str:
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value

    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        # Listing a tensor's fields would copy its data.
        is_tensor = isinstance(message, onnx.TensorProto)
        fields = (
            [(name, getattr(message, name)) for name in ("name", "external_data")] if is_tensor else _fields(message)
        )
        for name, value in fields:
            if isinstance(value, bytes):
                setattr(message, name, as_text(value))
            elif isinstance(value, Message):
                pending.append(value)
            elif not isinstance(value, str):
                pending += [item for item in value if isinstance(item, Message)]
                if any(isinstance(item, bytes) for item in value):
                    value[:] = map(as_text, list(value))


def _fields(message: Any) -> list[tuple[str, Any]]:
    """Those that are set, and hold text or more messages."""
    kinds = FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_MESSAGE
    return [(each.name, value) for each, value in message.ListFields() if each.type in kinds]


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Those that are kept in side files, in any graph, attribute or function."""
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if not isinstance(message, onnx.TensorProto):
            for _, value in _fields(message):
                pending += [value] if isinstance(value, Message) else [v for v in value if isinstance(v, Message)]
        elif message.data_location == onnx.TensorProto.EXTERNAL:
            yield message


def _folders_along(path: Path) -> set[Path]:
    """The folder that holds `path`, and the one that each link from there on leads into."""
    passed: set[Path] = set()
    while (path := path.parent.resolve() / path.name) not in passed:
        passed.add(path)
        if path.is_symlink():
            path = path.parent / path.readlink()
    return {each.parent for each in passed}


def _is_in_shared_store(path: Path, blobs: Path) -> bool:
    """In a Hugging Face cache, a repository's CACHE/REPO/blobs/X may be a link to CACHE/blobs/YY/Z."""
    return blobs.name == "blobs" and path.parent.parent == blobs.parent.parent / "blobs"


@dataclass(frozen=True)
class SideFiles:
    """Where a model may keep its tensors: beside it, or beside a file that it is a link to, as in a hub's cache."""

    folder: Path
    model: Path | None = None
    mapped: dict[Path, MappedFile] = field(default_factory=dict)
    found: dict[str, Path] = field(default_factory=dict)
    """By location, each file that has been read, past any links."""

    def array(self, tensor: onnx.TensorProto) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location = fields.get("location", "")
        if location not in self.found:
            self.found[location] = self._path(location)
        path, dtype = self.found[location], DType.from_onnx(tensor.data_type)
        if min(tensor.dims, default=0) < 0 or not (offset := fields.get("offset", "0")).isdecimal():
            raise CompileError("its dims are negative, or the offset in its external_data is not a whole number")
        length = -(-math.prod(tensor.dims) * dtype.bits // 8)
        if fields.get("length", str(length)) != str(length):
            raise CompileError(f"its shape needs {length} bytes, but its length is {fields['length']!r}")
        if (size := path.stat().st_size) < int(offset) + length:
            raise CompileError(
                f"its side file {location!r} is cut short: it has {size} of {int(offset) + length} bytes"
            )
        data = self._bytes(path, int(offset), length)
        if dtype.bits < 8:
            packed = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes())
            return onnx.numpy_helper.to_array(packed)
        return data.view(dtype.numpy).reshape(tensor.dims)

    def _bytes(self, path: Path, offset: int, length: int) -> Array:
        if length >= MIN_MAPPED_BYTES:
            with suppress(OSError):  # Not every file system can map a file.
                self.mapped[path] = self.mapped.get(path) or MappedFile(path)
                return np.asarray(self.mapped[path])[offset : offset + length]
        return np.fromfile(path, np.uint8, length, offset=offset)

    def _path(self, location: str) -> Path:
        relative = PurePosixPath(location)
        if not location or relative.is_absolute() or ".." in relative.parts:
            raise CompileError(f"its side file {location!r} must be a relative path with no '..'")
        path = (self.folder / relative).resolve()
        homes = _folders_along(self.model) if self.model else {self.folder.resolve()}
        shared = homes & _folders_along(self.folder / relative)
        if not (any(map(path.is_relative_to, homes)) or any(_is_in_shared_store(path, home) for home in shared)):
            raise CompileError(f"its side file {location!r} is a link to outside the model's folder")
        if not path.is_file():
            raise CompileError(f"its side file {location!r} is missing from {self.folder.resolve()}")
        return path
