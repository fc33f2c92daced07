"""What a user can ask of a compilation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .errors import CompileError

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True)
class Options:
    precision: str = "fp32"
    dims: Mapping[str, int] = field(default_factory=dict)
    consts: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise CompileError(f"the precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        for name, size in self.dims.items():
            if isinstance(size, bool) or not isinstance(size, int) or size < 0:
                raise CompileError(f"dim {name!r} must be a whole number from 0 up, not {size!r}")
