"""The IR as text, for people who work on the compiler."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from .containers import Absent, Held, Listed
from .poly import Poly
from .program import Assign, Block, Branch, Check, Derive, Loop, Measure, Program, ReadBack, Step
from .scalars import TRUE, Apply, Cast, Const, Entropy, Parameter, Reinterpret
from .sizes import Binary
from .tensors import Load, Lookup, Pointwise, Reduce, Reduction, Result, Tensor, WindowReduction
from .terms import Term, walk


def numbered(program: Program) -> dict[Tensor, str]:
    return {tensor: f"%{number}" for number, tensor in enumerate(program.tensors())}


def show_program(program: Program) -> str:
    names = numbered(program)
    lines = [_show_tensor(tensor, names) for tensor in names]
    lines += _show_block(program.main, names)
    lines += [f"output {port.name!r} = {_show_values([value], names)}" for port, value in program.outputs]
    return "\n".join(lines)


def _show_block(block: Block, names: dict[Tensor, str]) -> list[str]:
    lines = []
    for step in block.steps:
        lines.append(_show_step(step, names))
        for inner in step.blocks:
            lines += [f"    {line}" for line in _show_block(inner, names)]
            lines.append(f"    yield {_show_values(inner.results, names)}")
    return lines


def _show_step(step: Step, names: dict[Tensor, str]) -> str:
    def values(items: Iterable[object]) -> str:
        return _show_values(items, names)

    match step:
        case Check():
            return f"check {show(step.condition, names)}"
        case Derive():
            return f"{step.dim} = {show(step.value, names)}"
        case ReadBack():
            return f"{values(step.dims)} = read {names[step.tensor]}"
        case Measure():
            return f"{values(step.dims.values())} = measure {values([step.tensor])}"
        case Assign():
            return f"{values([step.target])} = {step.function}({values(step.arguments)})"
        case Branch():
            return f"{values(step.targets)} = if {show(step.condition, names)}"
    assert isinstance(step, Loop)
    targets = values([*(each.final for each in step.carried), *step.collected])
    carried = "".join(f", {values([each.current])} from {values([each.initial])}" for each in step.carried)
    conditions = f"if {show(step.starts, names)} while {show(step.goes_on, names)}"
    return f"{targets} = for {step.counter} below {step.trips} {conditions}{carried}"


def _show_values(values: Iterable[object], names: dict[Tensor, str]) -> str:
    def text(value: object) -> str:
        match value:
            case Tensor():
                return names.get(value, value.name)
            case Held():
                return value.name
            case Listed():
                return f"[{_show_values(value.items, names)}]"
        return "none" if isinstance(value, Absent) else str(value)

    return ", ".join(map(text, values))


def _show_tensor(tensor: Tensor, names: dict[Tensor, str]) -> str:
    definition = tensor.definition
    match definition:
        case Reduce():
            text = f"{definition.kind} over {definition.length} of {show(definition.body, names)}"
        case Pointwise():
            text = show(definition.body, names)
        case Result():
            hooks = [f"{name}={show(hook.body, names)}" for name, hook in definition.call.hooks.items()]
            text = f"{definition.call.kernel}({', '.join(hooks)})"
        case _:
            text = f"{type(definition).__name__.lower()} {tensor.name!r}"
    return f"{names[tensor]}: {tensor.dtype}{list(tensor.shape)} = {text}"


def show(root: Term, names: dict[Tensor, str]) -> str:
    """An operation that is used more than once is spelled once, after a `where`."""
    terms = list(walk(root))
    uses = Counter(part for term in terms for part in term.parts)
    texts: dict[Any, str] = {}
    shared: list[str] = []
    for term in terms:
        texts[term] = _show_term(term, [texts.get(part) or str(part) for part in term.parts], names)
        if uses[term] > 1 and isinstance(term, Apply):
            shared.append(f"${len(shared)} = {texts[term]}")
            texts[term] = f"${len(shared) - 1}"
    return f"{texts[root]} where {'; '.join(shared)}" if shared else texts[root]


def _show_term(term: Term, parts: list[str], names: dict[Tensor, str]) -> str:
    match term:
        case Const():
            return f"{term.value:g}"
        case Parameter():
            return term.name
        case Cast():
            return f"{term.target}({parts[0]})"
        case Reinterpret():
            return f"bits_as_{term.target}({parts[0]})"
        case Entropy():
            return "entropy()"
        case Apply():
            return f"{term.op}({', '.join(parts)})"
        case WindowReduction():
            return f"{term.kind}({parts[0]} for {', '.join(f'{tap} < {tap.extent}' for tap in term.taps)})"
        case Reduction():
            return f"{term.kind}({parts[0]})"
        case Binary() | Lookup():
            return f"{type(term).__name__.lower()}({parts[0]}, {parts[1]})"
        case Load():
            guard = "" if term.guard is TRUE else f" if {parts[-1]}"
            return f"{names.get(term.tensor, term.tensor.name)}[{', '.join(parts[:-1])}{guard}]"
        case Poly():
            return term.spelled(dict(zip(term.parts, parts, strict=True)))
    return parts[0] if parts else str(term)
