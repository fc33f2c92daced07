"""A generated package, as the commands see it. They run it with its own runtime, so that edits to that count too."""

import importlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ...codegen.errors import CompileError
from ...codegen.ir.dtypes import Array
from ...codegen.package.manifest import digest
from ...codegen.package.report import REPORT, Report
from ...loading import import_package, is_package
from ...runtime.manifest import COMMON_KEYS, read_manifest
from .listing import Listing

Entry = Mapping[str, Any]
"""An input or output, as the manifest describes it."""
Feed = Mapping[str, Array]

REPORT_VERSIONS = (1, 2)


class Folder:
    def __init__(self, path: Path) -> None:
        if not is_package(path):
            hint = f"; make one with `compile {path} -o pkg`" if path.is_file() else ""
            raise CompileError(f"{path} is not a generated package{hint}")
        self.path = path
        try:
            self.manifest = read_manifest(path, COMMON_KEYS)
        except ValueError as error:
            raise CompileError(str(error)) from None
        self.report = self._report()
        if self.report["format_version"] == 1:
            self._upgrade_report()
        self.inputs: list[Entry] = self.manifest["inputs"]
        self.outputs: list[Entry] = self.manifest["outputs"]

    def _report(self) -> Report:
        text, cause = self.text(REPORT), "it is damaged"
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            report: Report = json.loads(text)
            if report["format_version"] not in REPORT_VERSIONS:
                cause = f"it has format {report['format_version']}, and this release reads up to {REPORT_VERSIONS[-1]}"
            elif digest(text.encode()) == self.manifest["files"][REPORT]:
                return report
        raise CompileError(f"cannot use {self.path / REPORT}: {cause}; compile the model again, with --force")

    def _upgrade_report(self) -> None:
        """Format 1 has no layers, and leaves it to `model.py` to tell which functions a launch uses."""
        for entry in self.report["launches"]:
            entry["layer"] = None
        for entry, site in zip(self.report["launches"], self.listing.sites({}), strict=True):
            entry["functions"] = site.functions if site else {}

    def text(self, name: str) -> str:
        try:
            return (self.path / name).read_bytes().decode(errors="replace")
        except OSError as error:
            raise CompileError(f"cannot read {self.path / name}: {error.strerror}") from None

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of the files that `compile` wrote, as they are now."""
        return {name: digest(self.text(name).encode()) for name in self.manifest["files"]}

    @property
    def edited(self) -> list[str]:
        return [name for name, written in self.manifest["files"].items() if self.digests[name] != written]

    @cached_property
    def listing(self) -> Listing:
        return Listing(self.text("model.py"), self.report["launches"])

    def kernel_name(self, launch: int) -> str:
        entry = self.report["launches"][launch]
        launcher, functions = entry["launcher"], entry["functions"]
        epilogue = f" + {functions['epilogue'].replace('_epilogue', '')}" if "epilogue" in functions else ""
        return functions.get("kernel", launcher + epilogue)

    @cached_property
    def runtime(self) -> Any:
        """The package's own `runtime/introspect.py`, or what stands in for it."""
        if "runtime/introspect.py" in self.manifest["files"]:
            return self._module("runtime.introspect")
        from .release import ReleaseRuntime  # It imports torch.

        return ReleaseRuntime(self._module)

    def _module(self, name: str = "") -> Any:
        """The package, or a module in it."""
        with refusing(f"cannot import {self.path}"):
            return importlib.import_module(f".{name}", self._import_name)

    @cached_property
    def _import_name(self) -> str:
        return import_package(self.path.resolve()).__name__

    def device(self, name: str | None) -> Any:
        """The package's own `Device` for "cpu", "cuda" or "cuda:N". The default is the GPU if there is one."""
        import torch

        with refusing("cannot open the device"):
            return self.runtime.open_device(name or ("cuda" if torch.cuda.is_available() else "cpu"))

    def load(self, device: Any) -> Any:
        with refusing(f"cannot load {self.path}"):
            return self._module().load(device)


def cause_of(error: BaseException) -> str:
    """The cause of an error in code that is not ours, which may be a user's edit."""
    notes = getattr(error, "__notes__", [])
    while error.__cause__:
        error = error.__cause__
    is_refusal = type(error) in (ValueError, TypeError, IndexError) and not notes
    return ", ".join([str(error) if is_refusal else f"{type(error).__name__}: {error}", *notes])


@contextmanager
def refusing(context: str) -> Iterator[None]:
    """Whatever the package's code raises becomes a refusal."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"{context}: {cause_of(error)}") from error
