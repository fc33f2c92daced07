"""`IOBinding`: inputs and outputs that stay in the caller's memory from one call to the next."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..codegen.ir.dtypes import Array
from ..codegen.ir.program import Port
from .devices import is_gpu
from .errors import misuse
from .memory import HOST, at_address, device_of, type_of
from .values import OrtValue, fed, of_output, ours, require_type


class IOBinding:
    """As onnxruntime's. Kernels read and write bound memory on the session's device where it lies."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._input_ports: Mapping[str, Port] = session._input_ports
        self._output_ports: Mapping[str, Port] = session._output_ports
        self._feed: dict[str, Any] = {}
        self._owners: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue] = {}
        """In the order in which they were first bound."""
        self._into: dict[str, torch.Tensor] = {}
        self._floating: dict[str, _Floating] = {}

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        dtype, device = type_of(element_type), device_of(device_type, device_id)
        require_type(dtype, self._input(name))
        self._feed[name] = self._placed(at_address(buffer_ptr, shape, dtype, device))

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        value = ours(ortvalue)
        self._feed[name], self._owners[name] = self._placed(fed(value, self._input(name))), value

    def _input(self, name: str) -> Port:
        if name not in self._input_ports:
            raise misuse(f"the model has no input {name!r}; it has {', '.join(map(repr, self._input_ports))}")
        return self._input_ports[name]

    def _placed(self, content: Any) -> Any:
        """onnxruntime's CUDA provider copies from the host at once, so its callers may free that memory."""
        if isinstance(content, torch.Tensor) and content.is_cpu:
            return content.to(self._session._reported_device)
        return content

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no address, the call allocates the output on that device."""
        if buffer_ptr is None:
            # As there, a session with no GPU leaves its outputs on the host.
            stays = is_gpu(device_type) and self._session.device == HOST
            self._floating[name] = _Floating(HOST if stays else device_of(device_type, device_id))
            self._outputs[name] = OrtValue(None)
            self._into.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError(f"output {name!r} has an address, so it needs an element_type and a shape too")
        else:
            dtype = type_of(element_type)
            self._bind(name, OrtValue(at_address(buffer_ptr, shape, dtype, device_of(device_type, device_id)), dtype))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind(name, ours(ortvalue))

    def _bind(self, name: str, value: OrtValue) -> None:
        require_type(value._dtype, self._output_ports.get(name))
        self._into[name], self._outputs[name] = value._tensor, value
        self._floating.pop(name, None)

    def clear_binding_inputs(self) -> None:
        self._feed, self._owners = {}, {}

    def clear_binding_outputs(self) -> None:
        self._outputs, self._into, self._floating = {}, {}, {}

    def synchronize_inputs(self) -> None:
        """Wait for whatever is writing the inputs, on any stream."""
        if self._session.device != HOST:
            torch.cuda.synchronize(self._session.device)

    def synchronize_outputs(self) -> None:
        if (stream := self._session._stream) is not None:
            stream.synchronize()
        else:
            self._session._wait()

    def get_outputs(self) -> list[OrtValue]:
        self._floating = {name: each._replace(is_shared=True) for name, each in self._floating.items()}
        return [*self._outputs.values()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        if unset := [name for name, each in self._floating.items() if not each.has_run]:
            raise misuse(f"output {unset[0]!r} has no value before run_with_iobinding")
        return [
            each.numpy() if each.is_tensor() and each.device_name() != "cpu" else copy.deepcopy(each._on_host())
            for each in self._outputs.values()
        ]

    def _take(self, outputs: Sequence[Any]) -> None:
        """Keep the outputs that had no memory of their own."""
        for (name, (device, is_shared, _)), output in zip([*self._floating.items()], outputs, strict=True):
            old, new = self._outputs[name], of_output(output, self._output_ports[name], device)
            # onnxruntime writes every call's output to the first one's memory, and a program may be holding that.
            if is_shared and old._dtype and old.is_tensor() and new.is_tensor() and old.shape() == new.shape():
                with torch.inference_mode():  # It may have been made in that mode.
                    old._tensor.copy_(new._tensor)
            else:
                self._outputs[name], self._floating[name] = new, _Floating(device, has_run=True)


class _Floating(NamedTuple):
    """An output that is bound to a device, and not to memory."""

    device: torch.device
    is_shared: bool = False
    """Whether the caller has been given its value."""
    has_run: bool = False
