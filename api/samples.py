"""Inputs for a model that a command runs: the user's own, or made up at the shapes that they give."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .codegen.errors import CompileError
from .codegen.ir.dtypes import Array, DType

Entry = Mapping[str, Any]
"""An input, as the manifest describes it."""


def sample_feed(entries: Sequence[Entry], shapes: Mapping[str, Sequence[int]], file: Path | None) -> dict[str, Array]:
    """`shapes` has the shape of an input, or the size of a named dim. Inputs that `file` holds are taken from it."""
    names = {name for entry in entries for name in (entry["name"], *(entry["shape"] or ())) if isinstance(name, str)}
    if unknown := [name for name in shapes if name not in names]:
        raise CompileError(
            f"the model has no input or dim {unknown[0]!r}; it has {', '.join(map(repr, sorted(names)))}"
        )
    feed = _arrays_in(file) if file else {}
    missing = [entry for entry in entries if not (entry["name"] in feed or entry["default"] or entry["optional"])]
    return feed | {entry["name"]: _made_up(entry, _shape_of(entry, shapes)) for entry in missing}


def _arrays_in(file: Path) -> dict[str, Array]:
    try:
        with file.open("rb") as opened, np.lib.npyio.NpzFile(opened) as arrays:
            return {name: arrays[name] for name in arrays.files}
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise CompileError(f"cannot read {file} as an .npz file of arrays: {error}") from None


def _shape_of(entry: Entry, shapes: Mapping[str, Sequence[int]]) -> Sequence[int]:
    name = entry["name"]
    if entry["sequence"]:
        raise CompileError(f"input {name!r} is a sequence, which cannot be made up")
    if name in shapes:
        return shapes[name]
    known = [[dim] if isinstance(dim, int) else shapes.get(dim, ()) for dim in entry["shape"]]
    for dim, sizes in zip(entry["shape"], known, strict=True):
        if len(sizes) != 1:
            alternative = f" or --shape {dim}=N" if dim else ""
            raise CompileError(f"input {name!r} has a dynamic dim; give --shape {name}=AxB...{alternative}")
    return [size for (size,) in known]


def _made_up(entry: Entry, shape: Sequence[int]) -> Array:
    """Whole numbers are ones, which make a valid token, mask or length."""
    dtype = DType[entry["dtype"].upper()]
    values = np.random.default_rng(0).standard_normal(shape) if dtype.is_float else np.ones(shape)
    return np.asarray(values).astype(dtype.numpy)
