"""Python source as text: operator precedence, and lines that fit the page."""

import ast
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..ir.poly import Atom, Monomial, Poly

WIDTH = 120
INDENT = "    "

_LEVELS = ["if", "or", "and", "not", "< > <= >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %", "unary", "atom"]
PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}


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


def fits(line: str, depth: int) -> bool:
    return len(INDENT * depth + line) <= WIDTH


def listed(opening: str, items: Sequence[str], closing: str, depth: int = 1) -> list[str]:
    """A bracketed list at an indentation of `depth`, on one line if it fits and filled between its brackets if not."""
    if fits(line := opening + ", ".join(items) + closing, depth):
        return [line]
    rows = [""]
    for item in items:
        if rows[-1] and not fits(f"{rows[-1]} {item},", depth + 1):
            rows.append("")
        rows[-1] += f" {item}," if rows[-1] else f"{item},"
    return [opening, *indented(rows), closing]


def filled(text: str, lead: str = "", depth: int = 1) -> list[str]:
    width = WIDTH - len(INDENT) * depth
    return textwrap.wrap(
        text, width, initial_indent=lead, subsequent_indent=lead, break_long_words=False, break_on_hyphens=False
    )


def folded(line: str) -> list[str]:
    """A statement of a kernel, broken inside brackets if it is too long."""
    if len(line) <= WIDTH:
        return [line]
    statement = line.lstrip()
    margin = line.removesuffix(statement)
    if statement.startswith("tl.store("):
        head, rest = "tl.store", statement.removeprefix("tl.store(")[:-1]
    elif statement.startswith("return "):
        head, rest = "return ", statement.removeprefix("return ")
    elif statement.endswith(" = args"):
        return [f"{margin}(", *filled(statement.removesuffix(" = args"), margin + INDENT, 0), f"{margin}) = args"]
    else:
        target, equals, rest = statement.partition("= ")
        head = target + equals
    return [f"{margin}{head}(", *filled(rest, margin + INDENT, 0), f"{margin})"]


def returning(names: Sequence[str]) -> list[str]:
    return [line] if len(line := f"return {unpacking(names) or '()'}") < WIDTH - 4 else listed("return (", names, ")")


def _names(lines: Sequence[str], context: type[ast.expr_context]) -> set[str]:
    tree = ast.parse("\n".join(lines))
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def names_used(lines: Sequence[str]) -> set[str]:
    return _names(lines, ast.Load)


def names_defined(lines: Sequence[str]) -> set[str]:
    return _names(lines, ast.Store)
