"""Fitting a module to the page. The rest of `emit` writes each statement on one line, however long."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from .syntax import INDENT, LEVELS

WIDTH = 120

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"|[][()]')
_STATEMENT = re.compile(r"(return |if |.+? \+?= )(.+?)(:?)")
_OPERATORS = ["if else", *(level for level in LEVELS if level not in ("if", "not", "unary", "atom"))]
_BREAKS = [
    re.compile("(?<=,) "),
    *(re.compile(f" (?=(?:{'|'.join(map(re.escape, level.split()))}) )") for level in _OPERATORS),
]
"""The spaces at which a line may end inside brackets, loosest first: after a comma, or before an operator."""


def module(header: str, imports: Iterable[Sequence[str]], functions: Iterable[Sequence[str]]) -> str:
    """`imports` are in groups, which may be empty."""
    blocks = ["\n" + _joined(group) for group in imports if group]
    blocks += ["\n\n" + _joined(piece for line in function for piece in folded(line)) for function in functions]
    return header + "".join(blocks)


def _joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def filled(text: str, lead: str, width: int = WIDTH) -> list[str]:
    return textwrap.wrap(
        text, width, initial_indent=lead, subsequent_indent=lead, break_long_words=False, break_on_hyphens=False
    )


def folded(line: str) -> list[str]:
    """A statement, a comment or a docstring. Only a single name or string is ever left too long."""
    if len(line) <= WIDTH:
        return [line]
    text = line.lstrip()
    margin = line.removesuffix(text)
    if text.startswith("# "):
        return filled(text.removeprefix("# "), f"{margin}# ")
    if text.startswith('"""'):
        return filled(text, margin)
    if not (statement := _STATEMENT.fullmatch(_outline(text))):
        return _opened(text, margin)
    head, value = text[: statement.end(1)], text[slice(*statement.span(2))]
    if ", " in statement[1] and len(margin + head + value.partition("(")[0]) >= WIDTH:
        first, *others = folded(f"{margin}_ = {value}")
        return [f"{margin}(", *_inside(f"{head.removesuffix(' = ')},", margin), first.replace("_", ")", 1), *others]
    if " " in statement[2]:
        text = f"{head}({value}){statement[3]}"
    return _opened(text, margin, len(head))


def _outline(text: str) -> str:
    """The text with `_` for all that is inside its strings and brackets."""
    outline, depth, start = list(text), 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        start = start if depth else token.start() + 1
        depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
        if not depth:
            outline[start : token.end() - 1] = "_" * (token.end() - 1 - start)
    return "".join(outline)


def _opened(text: str, margin: str, after: int = 0) -> list[str]:
    """The text with the contents of its longest brackets on lines of their own."""
    spans = [found.span() for found in re.compile(r"(?<=[(\[])_+").finditer(_outline(text), after)]
    if not spans:
        return [margin + text]
    start, end = max(spans, key=lambda span: span[1] - span[0])
    contents = text[start:end]
    comma = "," * (", " in _outline(contents) and not contents.endswith(","))
    return [margin + text[:start], *_inside(contents + comma, margin), margin + text[end:]]


def _inside(contents: str, margin: str) -> list[str]:
    return list(_packed(contents, margin + INDENT))


def _packed(text: str, margin: str) -> Iterator[str]:
    """As many pieces to a line as fit. One that is too long by itself is broken in turn."""
    if len(margin + text) <= WIDTH:
        yield margin + text
        return
    outline = _outline(text)
    spaces = next(filter(None, ([space.start() for space in each.finditer(outline)] for each in _BREAKS)), None)
    if spaces is None:
        yield from _opened(text, margin)
        return
    start = end = 0
    for space in (*spaces, len(text)):
        if end > start and len(margin) + space - start > WIDTH:
            yield from _packed(text[start:end], margin)
            start = end + 1
        end = space
    yield from _packed(text[start:], margin)
