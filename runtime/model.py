"""A loaded model."""

import copy
import importlib
import operator
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch.compiler import is_dynamo_compiling

from .calls import Calls
from .execution import tuning, warmup
from .execution.device import Device
from .forking import after_fork, free_if_orphaned
from .gc_tuning import full_collections_postponed, resume_full_collections
from .importing import Code, require_current
from .io.signature import ModelMetadata, NodeArg
from .io.weights import read_weights
from .manifest import checksum, read_manifest
from .opening import open_device
from .state.stateful import Stateful
from .torch_op import Operator
from .untraced import hidden_from_dynamo, untraced


class Model:
    """Call it with the model's inputs, by position or by name. It is safe to share between threads."""

    def __init__(self, code: Code, device: str | torch.device | Device | None, *, jit: bool = True) -> None:
        self._manifest = read_manifest(code.folder)
        require_current(code, self._manifest["code_stamp"])
        self._code, self._lock = code, threading.RLock()
        self._asked_for, self._jit = device.location if isinstance(device, Device) else device, jit
        self._device = device if isinstance(device, Device) else open_device(device, stacklevel=4)
        with full_collections_postponed(), self._device.loading_code(code, jit=jit):
            self._device.hold(read_weights(code.folder, self._manifest, self.device).items())
        weights = self._device.weights
        weights |= {alias: weights[name] for alias, name in self._manifest["weight_aliases"].items()}
        self._device.use_tiles(tuning.stored(code.folder).get(self._device.name, {}))
        self._calls = Calls(code, self._manifest, self._device)
        self._operator = Operator(self._manifest, weights, self.device, self._call_apart)
        self._is_closed = self._has_lost_gpu = False
        after_fork(self, Model._after_fork)

    @property
    def device(self) -> torch.device:
        return self._device.location

    def __repr__(self) -> str:
        return f"<{self._code.package}.Model on {self.device}{', closed' * self._is_closed}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The model's one output, or a tuple of them in the graph's order."""
        if is_dynamo_compiling():
            if cause := self._operator.obstacle(args, kwargs):
                return untraced(cause, self.__call__)(*args, **kwargs)
            outputs = self._operator.traced(args, kwargs)
        else:
            outputs = self._call(args, kwargs)
            outputs = self._calls.decoded(outputs, range(len(outputs)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
        *,
        into: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """As onnxruntime's: the named outputs, or all of them. `run_options` is ignored.

        The outputs named in `into` go to those tensors. A cache that is given its input's memory is updated in place.
        """
        if isinstance(output_names, str):
            raise TypeError(f"the outputs' names must be a list, such as [{output_names!r}], or None for all")
        if not isinstance(input_feed, Mapping):
            raise TypeError(f"the inputs must be a dictionary by name, not a {type(input_feed).__name__}")
        if is_dynamo_compiling():
            names = [] if output_names is None else list(output_names)
            if cause := self._operator.obstacle((), input_feed, names, into):
                return untraced(cause, self.run)(names, input_feed, into=into)
            return list(self._operator.traced((), input_feed, names))
        wanted = [*map(self._calls.targets.place, () if output_names is None else output_names)]
        outputs = self._call((), input_feed, into)
        chosen = [outputs[place] for place in wanted] if wanted else outputs
        return list(self._calls.decoded(chosen, wanted or range(len(outputs))))

    def stateful(self, capacity: int | None = None, batch: int = 1, pairs: Mapping[str, str] | None = None) -> Stateful:
        """The model with a new state, which stays on the device: caches with room for `capacity` entries, or zeros.

        `pairs` names the output that continues each input. Without it, they are found by the exporters' usual names.
        """
        self._require_open()
        return Stateful(self._step, self._manifest, self.device, capacity, batch, pairs)

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
        """As a call, on tensors that are on the device, but it never waits. A later call raises for a bad index."""
        if is_dynamo_compiling():
            if cause := self._operator.obstacle(args, kwargs):
                return untraced(cause, self.enqueue)(*args, **kwargs)
            outputs = self._operator.traced(args, kwargs, waits=False)
        else:
            outputs = self._enqueue(args, kwargs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def wait(self) -> None:
        """Return once every call has finished, and raise for a bad index that one of them met."""
        with self._lock:
            self._require_gpu_kept()
            self._device.wait()
            self._device.raise_faults()

    def warmup(self, inputs: Callable[..., Any] | None = None, /, **ranges: int | Iterable[int]) -> None:
        """Compile and capture for these sizes of the dynamic dims, so that no later call with them has to.

        `inputs` takes the same keywords, with one size each, and returns the inputs as a dictionary or a tuple.
        Without it, they are all ones.
        """
        make = inputs or partial(warmup.ones, self._manifest, self.device)

        def call(sizes: warmup.Sizes) -> None:
            args, named = warmup.arguments(make(**sizes))
            try:
                self._call(args, named)
            except (ValueError, IndexError) as error:
                raise type(error)(f"cannot warm up for {sizes}: {error}") from None

        listed = {name: warmup.whole_numbers(name, sizes) for name, sizes in ranges.items()}
        with self._lock:
            self._require_open()
            self.wait()
            with self._device.warming_up():
                warmup.warm_up(self._device, call, listed, self._manifest["reads_back"], self._manifest["data_dims"])

    def close(self) -> None:
        """Give back the model's memory on the device. Outputs stay valid."""
        if self._has_lost_gpu:  # The memory is the parent's.
            return
        with self._lock:
            self._is_closed = True
            self._device.close()
            self._calls = Calls(self._code, self._manifest, self._device)  # The old ones hold memory too.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the package and the device, and unpickling loads the model anew."""
        load = operator.methodcaller("load", self._asked_for, jit=self._jit)
        return load, (_Imported(self._code.package),), self._identity()

    def __setstate__(self, pickled: str) -> None:
        if pickled != self._identity():
            raise ValueError(
                f"the package {self._code.package!r} is not the one that this model was loaded from:"
                " it was compiled again or edited; load the model anew, and pickle that"
            )

    def _identity(self) -> str:
        sources = {name: source.decode("latin-1") for name, source in self._code.sources.items()}
        return checksum((self._manifest["checksum"], sources))

    def _after_fork(self) -> None:
        resume_full_collections()
        was_in_use = free_if_orphaned(self._lock)
        if self.device.type == "cuda":
            self._is_closed = self._has_lost_gpu = True
        elif was_in_use:
            self._device = self._device.restarted()
            self._calls = Calls(self._code, self._manifest, self._device)

    def _require_open(self) -> None:
        if self._is_closed:
            self._require_gpu_kept()
            raise ValueError("the model is closed; load it again")

    def _require_gpu_kept(self) -> None:
        if self._has_lost_gpu:
            raise RuntimeError(
                "this model is on a GPU, and CUDA does not work in a forked process;"
                " start processes with multiprocessing's 'spawn' method, and pass the model to them or load it there"
            )

    @hidden_from_dynamo
    def _call(
        self, args: Sequence[Any], named: Mapping[str, Any], into: Mapping[str, Any] | None = None
    ) -> Sequence[Any]:
        with self._lock:
            self._require_open()
            return self._calls.plain(args, named) if into is None else self._calls.into(named, into)

    @hidden_from_dynamo
    def _enqueue(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        with self._lock:
            self._require_open()
            return self._calls.enqueued(args, named)

    def _call_apart(self, args: Sequence[Any], named: Mapping[str, Any], waits: bool) -> Sequence[Any]:
        with self._lock:
            self._require_open()
            return self._calls.apart(args, named, waits=waits)

    def _step(self, *args: Any, waits: bool) -> tuple[Sequence[Any], list[Any]]:
        with self._lock:
            self._require_open()
            return self._calls.step(*args, waits=waits)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a call must give."""
        return [NodeArg.of(entry) for entry in self._manifest["inputs"] if not entry["default"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that a call may give by name, in place of the file's values."""
        return [NodeArg.of(entry) for entry in self._manifest["inputs"] if entry["default"]]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(entry) for entry in self._manifest["outputs"]]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**copy.deepcopy(self._manifest["metadata"]))


class _Imported:
    """Unpickles as the module of this name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self._name,)
