"""A package's weights in the safetensors format. The library's own writer wants all of them in memory at once."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..ir.dtypes import Array, DType
from ..ir.paging import row_major_bytes


@dataclass(frozen=True)
class StoredWeight:
    """An array in any layout, which is converted to `dtype` and laid out in rows only as it is written."""

    source: Array
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def nbytes(self) -> int:
        return self.source.size * self.dtype.numpy.itemsize

    def chunks(self) -> Iterator[memoryview]:
        return row_major_bytes(self.source, self.dtype.numpy)


def save_weights(path: Path, weights: Mapping[str, StoredWeight], metadata: Mapping[str, str]) -> None:
    # The format allows no gaps, so the widest types go first to leave every array aligned.
    names = sorted(weights, key=lambda name: -weights[name].dtype.numpy.itemsize)
    entries: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for name in names:
        weight, end = weights[name], start + weights[name].nbytes
        entries[name] = {"dtype": _code(weight.dtype.storage), "shape": weight.shape, "data_offsets": (start, end)}
        start = end
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            file.writelines(weights[name].chunks())


def _code(dtype: DType) -> str:
    return dtype.name.replace("UINT", "U").replace("INT", "I").replace("FLOAT", "F")
