"""The cache on disk: its entries, their locks, and its size limit.

An entry is a folder named by its key. It holds the `package`, the `name` of the model's file, and a `seal` that is
written last: a digest of the key and the package's files. The seal's time is that of the entry's last use.
Whoever writes or removes an entry holds its lock. A loaded model needs none of its files, so any entry may go.
"""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from .codegen.errors import CompileError
from .codegen.package.manifest import GENERATOR
from .codegen.package.write import MACHINE_CODE, manifest_section, write
from .codegen.pipeline import Package

FOLDER_VARIABLE, LIMIT_VARIABLE = "ONNX2TRITON_CACHE_DIR", "ONNX2TRITON_CACHE_SIZE"
DEFAULT_LIMIT = "20GB"

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.ASCII)
_ENTRY_OR_LOCK = re.compile(r"[0-9a-f]{64}(\.lock)?")
_PART = re.compile(rf"package|name|seal|\.package\.{GENERATOR}")
"""What an entry may hold, with the scratch folder that a killed writer leaves."""


def cache_folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike Path's, this expanduser does not raise for a user with no home.
    return Path(os.path.expanduser(os.environ.get(FOLDER_VARIABLE) or f"{user_cache}/{GENERATOR}")).absolute()  # noqa: PTH111


def size_limit() -> int | None:
    """In bytes, or None if there is none."""
    given = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT
    if (spelled := given.strip().lower()) == "unlimited":
        return None
    if not (size := _SIZE.fullmatch(spelled)):
        raise CompileError(f"{LIMIT_VARIABLE} must be a size such as 500MB or 20GB, or 'unlimited', not {given!r}")
    number, prefix, is_binary = size.groups()
    unit: int = (1024 if is_binary else 1000) ** " kmgt".index(prefix or " ")
    return int(Decimal(number) * unit)


def files_digest(folder: Path, pattern: str) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.rglob(pattern)):
        # What running a package adds to it has checks of its own.
        if {"__pycache__", MACHINE_CODE}.isdisjoint(path.relative_to(folder).parts) and path.is_file():
            with path.open("rb") as file:
                total.update(os.fsencode(path.relative_to(folder)) + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


@dataclass(frozen=True)
class Entry:
    """The place for one key, which may be empty. Other processes may change it at any time."""

    folder: Path

    @staticmethod
    def of(key: str) -> "Entry":
        return Entry(cache_folder() / "packages" / key)

    @property
    def package(self) -> Path:
        return self.folder / "package"

    @property
    def _seal(self) -> Path:
        return self.folder / "seal"

    def _digest(self) -> bytes:
        return f"{self.folder.name} {files_digest(self.package, '*')}\n".encode()

    def is_whole(self) -> bool:
        with suppress(OSError):
            return self._seal.read_bytes() == self._digest()
        return False

    def is_ours(self) -> bool:
        """Whether all that is here was written by a release of this compiler."""
        try:
            if self.folder.is_symlink() or not all(_PART.fullmatch(each.name) for each in self.folder.iterdir()):
                return False
            with suppress(FileNotFoundError):
                if self._seal.read_bytes().startswith(self.folder.name.encode()):
                    return True
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return not self.package.exists() or manifest_section(self.package, "generator", str) is not None

    def name(self) -> str | None:
        """That of the model's file. The first release's entries have none."""
        with suppress(OSError):
            return os.fsdecode((self.folder / "name").read_bytes()) or None
        return None

    def size(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with suppress(OSError):
                    total += Path(folder, name).lstat().st_size
        return total

    def last_use(self) -> float | None:
        """None unless it was written to the end."""
        with suppress(OSError):
            return self._seal.stat().st_mtime
        return None

    def mark_used(self) -> None:
        with suppress(OSError):  # The cache may be read-only.
            os.utime(self._seal)

    @contextmanager
    def locked(self, *, wait: bool = True) -> Iterator[None]:
        """The system releases the lock if its holder dies. One that finishes removes it, so a waiter starts again."""
        path = self.folder.with_suffix(".lock")
        while True:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                try:
                    if _is_at(path, file.fileno()):
                        yield
                        return
                finally:
                    with suppress(OSError):
                        if _is_at(path, file.fileno()) and not path.stat().st_size:
                            path.unlink()
                    # Closing is not enough if the process has forked in the meantime.
                    fcntl.flock(file, fcntl.LOCK_UN)

    def store(self, package: Package, name: str) -> None:
        """The caller holds the lock."""
        self.remove()
        write(self.package, package.files, package.weights)
        (self.folder / "name").write_bytes(os.fsencode(name))
        self._seal.write_bytes(self._digest())

    def remove(self) -> None:
        """The caller holds the lock. The seal outlasts the package, so that what a kill leaves is known to be ours."""
        if self.folder.is_dir() and not self.folder.is_symlink():
            shutil.rmtree(self.package, ignore_errors=True)
            shutil.rmtree(self.folder)
        self.folder.unlink(missing_ok=True)

    def drop(self, last_use: float | None) -> bool:
        """Remove it, unless it has been locked or used since its `last_use` was read. It says whether it is gone."""
        with suppress(BlockingIOError), self.locked(wait=False):
            if self.last_use() == last_use:
                self.remove()
                return True
        return False


def _is_at(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def entries() -> dict[Entry, float | None]:
    """Each with its last use, the latest first. Those with none are unfinished, or only a lock, and come last."""
    try:
        paths = [*(cache_folder() / "packages").iterdir()]
    except FileNotFoundError:
        return {}
    found = {Entry(path.with_suffix("")) for path in paths if _ENTRY_OR_LOCK.fullmatch(path.name)}
    uses = {entry: entry.last_use() for entry in found if entry.is_ours()}
    return dict(sorted(uses.items(), key=lambda pair: (-(pair[1] or 0), pair[0].folder)))


def trim(limit: int | None) -> None:
    """Keep the latest entries that fit in `limit`, and drop the rest, with whatever killed writers left.

    One that is larger than the limit costs no other its place. Nor does one that cannot be dropped, so processes that
    trim together drop no more than one of them would.
    """
    total = 0
    for entry, last_use in entries().items():
        if last_use is not None:
            if limit is None:
                continue
            if (size := entry.size()) <= limit and (total := total + size) <= limit:
                continue
        with suppress(OSError):
            entry.drop(last_use)
