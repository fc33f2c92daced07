"""A package's `fused.py`: every generated function, once however many layers use it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .. import library
from ..ir.poly import Poly
from ..names import Namer, is_reserved
from ..plan import Plan
from ..plan.launches import GeneratedLaunch, HookPlan, LibraryLaunch
from .body import Argument
from .functions import Function, hook_function, kernel_function
from .layout import module
from .naming import kernel_name, op_list
from .syntax import indented, names_used

_HEADER = '''"""The model's generated kernels, and the hooks that it hands to those in `kernels/`.

Sizes that change from call to call, and the addresses of inputs and outputs, are fetched from a
table in device memory, so that one CUDA graph serves many calls. An edit here takes effect.
"""
'''
_IDENTIFIER = re.compile(r'(?<![.\w])[a-z]\w*\b(?![="])')
"""Not an attribute, a keyword of a call, or a string."""


@dataclass
class _Definition:
    name: str
    summary: str
    function: Function
    fetched: frozenset[int] = frozenset()
    varying: frozenset[str] = frozenset()
    """The sizes that its callers have different names for, so that none of those will do."""

    def share_with(self, other: Function) -> None:
        # Fetching passes a plain pointer through, so callers that differ only in that can share the function.
        self.fetched |= other.fetched
        pairs = zip(self.function.arguments.items(), other.arguments.values(), strict=True)
        self.varying |= {name for (key, name), theirs in pairs if isinstance(key, Poly) and name != theirs}

    def lines(self) -> list[str]:
        parameters = self.function.parameters
        fetches = [f"{parameters[place]} = fetch({parameters[place]})" for place in sorted(self.fetched)]
        lines = [", ".join(parameters), *fetches, *self.function.lines]
        namer = Namer(_IDENTIFIER.findall(" ".join(lines)))
        names = {name: namer.fresh("extent") for name in self.function.arguments.values() if name in self.varying}
        signature, *body = (_renamed(line, names) for line in lines)
        decorators = ["@without_fma"] * self.function.forbids_fma + ["@triton.jit"]
        return [*decorators, f"def {self.name}({signature}):", *indented([f'"""{self.summary}"""', *body])]


class Use(NamedTuple):
    """How one launch uses a function of `fused.py`."""

    function: str
    arguments: list[tuple[str, Argument]]
    """What it passes, in order, each with the name of its parameter."""


class FusedModule:
    def __init__(self, plan: Plan) -> None:
        self.memory = plan.memory
        self._namer = Namer()
        self._definitions: dict[tuple[str, bool], _Definition] = {}

    def kernel(self, launch: GeneratedLaunch) -> Use:
        """The name of the launch's kernel, and what to pass to it."""
        kernel = launch.kernel
        name = kernel_name(kernel.own_origins) or kernel_name(kernel.origins) or "copy"
        length = launch.variables[-1].extent
        over = "" if not kernel.reduces else f" over rows of {length}" if isinstance(length, int) else " over rows"
        return self._add(kernel_function(launch, self.memory), name, f"{op_list(kernel.origins) or 'A copy'}{over}.")

    def hook(self, launch: LibraryLaunch, role: str, hook_plan: HookPlan) -> Use:
        kernel = launch.launcher
        if role == "epilogue":
            origins = launch.kernel.own_origins
            name, summary = f"{kernel_name(origins)}_epilogue", f"{op_list(origins)} on a tile of {kernel}'s result."
        elif role == "out":
            name, summary = f"store_{kernel}", f"Store a tile of {kernel}'s result."
        elif hook_plan.given:
            name, summary = f"{kernel}_{role}", f"The function `{role}` of {kernel}, on one tile."
        else:
            origins = launch.kernel.hook_origins[role]
            name = f"load_{kernel_name(origins) or role}"
            summary = f"A tile of {kernel}'s operand `{role}`{f', through {op_list(origins)}' * bool(origins)}."
        return self._add(hook_function(hook_plan, self.memory), name, summary)

    def _add(self, function: Function, wish: str, summary: str) -> Use:
        key = _without_names(function), function.forbids_fma
        if key not in self._definitions:
            name = self._namer.fresh(f"apply_{wish}" if is_reserved(wish) else wish, "kernel")
            self._definitions[key] = _Definition(name, summary, function)
        self._definitions[key].share_with(function)
        return Use(self._definitions[key].name, [(name, value) for value, name in function.arguments.items()])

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
    return _renamed("\n".join([*function.parameters, *function.lines]), numbers)


def _renamed(code: str, names: Mapping[str, str]) -> str:
    return _IDENTIFIER.sub(lambda match: names.get(match[0], match[0]), code)
