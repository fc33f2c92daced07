"""What a package needs of its machine. Each message says what is missing, and what to do."""

import os
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import triton

OLDEST_TRITON, FIRST_UNKNOWN_TRITON = (3, 6), (4, 0)
OLDEST_CAPABILITY = 80


def require_triton(version: str) -> None:
    if not OLDEST_TRITON <= tuple(map(int, version.split(".")[:2])) < FIRST_UNKNOWN_TRITON:
        wanted = "triton>={}.{},<{}.{}".format(*OLDEST_TRITON, *FIRST_UNKNOWN_TRITON)
        raise ImportError(f"this model cannot run with Triton {version}; install {wanted!r}, and a torch that takes it")


def require_card(name: str, capability: int) -> None:
    if capability < OLDEST_CAPABILITY:
        raise ValueError(
            f"the {name} is sm_{capability}, and kernels need sm_{OLDEST_CAPABILITY} or newer;"
            " use another GPU, or load on 'cpu' for Triton's interpreter"
        )


@contextmanager
def explaining_setup() -> Iterator[None]:
    """Explain a failure of Triton's build. Nothing is checked ahead, as a full cache needs no compiler or headers."""
    try:
        yield
    except Exception as error:
        if advice := _cache_advice(error) or _compiler_advice(error):
            raise RuntimeError(advice) from None
        raise


def _cache_advice(error: Exception) -> str | None:
    folder = Path(triton.knobs.cache.dir)
    try:
        if isinstance(error, OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as cause:
        return f"Triton cannot write to its cache, {folder} ({cause.strerror}); set TRITON_CACHE_DIR to another folder"
    return None


def _compiler_advice(error: Exception) -> str | None:
    if isinstance(error, triton.TritonError):
        return None
    chosen = os.environ.get("CC")
    if not any(map(shutil.which, [chosen] if chosen else ["gcc", "clang"])):
        missing = f"CC names {chosen!r}, which is not there" if chosen else "there is none"
        return f"Triton needs a C compiler to launch kernels, and {missing}; install gcc, or set CC to a compiler"
    if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        return f"Triton needs Python's headers to launch kernels; install them, which on Debian or Ubuntu is {package}"
    return None


require_triton(triton.__version__)
