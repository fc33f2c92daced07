"""A model that takes every input at the call, even those that the compiler must know."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .codegen.errors import NeedsConstantError
from .codegen.frontend.read import OnnxModel
from .codegen.ir.dtypes import Array
from .codegen.ir.program import Port
from .codegen.options import Options
from .codegen.package.manifest import described
from .forking import fork_guard, fork_safe_lock

if TYPE_CHECKING:
    from .runtime.model import Model

MAX_VARIANTS = 16
"""How many stay loaded. Each holds a copy of the weights."""


class Variants:
    """An input that fixes a rank or an axis is bound at compile time, once for each value that it is given."""

    def __init__(self, source: OnnxModel, options: Options, load: Callable[[OnnxModel, Options], "Model"]) -> None:
        graph = source.graph
        inputs = [_with_dims(port, options.dims) for port in graph.inputs]
        self.required = [port for port in inputs if port.name not in graph.initializers]
        self.overridable = [port for port in inputs if port.name in graph.initializers]
        self.bound: list[str] = []
        self._ports = {port.name: port for port in inputs}
        self._options, self._load, self._lock = options, load, fork_safe_lock()
        self._loaded: OrderedDict[tuple[Any, ...], Model] = OrderedDict()
        self._source = source
        self.by_default = self._variant({})
        """The model, unless a required input needs binding."""
        if not self.bound:
            del self._source  # It holds the weights, and nothing more will be compiled.

    def run(
        self, output_names: Iterable[str] | None, feed: Mapping[str, Any], into: Mapping[str, Any] | None = None
    ) -> list[Any]:
        if self.by_default and not self.bound:
            return self.by_default.run(output_names, feed, into=into)
        if unknown := [name for name in feed if name not in self._ports]:
            raise ValueError(f"the model has no input {unknown[0]!r}; it has {', '.join(map(repr, self._ports))}")
        with self._lock:
            while True:
                bound = list(self.bound)
                # Compiling with these may show that more are needed.
                if (model := self._variant(self._values(feed))) and bound == self.bound:
                    break
        return model.run(output_names, {name: value for name, value in feed.items() if name not in bound}, into=into)

    def _values(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        """The bound inputs in the feed. The compiler itself binds an initializer that is not fed."""
        if missing := [name for name in self.bound if name not in feed and self._ports[name] in self.required]:
            raise ValueError(f"missing input {missing[0]!r}")
        return {name: _on_host(self._ports[name], feed[name]) for name in self.bound if name in feed}

    def _variant(self, consts: Mapping[str, Array]) -> "Model | None":
        """The model for these values, or None if more inputs must be bound. Those are added to `bound`."""
        key = tuple((name, value.shape, value.tobytes()) for name, value in consts.items())
        if key not in self._loaded:
            try:
                with fork_guard():
                    self._loaded[key] = model = self._load(self._source, replace(self._options, consts=consts))
            except NeedsConstantError as error:
                if not (needed := [name for name in error.inputs if name not in self.bound]):
                    raise
                self.bound += needed
                return None
            accounted = {*self.bound, *(each.name for each in model.get_overridable_initializers())}
            self.bound += [port.name for port in self.overridable if port.name not in accounted]
            if len(self._loaded) > MAX_VARIANTS:
                self._loaded.popitem(last=False)
        self._loaded.move_to_end(key)
        return self._loaded[key]


def _with_dims(port: Port, dims: Mapping[str, int]) -> Port:
    return replace(port, shape=tuple(dims.get(dim, dim) if isinstance(dim, str) else dim for dim in port.shape))


def _on_host(port: Port, value: Any) -> Array:
    """The value as an array of its own, checked as any other input is."""
    import torch

    from .runtime.io.signature import Input, to_numpy

    entry = described(port)
    array: Array = to_numpy(Input(entry, torch.device("cpu")).prepare(value).detach(), entry["dtype"]).copy()
    return array
