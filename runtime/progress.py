"""A progress bar, for a package that depends on no library for one. A session's own compile draws it too."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO, TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 2.0
WIDTH = 20


@contextmanager
def progress(label: str, count: int) -> Iterator[Callable[[int], None]]:
    """A function to call with how many steps are done.

    The bar shows only on a terminal, once the wait is noticeable, and is wiped at the end.
    """
    if not _is_terminal(sys.stderr):
        yield lambda done: None
        return
    bar = _Bar(sys.stderr, label, count)
    timer = threading.Timer(QUIET_SECONDS, bar.show)  # One step may take all the time.
    if QUIET_SECONDS:
        timer.start()
    else:
        bar.show()
    try:
        yield bar.advance
    finally:
        timer.cancel()
        bar.close()


def with_progress(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    with progress(label, count) as advance:
        for done, item in enumerate(items, 1):
            advance(done)
            yield item


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # A program may have replaced it, or closed it.
        return False


class _Bar:
    def __init__(self, stream: TextIO, label: str, count: int) -> None:
        self._stream, self._label, self._count = stream, label, count
        self._done, self._line, self._is_closed = 0, "", False
        self._lock = threading.Lock()

    def show(self) -> None:
        with self._lock:
            if not self._is_closed:
                self._draw()

    def advance(self, done: int) -> None:
        with self._lock:
            self._done = done
            if self._line:
                self._draw()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._line:
                self._write(f"\r{' ' * len(self._line)}\r")

    def _draw(self) -> None:
        filled = "#" * (WIDTH * self._done // max(self._count, 1))
        line = f"onnx2triton: {self._label} [{filled:{WIDTH}}] {self._done}/{self._count}"
        self._line = line[: self._columns() - 1]  # A line that wraps cannot be drawn over.
        self._write(f"\r{self._line}")

    def _columns(self) -> int:
        with suppress(OSError, ValueError):
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 80

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):  # The work goes on when the terminal is gone.
            print(text, end="", file=self._stream, flush=True)
