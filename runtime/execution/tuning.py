"""The file that keeps the fastest tiles for each card."""

import json
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

FILE, FORMAT_VERSION = "tuning.json", 1

_NEW_NAMES = {"staggered ": "unaligned ", "resident ": "persistent_rnn ", " splits=": " split_k="}
"""For the kernels and tile fields that a file from an earlier release calls otherwise."""
_OLD_NAME = re.compile("^staggered |^resident | splits=")

Tiles = dict[str, str]
"""The tile for each problem."""


class Tuned(Mapping[str, str]):
    """A card's tiles. A new compile may rename the generated functions in a problem, which then keeps its tile."""

    def __init__(self, tiles: Tiles, generated: Collection[str]) -> None:
        self._tiles, self._generated = tiles, generated
        self._by_sizes: dict[tuple[str, ...], list[str]] = {}
        for problem in tiles:
            self._by_sizes.setdefault(_sizes(problem), []).append(problem)

    def __getitem__(self, problem: str) -> str:
        if problem in self._tiles:
            return self._tiles[problem]
        earlier = (each for each in self._by_sizes.get(_sizes(problem), ()) if self._became(each, problem))
        return self._tiles[next(earlier, problem)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tiles)

    def __len__(self) -> int:
        return len(self._tiles)

    def _became(self, earlier: str, problem: str) -> bool:
        """Whether they differ only where one names a function that is gone, and the other one of `fused.py`."""
        return all(
            old == new or (old.isidentifier() and old not in self._generated and new in self._generated)
            for old, new in zip(earlier.split(), problem.split(), strict=True)
        )


def _sizes(problem: str) -> tuple[str, ...]:
    return tuple(word if word.isdecimal() else "" for word in problem.split())


def stored(folder: Path) -> dict[str, Tuned]:
    """By the name of the device."""
    devices = _read(folder)
    source = (folder / "fused.py").read_text("utf-8") if devices else ""
    generated = set(re.findall(r"^def (\w+)", source, re.MULTILINE))
    return {name: Tuned(tiles, generated) for name, tiles in devices.items()}


def _read(folder: Path) -> dict[str, Tiles]:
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
    devices = _read(folder)
    devices[device_name] = devices.get(device_name, {}) | tiles
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        content = {"format_version": FORMAT_VERSION, "devices": devices}
        Path(scratch, FILE).write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")
        Path(scratch, FILE).replace(folder / FILE)
