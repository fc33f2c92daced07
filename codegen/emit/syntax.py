"""Python expressions and statements. Each knows the names that it uses, so nothing has to parse generated text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..ir.poly import Atom, Monomial, Poly

INDENT = "    "

LEVELS = ["if", "or", "and", "not", "< > <= >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %", "unary", "atom"]
PRECEDENCE = {symbol: level for level, symbols in enumerate(LEVELS) for symbol in symbols.split()}


class Code(NamedTuple):
    """An expression, which gets brackets only where precedence needs them."""

    text: str
    precedence: int = PRECEDENCE["atom"]
    uses: frozenset[str] = frozenset()
    """The variables, functions and modules that it reads."""

    def __str__(self) -> str:
        return self.text

    def inside(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def dot(self, attribute: str) -> "Code":
        return Code(f"{self.inside(PRECEDENCE['atom'])}.{attribute}", uses=self.uses)

    def at(self, index: object) -> "Code":
        return Code(f"{self.inside(PRECEDENCE['atom'])}[{index}]", uses=uses_of(self, index))

    def method(self, call: str) -> "Code":
        return self.dot(call)


class Statement(NamedTuple):
    """An assignment or any other line, or the header of a block with its `body`."""

    code: Code
    targets: tuple[Code, ...] = ()
    body: tuple["Statement", ...] = ()

    @property
    def uses(self) -> frozenset[str]:
        return self.code.uses.union(*(statement.uses for statement in self.body))

    def lines(self) -> Iterator[str]:
        assigned = f"{', '.join(map(str, self.targets))} = " if self.targets else ""
        yield f"{assigned}{self.code}{':' * bool(self.body)}"
        for statement in self.body:
            yield from indented(statement.lines())


BLANK = Statement(Code(""))


def uses_of(*parts: object) -> frozenset[str]:
    return frozenset[str]().union(*(part.uses for part in parts if isinstance(part, Code | Statement)))


def name(dotted: str) -> Code:
    """A variable, or an attribute of one such as `tl.float32`."""
    return Code(dotted, uses=frozenset([dotted.partition(".")[0]]))


def filled_in(template: str, *parts: object, precedence: int = PRECEDENCE["atom"]) -> Code:
    """For syntax that has no function here, as in `filled_in("for {} in {}", target, values)`."""
    return Code(template.format(*parts), precedence, uses_of(*parts))


def literal(value: object) -> Code:
    text = str(value)
    if text in ("inf", "-inf", "nan"):
        return Code(f'float("{text}")')
    return Code(text, PRECEDENCE["unary" if text.startswith("-") else "atom"])


def infix(left: Code, symbol: str, right: Code) -> Code:
    level = PRECEDENCE[symbol]
    chains = level == PRECEDENCE["<"]
    return Code(f"{left.inside(level + chains)} {symbol} {right.inside(level + 1)}", level, left.uses | right.uses)


def prefix(symbol: str, operand: Code) -> Code:
    return Code(symbol + operand.inside(PRECEDENCE["atom"]), PRECEDENCE["unary"], operand.uses)


def call(function: str | Code, /, *args: object, **keywords: object) -> Code:
    callee = name(function) if isinstance(function, str) else function
    arguments = [*map(str, args), *(f"{key}={value}" for key, value in keywords.items())]
    return Code(f"{callee}({', '.join(arguments)})", uses=uses_of(callee, *args, *keywords.values()))


def summands(size: Poly) -> Iterator[tuple[list[Atom], int]]:
    """The terms as an address is written: the index first in each product, and the widest stride first."""

    def width(term: tuple[Monomial, int]) -> tuple[bool, bool, int, int]:
        monomial, factor = term
        return factor < 0, not any(atom.free for atom in monomial), -len(monomial), -abs(factor) * bool(monomial)

    for monomial, factor in sorted(size.terms, key=width):
        yield sorted(monomial, key=lambda atom: not atom.free), factor


def polynomial(size: Poly, atoms: Mapping[Atom, Code]) -> Code:
    code: Code | None = None
    for monomial, factor in summands(size):
        term, *others = [atoms[atom] for atom in monomial] + [literal(abs(factor))] * (abs(factor) != 1 or not monomial)
        for other in others:
            term = infix(term, "*", other)
        if code is None:
            code = prefix("-", term) if factor < 0 else term
        else:
            code = infix(code, "-" if factor < 0 else "+", term)
    assert code
    return code


def string(text: str) -> Code:
    return Code(quoted(text))


def tupled(items: Sequence[Code]) -> Code:
    return Code(f"({', '.join(map(str, items))}{',' * (len(items) == 1)})", uses=uses_of(*items))


def listed(items: Sequence[Code]) -> Code:
    return Code(f"[{', '.join(map(str, items))}]", uses=uses_of(*items))


def packed(items: Sequence[Code]) -> Code:
    """A tuple without its brackets where it needs none, to return it or to assign to it."""
    return Code(", ".join(map(str, items)), uses=uses_of(*items)) if len(items) > 1 else tupled(items)


def quoted(text: str) -> str:
    """A string literal in ASCII, whatever the text holds."""
    return '"' + text.encode("unicode_escape").decode("ascii").replace('"', '\\"') + '"'


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line if line else line for line in lines]
