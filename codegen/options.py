"""What a user can ask of a compilation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

from .errors import CompileError
from .ir.tensors import Origin

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True)
class Options:
    precision: str = "fp32"
    dims: Mapping[str, int] = field(default_factory=dict)
    consts: Mapping[str, Any] = field(default_factory=dict)
    keep_fp32: Sequence[str] = ()
    """Shell patterns for the names or operators of the nodes that `precision` leaves alone. It may be just one."""

    def __post_init__(self) -> None:
        patterns = [self.keep_fp32] if isinstance(self.keep_fp32, str) else self.keep_fp32
        if not (isinstance(patterns, Collection) and all(isinstance(pattern, str) for pattern in patterns)):
            raise CompileError(f"keep_fp32 must be a pattern or a list of patterns, not {patterns!r}")
        object.__setattr__(self, "keep_fp32", sorted(set(patterns)))
        if self.precision not in PRECISIONS:
            raise CompileError(f"the precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        for name, size in self.dims.items():
            if isinstance(size, bool) or not isinstance(size, Integral) or size < 0:
                raise CompileError(f"dim {name!r} must be a whole number from 0 up, not {size!r}")
        object.__setattr__(self, "dims", {name: int(size) for name, size in self.dims.items()})

    def kept(self, nodes: Sequence[Origin]) -> set[Origin]:
        """The nodes that `keep_fp32` names. A pattern that names none is a mistake."""
        found: set[Origin] = set()
        for pattern in self.keep_fp32:
            named = [node for node in nodes if fnmatchcase(node.label, pattern) or node.op_type == pattern]
            if not named:
                raise CompileError(
                    f"--keep-fp32 {pattern!r} matches no node; give an operator, or a whole name with * for any text"
                )
            found.update(named)
        return found
