"""What a user can ask of a compilation."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

from .errors import CompileError
from .ir.tensors import Origin
from .limits import MAX_ELEMENTS

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True)
class Options:
    precision: str = "fp32"
    dims: Mapping[str, int] = field(default_factory=dict)
    consts: Mapping[str, Any] = field(default_factory=dict)
    keep_fp32: Sequence[str] = ()
    """Shell patterns for the names or operators of the nodes that `precision` leaves alone. It may be just one."""

    def __post_init__(self) -> None:
        if not (isinstance(self.precision, str) and self.precision in PRECISIONS):
            raise CompileError(f"the precision must be one of {', '.join(PRECISIONS)}, not {_shown(self.precision)}")
        dims = {name: _extent(name, size) for name, size in _by_name("dims", self.dims).items()}
        object.__setattr__(self, "dims", dims)
        object.__setattr__(self, "consts", _by_name("consts", self.consts))
        object.__setattr__(self, "keep_fp32", _patterns(self.keep_fp32))

    def kept(self, nodes: Sequence[Origin]) -> set[Origin]:
        """The nodes that `keep_fp32` names. A pattern that names none is a mistake."""
        found: set[Origin] = set()
        for pattern in self.keep_fp32:
            named = [node for node in nodes if fnmatchcase(node.label, pattern) or node.op_type == pattern]
            if not named:
                raise CompileError(
                    f"--keep-fp32 {pattern!r} matches no node; give an op_type, or a node's name with * as a wildcard"
                )
            found.update(named)
        return found


def _by_name(option: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Sequence) and not given:
        return {}
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise CompileError(f"{option} must be a mapping from names to values, not {_shown(given)}")
    return dict(given)


def _extent(name: str, size: object) -> int:
    if isinstance(size, bool) or not isinstance(size, Integral) or not 0 <= int(size) <= MAX_ELEMENTS:
        raise CompileError(f"dim {name!r} must be a whole number from 0 to 2**63 - 1, not {_shown(size)}")
    return int(size)


def _patterns(given: object) -> list[str]:
    patterns = [given] if isinstance(given, str) else given
    with suppress(TypeError):  # An array with no axes passes for a collection.
        if isinstance(patterns, Collection) and all(isinstance(pattern, str) for pattern in patterns):
            return sorted(set(patterns))
    raise CompileError(f"keep_fp32 must be a pattern or a list of patterns, not {_shown(given)}")


def _shown(value: object) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # Python will not spell an integer of thousands of digits.
        return f"this {type(value).__name__}"
