"""Compiled kernels, and the folder in which a package keeps them: `machine_code/sm_90/` and so on."""

import gzip
import hashlib
import json
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..execution import tuning
from ..manifest import checksum

FOLDER, FORMAT_VERSION = "machine_code", 1
_RECORD, _SUFFIX = "build.json", ".kernel"

StoredBucket = tuple[str, bool, Sequence[int]]
"""The name of a `forward`, whether its indices are wide, and its capacities."""


@dataclass(frozen=True)
class MachineCode:
    """All that it takes to launch one variant of a kernel. Nothing in it needs the Triton that compiled it."""

    name: str
    warps: int
    shared_bytes: int
    parameters: Mapping[str, Any]
    """Triton's type for each, such as "*fp16" or "constexpr", or a list of them for a tuple."""
    descriptors: Sequence[Mapping[str, Any]]
    """How it expects each TMA descriptor to be encoded."""
    cubin: bytes = field(repr=False)


@dataclass(frozen=True)
class Build:
    """What `onnx2triton build` made for one architecture."""

    num_sms: int
    """Tiles were chosen for a card with this many."""
    triton_version: str
    ranges: Mapping[str, Sequence[int]]
    """The least and the greatest size of each dim."""
    sources: Mapping[str, str]
    """The digest of each file that it was made from."""
    buckets: Sequence[StoredBucket]
    floors: Sequence[StoredBucket]
    keys: Sequence[str]


def source_digests(package: Path, generated: Iterable[str]) -> dict[str, str]:
    """Of the files that decide which kernels a package launches."""
    names = (name for name in (*generated, tuning.FILE) if name.endswith((".py", tuning.FILE)))
    return {name: digest((package / name).read_bytes()) for name in names if (package / name).exists()}


def digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


class NotBuiltError(RuntimeError):
    """A call would have to compile, and may not."""

    def __init__(self, kernel: str, capability: int) -> None:
        super().__init__(kernel, capability)
        self.kernel, self.capability = kernel, capability

    def explained(self, dims: Mapping[str, int]) -> ValueError:
        sizes = ", ".join(f"{name}={size}" for name, size in dims.items())
        call, ranges = (f"a call with {sizes}", " for ranges that hold those sizes") if dims else ("this call", "")
        return ValueError(
            f"{call} would have to compile {self.kernel}, and the model was loaded with jit=False;"
            f" run `onnx2triton build --arch sm_{self.capability}`{ranges}"
        )


class DamagedCodeError(ValueError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"cannot use {path}: {cause}; run `onnx2triton build` again, or delete {path.parent}")


class Store:
    """A package's machine code for one architecture. Each kernel has a file, named by its key."""

    def __init__(self, package: Path, capability: int) -> None:
        self.folder, self.capability = package / FOLDER / f"sm_{capability}", capability

    @staticmethod
    def all_of(package: Path) -> "list[Store]":
        numbers = (path.name.removeprefix("sm_") for path in package.glob(f"{FOLDER}/sm_*"))
        return [Store(package, capability) for capability in sorted(map(int, filter(str.isdecimal, numbers)))]

    def keys(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(f"*{_SUFFIX}"))

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.folder.iterdir())

    def read(self, key: str) -> MachineCode | None:
        """The driver trusts a cubin, so gzip's checksum comes first."""
        path = self.folder / f"{key}{_SUFFIX}"
        try:
            header, _, cubin = gzip.decompress(path.read_bytes()).partition(b"\n")
            fields = json.loads(header)
            if fields.pop("key") == key:
                return MachineCode(**fields, cubin=cubin)
        except FileNotFoundError:
            return None
        except (gzip.BadGzipFile, EOFError, ValueError, zlib.error):
            raise DamagedCodeError(path, "it is damaged or cut short") from None
        except OSError as error:
            raise DamagedCodeError(path, str(error.strerror)) from None
        raise DamagedCodeError(path, "it holds another kernel")

    def write(self, key: str, code: MachineCode) -> None:
        header = {name: value for name, value in vars(code).items() if name != "cubin"} | {"key": key}
        self._replace(f"{key}{_SUFFIX}", gzip.compress(json.dumps(header).encode() + b"\n" + code.cubin, 6, mtime=0))

    def read_build(self) -> Build | None:
        path, cause = self.folder / _RECORD, "it is damaged"
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("format_version")) != FORMAT_VERSION:
                cause = f"it has format {version}, and this package reads {FORMAT_VERSION}"
            elif content.pop("checksum") == checksum(content):
                return Build(**content)
        except FileNotFoundError:
            return None
        except OSError as error:
            cause = str(error.strerror)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise DamagedCodeError(path, cause)

    def write_build(self, build: Build) -> None:
        """Its kernels are stored already. Any others go."""
        content = asdict(build)
        content |= {"checksum": checksum(content), "format_version": FORMAT_VERSION}
        self._replace(_RECORD, json.dumps(content, sort_keys=True).encode() + b"\n")
        for key in {*self.keys()}.difference(build.keys):
            (self.folder / f"{key}{_SUFFIX}").unlink()

    def _replace(self, name: str, content: bytes) -> None:
        """A reader sees the whole file or none. A package that has been deleted is not made again."""
        for folder in self.folder.parent, self.folder:
            folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
            Path(scratch, name).write_bytes(content)
            Path(scratch, name).replace(self.folder / name)
