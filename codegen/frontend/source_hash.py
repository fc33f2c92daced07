"""The SHA-256 of a model's file, followed by the tensors that it keeps in side files."""

import hashlib
import threading
from contextlib import suppress

from ..errors import CompileError
from ..ir.dtypes import Array
from ..ir.paging import release, row_major_bytes


class SourceHash:
    """Side files take about a second a gigabyte, so they are hashed on demand, or by a thread during the compile."""

    def __init__(self, content: bytes) -> None:
        self._of_file = hashlib.sha256(content)
        self._side_tensors: list[Array] = []
        self._result = ""
        self._hashing = threading.Lock()

    def add(self, side_tensor: Array) -> None:
        self._side_tensors.append(side_tensor)

    def start(self) -> None:
        def work() -> None:
            with suppress(CompileError):  # Whoever asks for the result meets the error again.
                self.hexdigest()

        if self._side_tensors and not self._result:
            threading.Thread(target=work, name="onnx2triton source hash", daemon=True).start()

    def hexdigest(self) -> str:
        with self._hashing:
            if not self._result:
                digest = self._of_file.copy()
                for tensor in self._side_tensors:
                    release(tensor)  # This refuses a file that was cut short, which would crash the read.
                    for chunk in row_major_bytes(tensor, tensor.dtype):
                        digest.update(chunk)
                self._result = digest.hexdigest()
        return self._result
