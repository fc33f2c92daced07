"""Triton functions as trees. Each choice of spelling is already made, so equal trees are interchangeable code.

What could differ between two uses of a function is a `Slot`. `sharing.py` makes each a literal or a parameter.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from ...ir.poly import Size
from ...ir.scalars import Const
from ...ir.tensors import Origin, Tensor
from .. import syntax
from ..syntax import Code, Statement

Argument = Tensor | Size | Const | Origin
"""What a function is handed: a pointer, a size, a scalar, or where to report a node's bad index."""


class Local(NamedTuple):
    """A variable, whose name makes no difference to what the function computes."""

    name: str


class Standing(IntEnum):
    """Where one size has several roles, the first of these names it."""

    AXIS = auto()
    """The extent of a tensor's named axis. Other sizes are spelled in terms of these."""
    LOOP = auto()
    """The extent of one of the function's loops, or a dynamic size that equals an axis's."""
    OTHER = auto()


class Slot(NamedTuple):
    """One place at which a function uses a value that its caller knows."""

    value: Argument
    role: str = ""
    """What to call it as a parameter."""
    standing: Standing = Standing.OTHER


class Operation(NamedTuple):
    spell: Callable[..., Code]
    """Gives the code, from the `head` and the code of each operand."""
    head: str
    operands: tuple[Node, ...]


Node = Code | Local | Slot | Operation


class Line(NamedTuple):
    """An assignment or any other line, or the header of a block with its `body`."""

    value: Node
    target: Node | None = None
    body: tuple[Line, ...] = ()


def _infix(symbol: str, left: Code, right: Code) -> Code:
    is_negative_number = right.precedence == syntax.PRECEDENCE["unary"] and not right.uses
    if symbol == "+" and is_negative_number and "." in right.text:
        return syntax.infix(left, "-", Code(right.text[1:]))
    return syntax.infix(left, symbol, right)


def _method(name: str, value: Code, *args: Code) -> Code:
    return syntax.call(value.dot(name), *args)


def infix(left: Node, symbol: str, right: Node) -> Node:
    if symbol == "&" and isinstance(right, Operation) and (right.spell, right.head) == (_infix, "&"):
        return infix(infix(left, "&", right.operands[0]), "&", right.operands[1])
    return Operation(_infix, symbol, (left, right))


def prefix(symbol: str, operand: Node) -> Node:
    return Operation(syntax.prefix, symbol, (operand,))


def call(function: str, *args: Node) -> Node:
    return Operation(syntax.call, function, args)


def method(value: Node, name: str, *args: Node) -> Node:
    return Operation(_method, name, (value, *args))


def filled_in(template: str, *parts: Node) -> Node:
    """For syntax that has no function here, as in `filled_in("return {}", value)`."""
    return Operation(syntax.filled_in, template, parts)


def plus_each(start: Node, terms: Node) -> Node:
    """`start` plus each of the terms of a sum in turn, with no brackets round them."""
    if isinstance(terms, Operation) and terms.spell is _infix and terms.head in ("+", "-"):
        return infix(plus_each(start, terms.operands[0]), terms.head, terms.operands[1])
    if (positive := _negated(terms)) is not None:
        return infix(start, "-", positive)
    return infix(start, "+", terms)


def _negated(product: Node) -> Node | None:
    """`a * b`, if the product is `-a * b`."""
    match product:
        case Operation(syntax.prefix, "-", (positive,)):
            return positive
        case Operation(spell, "*", (left, right)) if spell is _infix and (first := _negated(left)) is not None:
            return infix(first, "*", right)
    return None


def _nodes(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, Operation):
            pending += reversed(node.operands)


def structure(lines: Sequence[Line]) -> tuple[Hashable, list[Slot]]:
    """What is left of the lines without their variables' names and their slots' values, and those slots in order."""
    tokens: list[object] = []
    slots: list[Slot] = []
    numbers: dict[object, int] = {}

    def token(node: Node) -> object:
        match node:
            case Operation(spell, head, operands):
                return spell, head, len(operands)
            case Local():
                return numbers.setdefault(node, len(numbers))
            case Slot(value):
                slots.append(node)
                if isinstance(value, Tensor | Origin):
                    return type(value), numbers.setdefault(value, len(numbers))
                return value.dtype if isinstance(value, Const) else type(value)
        return node

    pending = list(reversed(lines))
    while pending:
        line = pending.pop()
        targets = _nodes(line.target) if line.target else ()
        tokens += [*map(token, targets), len(line.body), *map(token, _nodes(line.value))]
        pending += reversed(line.body)
    return tuple(tokens), slots


def statements(lines: Sequence[Line], slots: Iterator[Code]) -> tuple[Statement, ...]:
    """The lines as code, given that of their slots in the order of `structure`."""

    def code(node: Node) -> Code:
        match node:
            case Operation(spell, head, operands):
                return spell(head, *map(code, operands))
            case Local(name):
                return syntax.name(name)
            case Slot():
                return next(slots)
        return node

    return tuple(
        Statement(code(value), (code(target),) if target else (), statements(body, slots))
        for value, target, body in lines
    )
