"""Arrays too large to copy: they stay in their file, and pass through memory a slab at a time."""

import ctypes
import itertools
import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..errors import CompileError
from .dtypes import Array

SLAB = 2**22
"""In elements."""
TILE = 512
"""The side of the squares in which a matrix is transposed. One fits in the CPU's cache."""

# Python's own `mmap` keeps its file open, and a model may have more side files than a process may open.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class MappedFile:
    """`np.asarray` of it is the file's bytes, read-only, which take memory only from their use to `release`."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._path, self._status = path, os.fstat(file.fileno())
            size = self._status.st_size
            address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._span = address, size
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}
        weakref.finalize(self, _libc.munmap, address, size).atexit = False

    def release(self, start: int, end: int) -> None:
        """Drop the pages that hold these addresses. They are read again if they are needed."""
        start -= start % mmap.PAGESIZE
        _libc.madvise(start, min(end, sum(self._span)) - start, mmap.MADV_DONTNEED)

    def refuse_changed(self) -> None:
        """A file that was deleted or replaced lives on in the mapping. One that was written over does not."""
        with suppress(OSError):
            now, then = self._path.stat(), self._status
            if os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
                raise CompileError(f"the side file {self._path} has changed since the model was read")


def release(array: Array) -> None:
    """Give back the pages that reading the array brought in, if it is a view of a mapped file."""
    owner: Any = array
    while owner is not None and not isinstance(owner, MappedFile):
        owner = getattr(owner, "base", None)
    if owner:
        owner.release(*byte_bounds(array))
        owner.refuse_changed()


def slabs(shape: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """The parts of an array of this shape, in row-major order, each with a slice for every axis."""
    whole = [slice(0, extent) for extent in shape]
    if math.prod(shape) <= SLAB:
        yield tuple(whole)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= SLAB)
    step = SLAB // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            part = slice(start, min(start + step, shape[axis]))
            yield *(slice(place, place + 1) for place in outer), part, *whole[axis + 1 :]


def pieces(array: Array) -> Iterator[Array]:
    """Views that cover the array, in the order that is quickest to read."""
    lying = array.transpose(_outermost_first(array))
    for slab in slabs(lying.shape):
        yield np.asarray(lying[slab])
        release(array)


def row_major_bytes(array: Array, dtype: np.dtype[Any]) -> Iterator[memoryview]:
    """The bytes that the array would have as a dense one of `dtype`."""
    for slab in slabs(array.shape):
        yield _dense(np.asarray(array[slab]), dtype).reshape(-1).view(np.uint8).data
        if array.flags.c_contiguous:  # Each slab of a transpose may need every page.
            release(array)
    release(array)


def concatenated(arrays: Sequence[Array]) -> Array:
    """As `np.concatenate`, without holding the parts and the whole at once."""
    return _assembled(arrays, lambda whole: np.split(whole, np.cumsum([*map(len, arrays)])[:-1]))


def interleaved(arrays: Sequence[Array]) -> Array:
    """A row of each in turn."""
    return _assembled(arrays, lambda whole: [whole[start :: len(arrays)] for start in range(len(arrays))])


def _assembled(arrays: Sequence[Array], parts_of: Callable[[Array], Sequence[Array]]) -> Array:
    first = arrays[0]
    whole = np.empty_like(first, shape=(sum(map(len, arrays)), *first.shape[1:]))
    for array, part in zip(arrays, parts_of(whole), strict=True):
        for source, target in zip(pieces(array), _cut_like(part, array), strict=True):
            target[...] = source
    return whole


def _cut_like(array: Array, other: Array) -> Iterator[Array]:
    lying = array.transpose(_outermost_first(other))
    return (lying[slab] for slab in slabs(lying.shape))


def _outermost_first(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _dense(piece: Array, dtype: np.dtype[Any]) -> Array:
    matrix = piece.squeeze()
    if matrix.ndim != 2 or matrix.size < TILE or matrix.strides[-1] == matrix.itemsize:
        return np.asarray(piece, dtype, order="C")
    dense = np.empty(matrix.shape, dtype)
    # Columns a power of two apart would evict one another from the cache, so the tile's are padded.
    buffer = np.empty((TILE + 32, min(TILE, matrix.shape[1])), dtype, order="F")
    for row, col in itertools.product(*(range(0, extent, TILE) for extent in matrix.shape)):
        source = matrix[row : row + TILE, col : col + TILE]
        tile = buffer[: source.shape[0], : source.shape[1]]
        tile[...] = source
        dense[row : row + TILE, col : col + TILE] = tile
    return dense
