"""The IR as text, for people who work on the compiler."""

from typing import Any

from .poly import Poly
from .program import Check, Derive, Program
from .scalars import TRUE, Apply, Cast, Const, Parameter
from .sizes import Binary
from .tensors import Load, Lookup, Map, Reduce, Result, Tensor
from .terms import Term, walk


def show_program(program: Program) -> str:
    names = {tensor: f"%{number}" for number, tensor in enumerate(program.tensors())}
    lines = [_show_tensor(tensor, names) for tensor in names]
    for step in program.steps:
        if isinstance(step, Check):
            lines.append(f"check {show(step.condition, names)}")
        elif isinstance(step, Derive):
            lines.append(f"{step.dim} = {show(step.value, names)}")
        else:
            lines.append(f"{', '.join(map(str, step.dims))} = read {names[step.tensor]}")
    lines += [f"output {port.name!r} = {names[tensor]}" for port, tensor in program.outputs]
    return "\n".join(lines)


def _show_tensor(tensor: Tensor, names: dict[Tensor, str]) -> str:
    definition = tensor.definition
    match definition:
        case Reduce():
            text = f"{definition.kind} over {definition.length} of {show(definition.body, names)}"
        case Map():
            text = show(definition.body, names)
        case Result():
            hooks = [f"{name}={show(hook.body, names)}" for name, hook in definition.call.hooks.items()]
            text = f"{definition.call.kernel}({', '.join(hooks)})"
        case _:
            text = f"{type(definition).__name__.lower()} {tensor.name!r}"
    return f"{names[tensor]}: {tensor.dtype}{list(tensor.shape)} = {text}"


def show(root: Term, names: dict[Tensor, str]) -> str:
    texts: dict[Any, str] = {}
    for term in walk(root):
        texts[term] = _show_term(term, [texts.get(part) or str(part) for part in term.parts], names)
    return texts[root]


def _show_term(term: Term, parts: list[str], names: dict[Tensor, str]) -> str:
    match term:
        case Const():
            return f"{term.value:g}"
        case Parameter():
            return term.name
        case Cast():
            return f"{term.target}({parts[0]})"
        case Apply():
            return f"{term.op}({', '.join(parts)})"
        case Binary() | Lookup():
            return f"{type(term).__name__.lower()}({parts[0]}, {parts[1]})"
        case Load():
            guard = "" if term.guard is TRUE else f" if {parts[-1]}"
            return f"{names.get(term.tensor, term.tensor.name)}[{', '.join(parts[:-1])}{guard}]"
        case Poly():
            return term.spelled(dict(zip(term.parts, parts, strict=True)))
    return parts[0] if parts else str(term)
