"""The file that keeps the fastest tiles for each card."""

import json
import re
import tempfile
from pathlib import Path

FILE, FORMAT_VERSION = "tuning.json", 1

_NEW_NAMES = {"staggered ": "unaligned ", "resident ": "persistent_rnn ", " splits=": " split_k="}
"""For the kernels and tile fields that a file from an earlier release calls otherwise."""
_OLD_NAME = re.compile("^staggered |^resident | splits=")

Tiles = dict[str, str]
"""The tile for each problem."""


def stored(folder: Path) -> dict[str, Tiles]:
    """By the name of the device."""
    path = folder / FILE
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] == FORMAT_VERSION:
            return {name: _migrated(tiles) for name, tiles in content["devices"].items()}
        cause = f"it has format {content['format_version']}, and this package reads {FORMAT_VERSION}"
    except FileNotFoundError:
        return {}
    except OSError as error:
        cause = str(error.strerror)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        cause = "it is damaged"
    raise ValueError(f"cannot use {path}: {cause}; delete it and tune again")


def _migrated(tiles: Tiles) -> Tiles:
    return {_renamed(problem): _renamed(tile) for problem, tile in tiles.items()}


def _renamed(text: str) -> str:
    return _OLD_NAME.sub(lambda found: _NEW_NAMES[found[0]], text)


def store(folder: Path, device_name: str, tiles: Tiles) -> None:
    """Add to what is there for other shapes and devices."""
    devices = stored(folder)
    devices[device_name] = devices.get(device_name, {}) | tiles
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        content = {"format_version": FORMAT_VERSION, "devices": devices}
        Path(scratch, FILE).write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")
        Path(scratch, FILE).replace(folder / FILE)
