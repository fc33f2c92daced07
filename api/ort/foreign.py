"""Reading onnxruntime's own options, where a program that imports both libraries gives them to our session.

They do not show the tensors, dims and adapters that were added to them. So they are given to a session of onnxruntime's
on a model that computes nothing, and what becomes of that model tells.
"""

import dataclasses
import functools
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..forking import fork_safe_lock
from .errors import unsupported
from .options import ADAPTERS, FOLDER, RunOptions, SessionOptions
from .providers import CPU

_OWN = "onnx2triton probe"
"""A name that no model has."""
_BORROWING = fork_safe_lock()
"""Threads may share one set of options, and probing changes it for a moment."""


def is_real(given: object, name: str) -> bool:
    """Whether it is an instance of onnxruntime's class of this name."""
    return any(each.__name__ == name and each.__module__.startswith("onnxruntime.") for each in type(given).__mro__)


def session_options(real: Any, keys: Iterable[str]) -> SessionOptions:
    """With its fields, and its configuration entries of these keys."""
    options = SessionOptions()
    with _BORROWING:
        for field in dataclasses.fields(options):
            if not field.name.startswith("_") and hasattr(real, field.name):
                setattr(options, field.name, getattr(real, field.name))
        for key in keys:
            with suppress(RuntimeError):
                options.add_session_config_entry(key, real.get_session_config_entry(key))
    return options


def add_overrides(
    real: Any, options: SessionOptions, inputs: Iterable[onnx.ValueInfoProto], weights: list[str]
) -> None:
    """Add to `options` what `real` has for these inputs' dims and for these weights."""
    dims = {(dim.dim_param, dim.denotation) for each in inputs for dim in each.type.tensor_type.shape.dim}
    labels, denotations = (sorted({*filter(None, each)}) for each in zip(("", ""), *dims, strict=True))
    sizes = helper.make_tensor_value_info(f"{_OWN} sizes", TensorProto.FLOAT, [*labels, *[None] * len(denotations)])
    for dim, denotation in zip(sizes.type.tensor_type.shape.dim[len(labels) :], denotations, strict=True):
        dim.denotation = denotation
    with tempfile.TemporaryDirectory() as folder, _BORROWING, _confined(real, folder, options._entries.get(FOLDER)):
        # A side file that the options do not know makes them fail if they hold files in memory.
        path, model = Path(folder, "probe.onnx"), _probe([sizes], weights)
        onnx.save(model, path, save_as_external_data=True, location=_OWN, size_threshold=1024)
        try:
            session = _session(str(path), real)
        except Exception as error:  # Its errors have no common base.
            raise unsupported(
                "these SessionOptions are onnxruntime's own, and hold something that cannot be read from them, such as"
                " external initializers; make them with onnx2triton.SessionOptions"
            ) from error
        (found,) = (each.shape for each in session.get_inputs())
        empty = np.empty([size if isinstance(size, int) else 0 for size in found], np.float32)
        feed = {sizes.name: sys.modules["onnxruntime"].OrtValue.ortvalue_from_numpy(empty)}
        values = session.run_with_ort_values(weights, feed) if weights else []
    options._initializers = {name: each for name, each in zip(weights, values, strict=True) if each.shape() != [0]}
    fixed = [*zip([*labels, *denotations], found, strict=True)]
    options._dims = {name: size for name, size in fixed[: len(labels)] if isinstance(size, int)}
    options._denoted_dims = {name.lower(): size for name, size in fixed[len(labels) :] if isinstance(size, int)}


def run_options(real: Any) -> RunOptions:
    if real.terminate:
        return RunOptions(terminate=True)
    try:
        _bare_session().run(None, {}, real)  # An adapter is fed to it, under names that it does not have.
    except Exception as error:
        raise unsupported(ADAPTERS) from error
    return RunOptions()


def _probe(inputs: list[onnx.ValueInfoProto], weights: list[str]) -> onnx.ModelProto:
    """A model whose weights are empty, and are its outputs."""
    tensors = [numpy_helper.from_array(np.zeros(0, np.float32), name) for name in weights]
    tensors.append(numpy_helper.from_array(np.zeros(256, np.float32), _OWN))
    outputs = [helper.make_tensor_value_info(each.name, TensorProto.FLOAT, None) for each in tensors]
    graph = helper.make_graph([], _OWN, inputs, outputs, tensors)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def _session(model: str | bytes, options: Any) -> Any:
    return sys.modules["onnxruntime"].InferenceSession(model, options, [CPU], enable_fallback=0)


@functools.cache
def _bare_session() -> Any:
    options = sys.modules["onnxruntime"].SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return _session(_probe([], []).SerializeToString(), options)


@contextmanager
def _confined(real: Any, folder: str, own_folder: str | None) -> Iterator[None]:
    """The options write and log nothing meanwhile, and look for side files in `folder`."""

    def apply(fields: dict[str, Any], side_files: str | None) -> None:
        for name, value in fields.items():
            setattr(real, name, value)
        if own_folder:
            real.add_session_config_entry(FOLDER, side_files)

    quiet = {"optimized_model_filepath": "", "enable_profiling": False, "log_severity_level": 4}
    before = {name: getattr(real, name) for name in quiet}
    apply(quiet, folder)
    try:
        yield
    finally:
        apply(before, own_folder)
