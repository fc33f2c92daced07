"""Replacing a folder with a new one, so that whenever the process dies, one of the two is whole.

The new one is built in a hidden scratch folder beside it, which one writer holds at a time. Where the file system
cannot exchange two folders in one step, the old one waits there between two renames, and the next holder puts it back.
"""

import ctypes
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder, which takes the place of `folder` if the block ends without an error."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with held(folder) as (new, old):
        new.mkdir()
        yield new
        if not folder.exists():
            new.rename(folder)
        elif not _exchanged(new, folder):
            folder.rename(old)
            new.rename(folder)


def is_in_use(folder: Path) -> bool:
    """Whether it exists, or a writer has begun on it."""
    return _scratch_for(folder).exists() or folder.exists()


def _scratch_for(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.onnx2triton")


@contextmanager
def held(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Keeps other writers out, and undoes what a killed one left. It gives free places for the new and old folders."""
    scratch = _scratch_for(folder)
    new, old, lock = scratch / "new", scratch / "old", scratch / "lock"

    def tidy() -> None:
        if old.exists() and new.exists() and not folder.exists():
            old.rename(folder)
        for each in (old, new):
            shutil.rmtree(each, ignore_errors=True)

    try:
        with _locked(lock):
            try:
                tidy()
                yield new, old
            finally:
                tidy()
                lock.unlink(missing_ok=True)
    finally:
        with suppress(OSError):  # The next writer may have moved in.
            scratch.rmdir()


def _locked(path: Path) -> BinaryIO:
    """The system releases the lock if its holder dies. One that finishes removes it, so a waiter starts again."""
    while True:
        _claim(path.parent)
        with suppress(FileNotFoundError):
            file = path.open("ab")
            with suppress(OSError):  # Some cluster file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file
            file.close()


def _claim(scratch: Path) -> None:
    try:
        scratch.mkdir(0o700)
    except FileExistsError:
        with suppress(FileNotFoundError):
            if scratch.is_symlink() or scratch.stat().st_uid != os.geteuid():
                raise PermissionError(f"{scratch} is in the way, and is not yours; remove it") from None


def _exchanged(one: Path, other: Path) -> bool:
    """False where that cannot be done, as on NFS or outside Linux."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0
