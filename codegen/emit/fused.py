"""A package's `fused.py`: every generated function, once however many layers use it."""

import re
from dataclasses import dataclass

from .. import library
from ..names import Namer
from ..plan.launches import Callback, Called, Generated
from ..plan.memory import Memory
from .body import Argument
from .functions import Function, hook_function, kernel_function
from .layout import module
from .naming import kernel_name, op_list
from .text import call, indented, names_used

_HEADER = '''"""The model's generated kernels, and the hooks that it hands to those in `kernels/`.

Sizes that change from call to call, and the addresses of inputs and outputs, are fetched from a
table in device memory, so that one CUDA graph serves many calls. An edit here takes effect.
"""
'''
_IDENTIFIER = re.compile(r"(?<![.\w])[a-z]\w*")


@dataclass
class _Definition:
    name: str
    summary: str
    function: Function
    fetched: frozenset[int] = frozenset()

    def lines(self) -> list[str]:
        parameters = self.function.parameters
        fetches = [f"{parameters[place]} = fetch({parameters[place]})" for place in sorted(self.fetched)]
        body = [f'"""{self.summary}"""', *fetches, *self.function.lines]
        return ["@triton.jit", f"def {call(self.name, *parameters)}:", *indented(body)]


class FusedModule:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._namer = Namer()
        self._definitions: dict[str, _Definition] = {}

    def kernel(self, launch: Generated) -> tuple[str, list[Argument]]:
        """The name of the launch's kernel, and what to pass to it."""
        kernel = launch.kernel
        name = kernel_name(kernel.own_origins) or kernel_name(kernel.origins) or "copy"
        length = launch.variables[-1].extent
        over = "" if not kernel.reduces else f" over rows of {length}" if isinstance(length, int) else " over rows"
        return self._add(kernel_function(launch, self.memory), name, f"{op_list(kernel.origins) or 'A copy'}{over}.")

    def hook(self, launch: Called, role: str, callback: Callback) -> tuple[str, list[Argument]]:
        kernel = launch.launcher
        if role == "epilogue":
            origins = launch.kernel.own_origins
            name, summary = f"{kernel_name(origins)}_epilogue", f"{op_list(origins)} on a tile of {kernel}'s result."
        elif role == "out":
            name, summary = f"store_{kernel}", f"Store a tile of {kernel}'s result."
        elif callback.given:
            name, summary = f"{kernel}_{role}", f"What {kernel} does to a tile of {callback.given}."
        else:
            name, summary = f"load_{role}", f"A tile of {kernel}'s operand {role}."
        return self._add(hook_function(callback, self.memory), name, summary)

    def _add(self, function: Function, wish: str, summary: str) -> tuple[str, list[Argument]]:
        key = _without_names(function)
        if key not in self._definitions:
            self._definitions[key] = _Definition(self._namer.fresh(wish, "kernel"), summary, function)
        # Fetching passes a plain pointer through, so callers that differ only in that can share the function.
        self._definitions[key].fetched |= function.fetched
        return self._definitions[key].name, function.arguments

    def source(self) -> str:
        definitions = [definition.lines() for definition in self._definitions.values()]
        used = {name for definition in definitions for name in names_used(definition)}
        libraries = ["import triton", "import triton.language as tl"] * bool(self._definitions)
        libraries += ["from triton.language.extra import libdevice"] * ("libdevice" in used)
        return module(_HEADER, (libraries, library.imports(used)), definitions)


def _without_names(function: Function) -> str:
    """The function with its own identifiers numbered, so that two which differ only in names compare equal."""
    targets = [line.partition(" = ")[0] for line in function.lines if " = " in line]
    own = dict.fromkeys(
        _IDENTIFIER.findall(" ".join([*(name.split(":")[0] for name in function.parameters), *targets]))
    )
    numbers = {name: f"${number}" for number, name in enumerate(own)}
    text = "\n".join([*function.parameters, *function.lines])
    return _IDENTIFIER.sub(lambda match: numbers.get(match[0], match[0]), text)
