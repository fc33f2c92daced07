"""How long a session's calls take, for `end_profiling` and for the last lines of `onnx2triton run`."""

import json
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

watchers: list[Callable[["Usage"], None]] = []
"""Each is told of every session that has loaded."""


class Usage:
    """Times are in nanoseconds, by `time.perf_counter_ns`."""

    def __init__(self, title: str, profile_prefix: str | None) -> None:
        self.title, self.calls, self.call_time, self.load_time = title, 0, 0, 0
        self.profile_start = 0 if profile_prefix is None else time.time_ns()
        self._start, self._prefix = time.perf_counter_ns(), profile_prefix
        self._events: list[dict[str, Any]] = []

    def loaded(self) -> None:
        self.load_time = time.perf_counter_ns() - self._start
        self._events.append(self._event("session_initialization", self._start, self.load_time))
        for watcher in watchers:
            watcher(self)

    def called(self, start: int) -> None:
        duration = time.perf_counter_ns() - start
        self.calls += 1
        self.call_time += duration
        if self._prefix is not None:
            self._events.append(self._event("model_run", start, duration))

    def _event(self, name: str, start: int, duration: int) -> dict[str, Any]:
        """In the format of Chrome's traces."""
        times = {"ts": (start - self._start) // 1000, "dur": duration // 1000}
        return {"cat": "Session", "name": name, "ph": "X", "pid": os.getpid(), "tid": threading.get_native_id()} | times

    def end_profile(self) -> str:
        """Write the trace and give its file's name, if one is being kept."""
        if self._prefix is None:
            return ""
        name, self._prefix = f"{self._prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json", None
        Path(name).write_text(json.dumps([event | {"args": {}} for event in self._events], indent=1))
        return name
