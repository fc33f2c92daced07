"""Python source as text, with brackets only where precedence needs them."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..ir.poly import Atom, Monomial, Poly

INDENT = "    "

LEVELS = ["if", "or", "and", "not", "< > <= >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %", "unary", "atom"]
PRECEDENCE = {symbol: level for level, symbols in enumerate(LEVELS) for symbol in symbols.split()}


class Code(NamedTuple):
    text: str
    precedence: int = PRECEDENCE["atom"]

    def __str__(self) -> str:
        return self.text

    def inside(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def method(self, call: str) -> "Code":
        return Code(f"{self.inside(PRECEDENCE['atom'])}.{call}")


def literal(value: object) -> Code:
    text = str(value)
    if text in ("inf", "-inf", "nan"):
        return Code(f'float("{text}")')
    return Code(text, PRECEDENCE["unary" if text.startswith("-") else "atom"])


def infix(left: Code, symbol: str, right: Code) -> Code:
    level = PRECEDENCE[symbol]
    chains = level == PRECEDENCE["<"]
    return Code(f"{left.inside(level + chains)} {symbol} {right.inside(level + 1)}", level)


def prefix(symbol: str, operand: Code) -> Code:
    return Code(symbol + operand.inside(PRECEDENCE["atom"]), PRECEDENCE["unary"])


def call(function: str, *args: object) -> Code:
    return Code(f"{function}({', '.join(map(str, args))})")


def polynomial(size: Poly, atoms: Mapping[Atom, Code]) -> Code:
    """The sum, as an address is written: the index first in each product, and the widest stride first."""

    def width(term: tuple[Monomial, int]) -> tuple[bool, bool, int, int]:
        monomial, factor = term
        return factor < 0, not any(atom.free for atom in monomial), -len(monomial), -abs(factor) * bool(monomial)

    code: Code | None = None
    for monomial, factor in sorted(size.terms, key=width):
        factors = [atoms[atom] for atom in sorted(monomial, key=lambda atom: not atom.free)]
        term, *others = factors + [literal(abs(factor))] * (abs(factor) != 1 or not factors)
        for other in others:
            term = infix(term, "*", other)
        if code is None:
            code = prefix("-", term) if factor < 0 else term
        else:
            code = infix(code, "-" if factor < 0 else "+", term)
    assert code
    return code


def tuple_of(items: Sequence[object]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(map(str, items))})"


def unpacking(names: Sequence[str]) -> str:
    return tuple_of(names) if len(names) == 1 else ", ".join(names)


def quoted(text: str) -> str:
    """A string literal in ASCII, whatever the text holds."""
    return '"' + text.encode("unicode_escape").decode("ascii").replace('"', '\\"') + '"'


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line if line else line for line in lines]


def returning(names: Sequence[str]) -> str:
    return f"return {unpacking(names) or '()'}"


def _names(lines: Sequence[str], context: type[ast.expr_context]) -> set[str]:
    tree = ast.parse("\n".join(lines))
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def names_used(lines: Sequence[str]) -> set[str]:
    return _names(lines, ast.Load)


def names_defined(lines: Sequence[str]) -> set[str]:
    return _names(lines, ast.Store)
