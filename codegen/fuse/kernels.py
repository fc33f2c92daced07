"""Each group as expressions that load only from stored tensors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..ir.exactness import Exactness, bodies_of, computes, decided_in
from ..ir.inline import is_view
from ..ir.poly import Shape, Size, product
from ..ir.program import Program
from ..ir.scalars import TRUE, Const, Expr, Parameter, const
from ..ir.sizes import Index
from ..ir.tensors import (
    KernelCall,
    Load,
    Origin,
    Pointwise,
    Reduce,
    Reduction,
    Result,
    Tensor,
    TileFunction,
    tensors_in,
)
from ..ir.terms import expand, substitute
from .group import Grouping
from .sites import Group

PAIR = "even", "odd"
"""What an epilogue calls the columns of its product, if it takes them in pairs."""


class Store(NamedTuple):
    """One result of a kernel: `tensor[indices] = value`, at each step of the kernel's loops where `guard` holds."""

    tensor: Tensor
    indices: Shape
    value: Expr
    guard: Expr = TRUE

    def renamed(self, renaming: Mapping[Index, Size]) -> "Store":
        value, guard, *indices = (substitute(part, renaming) for part in (self.value, self.guard, *self.indices))
        return Store(self.tensor, tuple(indices), value, guard)


@dataclass(frozen=True, eq=False)
class Kernel:
    """One launch: a generated kernel, or a library kernel whose epilogue is the value of its one store."""

    result: Tensor
    """The tensor that the loops were chosen for."""
    stores: tuple[Store, ...]
    """That of `result`, until `plan/multi_output.py` merges kernels. Each comes after those that it depends on."""
    variables: tuple[Index, ...]
    order: tuple[int, ...]
    """The order in which the loops run through the axes of `result`."""
    reduces: bool
    call: KernelCall | None
    hooks: dict[str, TileFunction]
    origins: tuple[Origin, ...]
    own_origins: tuple[Origin, ...]
    """The nodes that compute something in `values`."""
    hook_origins: dict[str, tuple[Origin, ...]]
    """And those that do in each hook."""
    is_exact: bool
    """Whether `values` compute something that the model decides by, and so must give the bits that any kernel would."""
    exact_hooks: frozenset[str]
    side_arguments: Mapping[str, Tensor | Const | str] = field(default_factory=dict)
    """What its launcher takes besides, by keyword, once `plan/folded_norms.py` has given it more work."""
    side_results: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def segment(self) -> int:
        return self.result.segment or 0

    @property
    def steps(self) -> Size:
        """How many its loops take."""
        return product(variable.extent for variable in self.variables)

    @property
    def takes_pairs(self) -> bool:
        """Whether its epilogue makes one result of two neighbouring columns."""
        return self.call is not None and self.call.tile not in (None, self.variables)

    @property
    def values(self) -> list[Expr]:
        return [store.value for store in self.stores]

    @property
    def reads(self) -> list[Tensor]:
        loaded = tensors_in(*(hook.body for hook in self.hooks.values()), *self.values)
        return [*loaded, *(each for each in self.side_arguments.values() if isinstance(each, Tensor))]

    @property
    def writes(self) -> list[Tensor]:
        if self.call and not self.call.tile:
            return list(self.call.results.values())
        return [*self.side_results.values(), *(store.tensor for store in self.stores)]


@dataclass(frozen=True)
class Fusion:
    program: Program
    kernels: list[Kernel]
    declined: dict[Tensor, str]
    exactness: Exactness


def expand_groups(program: Program, grouping: Grouping, exactness: Exactness) -> Fusion:
    stored = {group.result for group in grouping.groups}
    for group in grouping.groups:
        if group.call and not group.call.tile:
            stored.update(group.call.results.values())
    # Expansion simplifies further than grouping could, and may leave a kernel with no reader.
    needed, kernels = set(program.roots), []
    for group in reversed(grouping.groups):
        kernel = _expand(group, stored, exactness)
        if not needed.isdisjoint(kernel.writes):
            needed.update(kernel.reads)
            kernels.append(kernel)
    return Fusion(program, kernels[::-1], grouping.declined, exactness)


def _expand(group: Group, stored: set[Tensor], exactness: Exactness) -> Kernel:
    loops, call = group.loops, group.call

    def defined(load: Load, variables: Sequence[Index]) -> Expr:
        match definition := load.tensor.definition:
            case Pointwise():
                return definition(load.indices, load.guard)
            case Reduce() if load.tensor in group.members:
                # Grouping proved that the load needs no column, whether or not this spelling of it shows that.
                row, col = variables[-2:]
                *indices, guard = (substitute(part, {col: 0}) for part in load.parts)
                return Reduction(definition.kind, definition((*indices, col.size), guard), row, load.dtype)
            case Result() if definition.call is call:
                is_whole = call.tile in (None, loops.variables)
                return Parameter("acc" if is_whole else PAIR[load.indices[-1] == 1], load.dtype, loops.variables)
        return const(0, load.dtype)  # Grouping proved that no lane reads it.

    def expanded(value: Expr, variables: Sequence[Index]) -> Expr:
        def step(term: Any) -> Expr | None:
            is_computed = isinstance(term, Load) and isinstance(term.tensor.definition, Pointwise | Reduce | Result)
            if not is_computed or term.tensor in stored:
                return None
            inlined = defined(term, variables)
            return inlined.to(term.tensor.dtype) if term.tensor in exactness.rounded else inlined

        result: Expr = expand(substitute(value, {}), step)
        return result

    own_hooks = call.hooks.items() if call else ()
    hooks = {name: replace(hook, body=expanded(hook.body, hook.axes)) for name, hook in own_hooks}
    value = expanded(defined(Load(group.result, loops.index, TRUE), loops.variables), loops.variables)
    return Kernel(
        result=group.result,
        stores=(Store(group.result, loops.index, value),),
        variables=loops.variables,
        order=group.order,
        reduces=group.reduces,
        call=call,
        hooks=hooks,
        origins=_origins(list(group.members)),
        own_origins=_computing(group, None),
        hook_origins={name: _computing(group, hook) for name, hook in own_hooks},
        is_exact=_is_exact(group, None, value, exactness),
        exact_hooks=frozenset(name for name, hook in own_hooks if _is_exact(group, hook, hooks[name].body, exactness)),
    )


def _is_exact(group: Group, hook: TileFunction | None, value: Expr, exactness: Exactness) -> bool:
    """The decision may be in this expression, or in any that reads or repeats a part of it."""
    members = [member for member, hooks in group.members.items() if hook in hooks and member in exactness.exact]
    bodies = [body for member in members if not isinstance(member.definition, Result) for body in bodies_of(member)]
    return computes(*bodies, *decided_in(value, with_coarse=group.result not in exactness.noisy))


def _computing(group: Group, hook: TileFunction | None) -> tuple[Origin, ...]:
    members = [member for member, hooks in group.members.items() if hook in hooks]
    return _origins([member for member in members if not (is_view(member) or isinstance(member.definition, Result))])


def _origins(tensors: Sequence[Tensor]) -> tuple[Origin, ...]:
    return in_graph_order(origin for tensor in tensors for origin in tensor.origins)


def in_graph_order(origins: Iterable[Origin]) -> tuple[Origin, ...]:
    return tuple(sorted(dict.fromkeys(origins), key=lambda origin: origin.position))
