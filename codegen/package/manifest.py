"""The files of a package, other than its weights."""

import hashlib
import json
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np

from .. import library
from ..emit import Emitted
from ..emit.layout import filled
from ..frontend.read import OnnxModel
from ..ir.dtypes import DType
from ..ir.program import Port, Program
from ..names import Namer, printable
from ..options import Options
from ..plan import Plan
from .input_sizes import InputSizes
from .outputs import cache_entries, output_entries
from .report import REPORT, Report

GENERATOR = "onnx2triton"
FORMAT_VERSION = 2
MANIFEST = "manifest.json"
MAX_UNPACKED = 4
"""An example call names each output if there are no more than this."""
MAX_SPELLED_INPUTS = 10

_INIT = '''"""An ONNX model, compiled to Triton kernels by onnx2triton.

Import this package, and call it:

    model = load()  # or load("cuda:1"), or load("cpu")
{call}

Inputs:
{inputs}

Outputs:
{outputs}

Inputs go by position or by name. NumPy arrays in give NumPy arrays out, and torch tensors give torch tensors.
`model.run(None, feed)` takes the same inputs as a dictionary, as onnxruntime does.
`model.warmup` prepares shapes ahead of use, `model.enqueue` does not wait, and `model.close` or `with` frees memory.
`model.stateful` keeps a decoder's caches, or any other state, on the device between calls.
"""

import torch

from .runtime.importing import import_afresh

_code = import_afresh(__name__)  # After a new compile or an edit, `importlib.reload` of this package takes it in.

from .runtime.model import Model  # noqa: E402

__all__ = ["Model", "load"]


def load(device: str | torch.device | None = None, *, jit: bool = True) -> Model:
    """The model on `device`, such as "cuda:1" or "cpu". The default is the GPU, or Triton's interpreter with none.

    Without `jit`, a call is an error if it needs a kernel that `onnx2triton build` has not stored here.
    """
    return Model(_code, device, jit=jit)
'''
_STAMP = '\n\nCODE_STAMP = "{}"  # `load` checks that the manifest has the same, so keep this line when you edit.\n'


def package_files(model: OnnxModel, options: Options, plan: Plan, emitted: Emitted, report: Report) -> dict[str, str]:
    """The text of each file, by its path inside the package."""
    program, code = plan.program, {"model.py": emitted.model, "fused.py": emitted.fused}
    stamp = _checksum(code)[:16]
    files = {name: text + _STAMP.format(stamp) for name, text in code.items()}
    files |= {"__init__.py": _init(program, emitted), "py.typed": "", REPORT: json.dumps(report, indent=1) + "\n"}
    files |= library.files_for(code)
    sizes = InputSizes(program)
    inputs = [
        described(argument.port)
        | {"fixed_shape": sizes.fixed_shape(argument), "least": sizes.least_sizes(argument)}
        | {"parameter": parameter, "default": emitted.defaults.get(argument.port.name)}
        for argument, parameter in zip(program.arguments, emitted.parameters, strict=True)
    ]
    outputs = zip(program.outputs, output_entries(plan), strict=True)
    manifest = {
        "generator": GENERATOR,
        "generator_version": metadata.version(GENERATOR),
        "format_version": FORMAT_VERSION,
        "source_sha256": model.sha256,
        "code_stamp": stamp,
        "weights_id": emitted.weights_digest,
        "weights_layout": _checksum({name: (str(w.dtype.storage), w.shape) for name, w in emitted.weights.items()}),
        "weight_aliases": emitted.weight_aliases,
        "options": {
            "precision": options.precision,
            "dims": dict(sorted(options.dims.items())),
            "consts": {name: np.asarray(options.consts[name]).tolist() for name in sorted(options.consts)},
            "keep_fp32": options.keep_fp32,
        },
        "inputs": inputs,
        "outputs": [described(port) | more for (port, _), more in outputs],
        "shapes": {
            "inputs": [each["dims"] for each in report["inputs"]],
            "derived": report["derived_dims"],
            "outputs": report["output_shapes"],
        },
        "caches": cache_entries(program),
        "reads_back": program.reads_back,
        "data_dims": emitted.data_dims,
        "checks": emitted.checks,
        "metadata": model.metadata,
        "files": {path: digest(text.encode()) for path, text in files.items()},
    }
    return files | {MANIFEST: json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=2) + "\n"}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(content: object) -> str:
    """As `runtime/manifest.py` computes it."""
    return digest(json.dumps(content, sort_keys=True).encode())


def described(port: Port) -> dict[str, Any]:
    """Its entry in the manifest."""
    dtype = DType(port.onnx_type)
    shape = port.shape if port.has_rank else None
    containers = {"sequence": port.is_sequence, "optional": port.is_optional}
    labels = {key: each for key, each in (("strings", port.strings), ("keys", port.keys)) if each is not None}
    entry = {"name": port.name, "dtype": str(dtype), "storage": str(dtype.storage), "shape": shape}
    return entry | containers | labels


def spelled_type(entry: Mapping[str, Any]) -> str:
    """That of an input or output in the manifest."""
    if "keys" in entry:
        return f"a list of dictionaries, each with a float for {len(entry['keys'])} labels"
    dtype = "string" if "strings" in entry else entry["dtype"]
    shape = "..." if entry["shape"] is None else ", ".join("?" if dim is None else str(dim) for dim in entry["shape"])
    return f"{'a list of ' * entry['sequence']}{dtype}[{shape}]{', or None' * entry['optional']}"


def example_call(program: Program, emitted: Emitted) -> str:
    """An input that has a default goes only by name, so it is left out."""
    given = zip(program.arguments, emitted.parameters, strict=True)
    required = [parameter for argument, parameter in given if not argument.default]
    namer = Namer([*required, "model"])
    if len(required) > MAX_SPELLED_INPUTS:
        required = [*required[: MAX_SPELLED_INPUTS // 2], "...", required[-1]]
    results = [namer.fresh(port.name, "output") for port, _ in program.outputs]
    return f"{', '.join(results) if 0 < len(results) <= MAX_UNPACKED else 'outputs'} = model({', '.join(required)})"


def _init(program: Program, emitted: Emitted) -> str:
    def row(port: Port, parameter: str | None = None) -> str:
        alias = f" (or {parameter})" if parameter not in (None, port.name) else ""
        default = ", which has a default" * (parameter is not None and port.name in emitted.defaults)
        return printable(f"    {port.name}{alias}: {spelled_type(described(port))}{default}")

    return _INIT.format(
        call="\n".join(filled(example_call(program, emitted), "    ")),
        inputs="\n".join(map(row, [argument.port for argument in program.arguments], emitted.parameters)) or "    none",
        outputs="\n".join(row(port) for port, _ in program.outputs) or "    none",
    )
