"""Reading a package's manifest."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

FILE, FORMAT_VERSIONS = "manifest.json", (1, 2)
COMMON_KEYS = """format_version generator generator_version source_sha256 weights_id options inputs outputs reads_back
data_dims metadata files""".split()
"""Those that a package of any release has."""
KEYS = [*COMMON_KEYS, "code_stamp", "weights_layout", "weight_aliases", "checks", "shapes", "caches", "checksum"]


def read_manifest(folder: Path, keys: Sequence[str] = KEYS) -> dict[str, Any]:
    """Kernels trust the types and shapes in it, so any change to it counts as damage."""
    path = folder / FILE
    try:
        content = path.read_bytes()
        manifest: dict[str, Any] = json.loads(content)
        if (cause := _flaw(manifest, keys)) is None:
            return manifest
    except FileNotFoundError:
        cause = "it is missing"
    except OSError as error:
        cause = error.strerror
    except (ValueError, RecursionError):
        cause = "it is damaged or cut short" if content else "it is empty"
    # With no manifest to list them, `compile` cannot tell the package's files from a user's, and keeps them all.
    raise ValueError(f"cannot use {path}: {cause}; restore it, or compile the model again into an empty folder")


def checksum(content: object) -> str:
    """As the compiler computes it."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _flaw(manifest: object, keys: Sequence[str]) -> str | None:
    if not isinstance(manifest, dict):
        return "it is damaged, as it holds no JSON object"
    if manifest.get("format_version", FORMAT_VERSIONS[-1]) not in FORMAT_VERSIONS:
        return f"it has format {manifest['format_version']!r}, and this release reads up to {FORMAT_VERSIONS[-1]}"
    if missing := [key for key in keys if key not in manifest]:
        return f"it is damaged, as it lacks {', '.join(map(repr, missing))}"
    actual = checksum({key: value for key, value in manifest.items() if key != "checksum"})
    return None if manifest.get("checksum", actual) == actual else "it is damaged or edited, as its checksum differs"
