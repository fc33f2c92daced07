"""The name and the docstring of each generated function."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from ...ir.geometry import Geometry
from ...ir.poly import terms_of
from ...ir.program import Program
from ...ir.tensors import Input, Origin, WindowReduction
from ...ir.terms import Term, walk
from ...names import printable, snake_case
from ...plan.access import Read
from ...plan.launches import GeneratedLaunch, HookPlan, Launch
from .idioms import is_weight
from .kernel_names import kernel_name

MAX_LISTED_OPERATORS = 12
"""Past this, a docstring names each operator once."""


class Site(NamedTuple):
    """Where a function is used: as a launch's own kernel, or as its hook with that `role`."""

    launch: Launch
    role: str = ""

    @property
    def roots(self) -> Sequence[Term]:
        if isinstance(self.launch, GeneratedLaunch):
            return self.launch.writes
        hook = self.launch.arguments[self.role]
        assert isinstance(hook, HookPlan)
        return [hook.body]

    @property
    def origins(self) -> Sequence[Origin]:
        """The nodes that compute something in the function."""
        kernel = self.launch.kernel
        return kernel.own_origins if self.role in ("", "epilogue") else kernel.hook_origins.get(self.role, ())


class Title(NamedTuple):
    name: str
    summary: str


class Titles:
    def __init__(self, program: Program) -> None:
        self._outputs = set(program.roots)
        self._geometries = {
            origin: tensor.geometry
            for tensor in program.tensors()
            if tensor.geometry and not tensor.geometry.is_pointwise
            for origin in tensor.origins
        }

    def window(self, site: Site) -> Geometry | None:
        """That of a pool or a depthwise convolution in the function, or of the convolution that it is im2col for."""
        if not self._geometries:
            return None
        call = site.launch.kernel.call
        of_call = [origin for result in call.results.values() for origin in result.origins] if call else []
        # A convolution's bias has its node's origin too, and may be added in another kernel than its window's.
        has_loop = any(isinstance(term, WindowReduction) for term in walk(*site.roots))
        own = [origin for origin in site.origins if has_loop and origin not in of_call]
        origins = of_call if site.role == "a" else own
        return next((self._geometries[origin] for origin in reversed(origins) if origin in self._geometries), None)

    def of_all(self, functions: Sequence[Sequence[Site]]) -> list[Title]:
        """For each function, given where it is used. Those of one name add what sets each apart."""
        titles = [self._hook_title(sites) if sites[0].role else self._kernel_title(sites) for sites in functions]
        namesakes: dict[str, list[int]] = defaultdict(list)
        for number, title in enumerate(titles):
            namesakes[title.name].append(number)
        for name, numbers in namesakes.items():
            traits = {number: self._traits(functions[number][0]) for number in numbers if len(numbers) > 1}
            stem = name.removesuffix("_epilogue")
            for number, own in traits.items():
                shared = set(own).intersection(*traits.values())
                special = [trait for trait in own if trait not in shared and trait not in name]
                titles[number] = titles[number]._replace(name=_joined(stem, *special[:1]) + name.removeprefix(stem))
        return titles

    def _kernel_title(self, sites: Sequence[Site]) -> Title:
        site, kernel, window = sites[0], sites[0].launch.kernel, self.window(sites[0])
        length, *others = {each.launch.kernel.variables[-1].extent if kernel.reduces else None for each in sites}
        over = " over rows" * kernel.reduces + f" of {length}" * (isinstance(length, int) and not others)
        if kernel.reduces and not kernel.origins:  # A rewrite made it, and named its results.
            results = [tensor.name for tensor in kernel.writes]
            return Title("_and_".join(results), f"Find {' and '.join(f'`{each}`' for each in results)}{over}.")
        name = kernel_name(site.roots, site.origins or kernel.origins, window) or "copy"
        return Title(name, f"{_op_list(kernel.origins) or 'A copy'}{over}{_for(window)}.")

    def _hook_title(self, sites: Sequence[Site]) -> Title:
        (launch, role), origins, window = sites[0], sites[0].origins, self.window(sites[0])
        launcher, roots = launch.launcher, sites[0].roots
        if role == "epilogue":
            summary = f"{_op_list(origins)} on a tile of {launcher}'s result{_for(window)}."
            return Title(_joined(kernel_name(roots, origins, window), "epilogue"), summary)
        if role == "out":
            return Title(f"store_{launcher}", f"Store a tile of {launcher}'s result.")
        if not launch.kernel.hooks[role].is_operand:
            return Title(f"{launcher}_{role}", f"The function `{role}` of {launcher}, on one tile.")
        if window and role == "a":
            others = [origin for origin in origins if origin not in self._geometries]
            name = _joined("im2col", window.label, kernel_name(roots, others, None))
            return Title(name, f"A tile of im2col{_through(others)}{_for(window)}.")
        roles = list(dict.fromkeys(site.role for site in sites if site.launch.launcher == launcher))
        name, operands = kernel_name(roots, origins, window), " or ".join(f"`{each}`" for each in roles)
        # A matmul's `a` and `b` tell less than what is computed on the way.
        parts = [name] if name and role in ("a", "b") else ["_or_".join(roles), name]
        return Title(_joined("load", *parts), f"A tile of {launcher}'s operand {operands}{_through(origins)}.")

    def _traits(self, site: Site) -> list[str]:
        """What could tell a function from another of its name, most telling first."""
        op_types = [snake_case(origin.op_type) for origin in site.launch.kernel.origins]
        if not site.role:
            moves = [word for word in ("gather", "resize", "concat", "transpose", "slice") if word in op_types]
            return moves + ["to_output"] * self._outputs.issuperset(site.launch.kernel.writes)
        reads = [term for term in walk(*site.roots) if isinstance(term, Read) and not is_weight(term) and term.free]
        traits = {
            "input": any(isinstance(read.tensor.definition, Input) for read in reads),
            "resize": "resize" in op_types,
            f"{len(reads)}_parts": len(reads) > 1 and site.role == "a",
            "slice": any(dict(terms_of(index)).get((), 0) > 0 for read in reads for index in read.indices),
        }
        return [trait for trait, holds in traits.items() if holds]


def _joined(*words: str) -> str:
    return "_".join(filter(None, words))


def _for(window: Geometry | None) -> str:
    return f", for a {window}" if window else ""


def _through(origins: Sequence[Origin]) -> str:
    return f", through {_op_list(origins)}" if origins else ""


def _op_list(origins: Sequence[Origin]) -> str:
    op_types = [op_type for op_type, _ in groupby(origin.op_type for origin in origins)]
    return ", ".join(map(printable, dict.fromkeys(op_types) if len(op_types) > MAX_LISTED_OPERATORS else op_types))
