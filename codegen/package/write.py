"""Write: a package into its folder, whole or not at all, and never over someone's own files."""

import json
import keyword
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from .. import library
from ..emit.weight_file import StoredWeight, save_weights
from ..errors import CompileError
from ..names import Namer
from .atomic_dir import held, is_in_use, replacing
from .manifest import GENERATOR, MANIFEST, digest

WEIGHTS, TUNING, TIMES = "weights.safetensors", "tuning.json", "bench.json"
MACHINE_CODE = "machine_code"
TAKEN_NAMES = sys.stdlib_module_names | {"ml_dtypes", "numpy", "safetensors", "torch", "triton"}
"""A package of such a name is hidden by the module that has it, or hides one that it needs."""

Section = TypeVar("Section")


def check_destination(folder: Path, *, force: bool) -> None:
    """Refuse a folder that could not be imported, or whose contents would be lost."""
    name = folder.name
    spelled = unicodedata.normalize("NFKC", name)  # As `import` reads it.
    if not name.isidentifier() or keyword.iskeyword(name) or spelled != name:
        suggestion = Namer(TAKEN_NAMES).fresh(spelled, "model")
        raise CompileError(f"Python cannot import a package named {name!r}; try {suggestion!r}")
    if name in TAKEN_NAMES:
        raise CompileError(f"a package named {name!r} would clash with the module of that name; try '{name}_model'")
    with _writing(folder):
        if is_in_use(folder):
            with held(folder):  # Another compile's files, read against this manifest, would look like edits.
                _refuse_loss(folder, force=force)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompileError(f"cannot write {folder}: {error}") from None


def _refuse_loss(folder: Path, *, force: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise CompileError(f"{folder} exists and is not a folder")
    entries = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    present = [path for path in entries if path.relative_to(folder).parent.name != "__pycache__"]
    if not present:
        return
    digests = manifest_section(folder, "files", dict[str, str])
    if digests is None:
        raise CompileError(f"{folder} holds files and is not a generated package; choose another folder")
    names = {path.relative_to(folder).as_posix(): path for path in present}
    # A package holds only the kernels that it imports, so an edit may have copied more of ours in.
    added = sorted({f"kernels/{name}" for name in library.sources("kernels")}.intersection(names).difference(digests))
    ours = *digests, *added, MANIFEST, WEIGHTS, TUNING, TIMES
    if foreign := [name for name in names if name not in ours and not name.startswith(f"{MACHINE_CODE}/")]:
        raise CompileError(f"{folder} holds {foreign[0]}, which is not part of the generated package; move it first")
    edited = [name for name, path in names.items() if name in digests and digest(path.read_bytes()) != digests[name]]
    edited += added
    if edited and not force:
        raise CompileError(f"{folder} has edits in {', '.join(edited)}; pass --force to discard them")


def manifest_section(folder: Path, name: str, kind: Callable[[Any], Section]) -> Section | None:
    """None unless `folder` is a generated package whose manifest has such a section."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return kind(manifest[name]) if manifest["generator"] == GENERATOR else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def write(folder: Path, files: Mapping[str, str], weights: Mapping[str, StoredWeight], *, force: bool = False) -> None:
    with _writing(folder), replacing(folder) as new:
        for name, text in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(text.encode())
        save_weights(new / WEIGHTS, weights, {"id": json.loads(files[MANIFEST])["weights_id"]})
        if (folder / TUNING).is_file():  # What no longer applies in it is ignored.
            shutil.copy(folder / TUNING, new)
        if (folder / MACHINE_CODE).is_dir():  # Each kernel is found by its source, so only those that still hold are.
            shutil.copytree(folder / MACHINE_CODE, new / MACHINE_CODE)
        _refuse_loss(folder, force=force)  # Files may have been added or edited during the compile.
