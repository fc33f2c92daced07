"""Which launches share their machine code, and the key that it is stored under.

Triton's own key changes with its version, and takes a parse of every function. This one covers the text of a kernel and
of all that it calls, its constants, its options and the chip.
"""

import functools
import hashlib
import inspect
from collections.abc import Hashable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
import triton.language as tl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from ..execution.recorder import KernelLaunch
from . import ptx
from .machine_code import FORMAT_VERSION

_LIBRARIES = ("builtins", "math", "numpy", "torch", "triton")
"""What comes from these goes by its name alone."""


def compiler_options(launch: KernelLaunch) -> dict[str, Any]:
    """Whether a kernel starts early is decided at its launch."""
    return {name: value for name, value in launch.options.items() if name != "launch_pdl"}


def variant_of(launch: KernelLaunch) -> Hashable:
    """It is equal for launches that one compiled kernel serves, and quick to work out."""
    return _variant((launch.kernel, launch.args, *sorted(compiler_options(launch).items())))


def _variant(argument: Any) -> Hashable:
    match argument:
        case tuple():
            return tuple(map(_variant, argument))
        case torch.Tensor():
            return str(argument.dtype)
        case TensorDescriptor() | GluonDescriptor():
            return "descriptor", str(argument.base.dtype), *argument.block_shape
        case tl.constexpr():
            return "constexpr", _variant(argument.value)
        case tl.dtype():
            return str(argument)
    return _Source(argument) if _has_source(argument) else repr(argument)


def key_of(variant: Hashable, capability: int) -> str:
    return hashlib.sha256(repr((FORMAT_VERSION, ptx.DIGEST, capability, variant)).encode()).hexdigest()[:40]


def _has_source(value: Any) -> bool:
    """Whether Triton compiles or evaluates it from its text."""
    return callable(value) and hasattr(value, "src") and hasattr(value, "fn")


class _Source:
    """A function that compares by its identity, and prints as a digest of all that it depends on."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __hash__(self) -> int:
        return id(self._function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and other._function is self._function

    def __repr__(self) -> str:
        return _digest(self)


@functools.cache
def _digest(source: _Source) -> str:
    return hashlib.sha256("\n".join(_described(source._function, set())).encode()).hexdigest()


def _described(value: Any, seen: set[int], attributes: tuple[str, ...] = ()) -> Iterator[str]:
    """`attributes` are the names that the function which mentions it might look up in a module."""
    if isinstance(value, ModuleType):
        if value.__name__.partition(".")[0] not in _LIBRARIES:
            members = (vars(value)[name] for name in attributes if name in vars(value))
            for member in members:
                if not (isinstance(member, ModuleType) and id(member) in seen):
                    yield from _described(member, seen | {id(value)}, attributes)
    elif isinstance(value, tl.constexpr):
        yield from _described(value.value, seen)
    elif not callable(value):
        yield repr(_variant(value))
    elif getattr(value, "__module__", "").partition(".")[0] in _LIBRARIES:
        yield value.__name__
    elif id(value) not in seen:
        seen.add(id(value))
        yield value.src if _has_source(value) else inspect.getsource(value)
        if isinstance(function := getattr(value, "fn", value), FunctionType):
            names, scope = tuple(sorted(_names(function.__code__))), function.__globals__
            captured = (cell.cell_contents for cell in function.__closure__ or ())
            for each in (*(scope[name] for name in names if name in scope), *(function.__defaults__ or ()), *captured):
                yield from _described(each, seen, names)


def _names(code: CodeType) -> set[str]:
    """With those of its comprehensions."""
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))
