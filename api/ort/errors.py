"""Errors that both an `except` for ours and one for onnxruntime's will catch."""

import functools
import sys
from typing import Any

from ..codegen.errors import CompileError

EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"
"""The module in which onnxruntime keeps its errors."""

Kind = type[Exception]

KINDS: dict[str, Kind] = {
    name: type(name, (Exception,), {"__module__": __name__})
    for name in (
        "DeviceReset EPFail EngineError Fail InvalidArgument InvalidGraph InvalidProtobuf ModelLoadCanceled ModelLoaded"
        " ModelRequiresCompilation NoModel NoSuchFile NotFound NotImplemented RuntimeException"
    ).split()
}

# Which of these onnxruntime raises depends on the operator that notices, so ours is each of them.
REFUSED = "Fail", "InvalidGraph", "InvalidArgument", "NotImplemented"
FAILED = "InvalidArgument", "Fail", "RuntimeException"

OF_A_CALL = TypeError, ValueError, IndexError, CompileError


def also(error: Exception, *kinds: str | Kind) -> Exception:
    """The same error, as an instance of these kinds too. A name is that of one of onnxruntime's."""
    own, had = getattr(error, "_kinds", (type(error), ()))
    return _made(own, tuple(dict.fromkeys((*had, *kinds))), error.args, vars(error)).with_traceback(error.__traceback__)


def of_run(error: Exception) -> Exception:
    """One of `OF_A_CALL`, as `run` raises it."""
    return also(error, "InvalidArgument", RuntimeError) if isinstance(error, TypeError) else also(error, *FAILED)


def misuse(message: str, own: Kind = ValueError) -> Exception:
    """Outside of loading and `run`, onnxruntime raises `RuntimeError` for nearly everything."""
    return also(own(message), RuntimeError)


def unsupported(message: str) -> Exception:
    """For an option that would change the results, and that cannot be honoured."""
    return also(CompileError(message), "NotImplemented", "Fail", NotImplementedError)


def _made(own: Kind, kinds: tuple[str | Kind, ...], args: tuple[Any, ...], state: dict[str, Any]) -> Exception:
    bases: list[Any] = [own, *(KINDS[kind] if isinstance(kind, str) else kind for kind in kinds)]
    # Only a program that has imported the real one can be waiting for its classes.
    bases += [getattr(sys.modules.get(EXTENSION), kind, KINDS[kind]) for kind in kinds if isinstance(kind, str)]
    joined = _joined(*bases)
    error = joined.__new__(joined, *args)
    vars(error).update(state, _kinds=(own, kinds))
    return error


@functools.cache
def _joined(*bases: Kind) -> Kind:
    needed = [base for base in bases if not any(other is not base and issubclass(other, base) for other in bases)]
    members = {"__module__": bases[0].__module__, "__reduce__": _reduced}
    return type(bases[0].__name__, tuple(dict.fromkeys(needed)), members)


def _reduced(error: Any) -> tuple[Any, ...]:
    """Pickle cannot find the class by its name, and a pool of workers must be able to send the error back."""
    return _made, (*error._kinds, error.args, vars(error))
