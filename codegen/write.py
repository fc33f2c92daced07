"""Write: a package into its folder, whole or not at all, and never over someone's own files."""

import json
import keyword
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.numpy

from .errors import CompileError
from .ir.dtypes import Array
from .names import Namer
from .package import GENERATOR, MANIFEST, digest

WEIGHTS, TUNING = "weights.safetensors", "tuning.json"

Section = TypeVar("Section")


def check_destination(folder: Path, *, force: bool) -> None:
    """Refuse a folder that could not be imported, or whose contents would be lost."""
    if not folder.name.isidentifier() or keyword.iskeyword(folder.name):
        suggestion = Namer().fresh(folder.name, "model")
        raise CompileError(f"Python cannot import a package named {folder.name!r}; try {suggestion!r}")
    if not folder.exists():
        return
    if not folder.is_dir():
        raise CompileError(f"{folder} exists and is not a folder")
    present = [path for path in sorted(folder.rglob("*")) if not path.is_dir() and "__pycache__" not in path.parts[-2:]]
    if not present:
        return
    digests = manifest_section(folder, "files", dict[str, str])
    if digests is None:
        raise CompileError(f"{folder} holds files and is not a generated package; choose another folder")
    names = {path.relative_to(folder).as_posix(): path for path in present}
    if foreign := [name for name in names if name not in (*digests, MANIFEST, WEIGHTS, TUNING)]:
        raise CompileError(f"{folder} holds {foreign[0]}, which is not part of the generated package; move it first")
    edited = [name for name, path in names.items() if name in digests and digest(path.read_bytes()) != digests[name]]
    if edited and not force:
        raise CompileError(f"{folder} has edits in {', '.join(edited)}; pass --force to discard them")


def manifest_section(folder: Path, name: str, kind: Callable[[Any], Section]) -> Section | None:
    """None unless `folder` is a generated package whose manifest has such a section."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return kind(manifest[name]) if manifest["generator"] == GENERATOR else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write(folder: Path, files: Mapping[str, str], weights: dict[str, Array]) -> None:
    """The new package is built beside the folder, and renamed into place once it is complete."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
            new = Path(scratch, "new")
            for name, text in files.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_bytes(text.encode())
            safetensors.numpy.save_file(weights, new / WEIGHTS, {"id": json.loads(files[MANIFEST])["weights_id"]})
            shutil.copymode(new / MANIFEST, new / WEIGHTS)
            if (folder / TUNING).is_file():  # What no longer applies in it is ignored.
                shutil.copy(folder / TUNING, new)
            _swap(new, folder, Path(scratch, "old"))
    except (OSError, safetensors.SafetensorError) as error:
        raise CompileError(f"cannot write {folder}: {error}") from None


def _swap(new: Path, folder: Path, old: Path) -> None:
    if folder.exists():
        folder.rename(old)
    try:
        new.rename(folder)
    except BaseException:
        if old.exists():
            old.rename(folder)
        raise
