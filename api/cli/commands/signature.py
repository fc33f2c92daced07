"""A package's inputs and outputs, with their shapes in terms of the file's own names for dims."""

import re
from dataclasses import dataclass

from ...codegen.lower.inputs import NOT_LABELS
from ...codegen.package.manifest import spelled_type
from ...codegen.package.report import ReadBackEntry
from .folder import Folder

_NAME = re.compile(r"[a-z_]\w*")


@dataclass(frozen=True)
class Typed:
    name: str
    type: str


def signature(folder: Folder) -> tuple[list[Typed], list[Typed], dict[str, str]]:
    """An input's dim goes by the file's name for it, if it has one. Outputs are in terms of those."""
    report, inputs, outputs = folder.report, [], []
    labels: dict[str, str] = {}
    for entry, facts in zip(folder.inputs, report["inputs"], strict=True):
        axes = list(zip(facts["dims"], entry["shape"] or (), strict=True))
        labels |= {dim: dim if label in (None, *NOT_LABELS) else label for dim, label in axes if dim}
        shape = entry["shape"] and [labels.get(dim or "", label) for dim, label in axes]
        inputs.append(Typed(entry["name"], spelled_type({**entry, "shape": shape})))
    read_back = {dim: read for read in report["read_backs"] for dim in read["dims"]}
    meanings: dict[str, str] = {}

    def explained(size: str) -> str:
        for dim in _NAME.findall(size):
            if dim in read_back:
                meanings[dim] = f"a size read back from {source_of(read_back[dim])}"
            elif dim in report["derived_dims"] and dim not in meanings:
                meanings[dim] = explained(report["derived_dims"][dim])
        return _NAME.sub(lambda name: labels.get(name[0], name[0]), size)

    known = {*labels, *read_back, *report["derived_dims"], "min", "max"}
    for entry, sizes in zip(folder.outputs, report["output_shapes"], strict=True):
        shape = entry["shape"]
        if sizes is not None:  # What a branch or a loop decides stays as the manifest has it.
            pairs = zip(sizes, shape, strict=True)
            shape = [explained(size) if known.issuperset(_NAME.findall(size)) else own for size, own in pairs]
        outputs.append(Typed(entry["name"], spelled_type({**entry, "shape": shape})))
    return inputs, outputs, meanings


def source_of(read: ReadBackEntry) -> str:
    node = read["node"]
    return f"node {node['name']} ({node['op_type']})" if node else f"input {read['value']}"
