"""What a package needs of its machine. Each message says what is missing, and what to do."""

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
    """Explain a failure of Triton's build. Nothing is checked ahead, as a full cache need not be writable."""
    try:
        yield
    except OSError:
        folder = Path(triton.knobs.cache.dir)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as cause:
            raise RuntimeError(
                f"Triton cannot write to its cache, {folder} ({cause.strerror}); set TRITON_CACHE_DIR to another folder"
            ) from None
        raise


require_triton(triton.__version__)
