"""What the judge is given: a model, its inputs, and what is known of its values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from .protos import all_nodes, attribute_of, declare, make_model, nodes_for, outer_names, retyped, retyped_feed
from .settings import FLOAT16_FILE


class Selection(NamedTuple):
    """A part of a graph."""

    outputs: tuple
    runs: tuple
    cuts: tuple = ()
    """Values that are fed as inputs, in place of the nodes that compute them."""


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    """In float32, as the oracle runs it. So are the feeds."""
    feeds: list
    precision: str
    dims: dict
    exact: frozenset
    """The outputs that must match with no tolerance."""
    rounded: frozenset
    """The values that a right implementation may round."""
    kept_float32: frozenset
    is_repeatable: bool
    """Whether the same inputs must give the same bits."""

    @property
    def file(self):
        """The model that is compiled."""
        return retyped(self.model, np.float16, self.kept_float32) if self.precision == FLOAT16_FILE else self.model

    @property
    def file_feeds(self):
        return [retyped_feed(feed, np.float16) for feed in self.feeds] if self.precision == FLOAT16_FILE else self.feeds

    @property
    def options(self):
        return {"precision": "fp32" if self.precision == FLOAT16_FILE else self.precision, "dims": self.dims}

    def __str__(self):
        fixed = f", dims={self.dims}" if self.dims else ""
        return (
            f"{self.precision}, opset {self.model.opset_import[0].version}, {len(self.model.graph.node)} nodes{fixed}"
        )


def whole(graph):
    runs = [run for run, sizes in enumerate(graph.runs) if sizes == graph.runs[0] or not graph.settings.is_fixed]
    return Selection(tuple(value.name for value in graph.outputs), tuple(runs))


def case_of(graph, selection=None):
    selection = selection or whole(graph)
    nodes = nodes_for(graph.nodes, selection.outputs, selection.cuts)
    sources = [graph.values[name] for name in outer_names(nodes)]
    fed = [value for value in sources if not value.is_constant]
    constants = [value for value in sources if value.is_constant]
    outputs = [graph.values[name] for name in selection.outputs]

    inputs, dims = [], {}
    for value in fed:
        shape = [_declared_dim(graph, extent) for extent in value.extents]
        inputs.append(declare(value, shape))
        dims |= {dim: size for dim, size in zip(shape, value.arrays[0].shape, strict=True) if isinstance(dim, str)}

    model = make_model(nodes, inputs, [*map(declare, outputs)], constants, graph.opset)
    return Case(
        model=model,
        feeds=[{value.name: value.arrays[run] for value in fed} for run in selection.runs],
        precision=graph.settings.precision,
        dims=dims if graph.settings.is_fixed else {},
        exact=frozenset(value.name for value in outputs if value.is_exact),
        rounded=frozenset(value.name for value in graph.values.values() if _may_be_rounded(value)),
        kept_float32=frozenset(value.name for value in graph.values.values() if value.stays_float32),
        is_repeatable=not any(_adds_in_any_order(graph, node) for node in all_nodes(model.graph.node)),
    )


def _declared_dim(graph, extent):
    """A computed extent is named after its sizes, so that axes which are equal in every run share a name."""
    dim = graph.dim_for(extent)
    return "n" + "_".join(map(str, extent)) if dim is None else dim


def _may_be_rounded(value):
    return value.is_float and not (value.is_exact or value.is_hidden or value.stays_float32)


def _adds_in_any_order(graph, node):
    is_adding_scatter = node.op_type.startswith("Scatter") and attribute_of(node, "reduction") == b"add"
    return is_adding_scatter and graph.values[node.output[0]].dtype.kind == "f"
