"""Finding the source of launches and kernels, as it is now, to show it."""

import ast
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...codegen.errors import CompileError
from ...codegen.package.report import LaunchEntry


@dataclass(frozen=True)
class Site:
    """A call of a launcher in `model.py`."""

    function: str
    lines: range
    source: str
    launcher: str
    names: frozenset[str]
    functions: dict[str, str]
    """Those of `fused.py` that it names, by their roles, as in the report."""


def _parsed(source: str, file: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise CompileError(f"cannot read line {error.lineno} of {file}: {error.msg}") from None


def _span(first: ast.AST, last: ast.stmt | ast.expr) -> range:
    return range(getattr(first, "lineno", last.lineno), (last.end_lineno or last.lineno) + 1)


def _excerpt(lines: Sequence[str], span: range) -> str:
    return textwrap.dedent("\n".join(lines[span.start - 1 : span.stop - 1]))


def definitions(source: str, file: str) -> dict[str, str]:
    """The text of each function in a module."""
    lines, functions = source.split("\n"), _functions(_parsed(source, file))
    return {each.name: _excerpt(lines, _span([*each.decorator_list, each][0], each)) for each in functions}


def _functions(module: ast.Module) -> list[ast.FunctionDef]:
    return [node for node in module.body if isinstance(node, ast.FunctionDef)]


def _fused_in(node: ast.AST) -> str | None:
    for part in ast.walk(node):
        match part:
            case ast.Attribute(ast.Name("fused"), name):
                return name
    return None


class Listing:
    """The text of `model.py`, and the launches that the report says it has."""

    def __init__(self, source: str, entries: Sequence[LaunchEntry]) -> None:
        self._lines, self._module, self._entries = source.split("\n"), _parsed(source, "model.py"), entries
        self._sites = sorted(self._calls(), key=lambda site: site.lines.start)

    def _calls(self) -> Iterator[Site]:
        launchers = {entry["launcher"] for entry in self._entries}
        for function in _functions(self._module):
            for call in ast.walk(function):
                match call:
                    case ast.Call(ast.Name(launcher), arguments, keywords) if launcher in launchers:
                        roles = [("kernel", each) for each in arguments[1:2]] + [(each.arg, each) for each in keywords]
                        functions = {role: name for role, each in roles if role and (name := _fused_in(each))}
                        names = (
                            ast.unparse(each) for each in ast.walk(call) if type(each) in (ast.Name, ast.Subscript)
                        )
                        span = _span(call, call)
                        yield Site(
                            function.name, span, _excerpt(self._lines, span), launcher, frozenset(names), functions
                        )

    def file_of(self, launcher: str) -> str | None:
        """The file in `kernels/` that it is imported from."""
        for node in self._module.body:
            if isinstance(node, ast.ImportFrom) and node.module and launcher in (each.name for each in node.names):
                return f"{node.module.replace('.', '/')}.py" if node.level == 1 else None
        return None

    def sites(self, seen: Mapping[int, int | None]) -> list[Site | None]:
        """That of each entry. `seen` has the lines of those that a call reached, and the text must tell the rest."""
        at_line = {line: site for site in self._sites for line in site.lines}
        by_order, by_name = self._in_layers(), self._first_mentions()
        return [
            at_line.get(seen.get(place) or 0) or by_order.get(place) or by_name.get(entry["writes"][0]["name"])
            for place, entry in enumerate(self._entries)
        ]

    def _first_mentions(self) -> dict[str, Site]:
        """A tensor is written before it is read."""
        return {name: site for site in reversed(self._sites) for name in site.names}

    def _in_layers(self) -> dict[int, Site]:
        """A layer's launches are the calls from the start of its function on, unless an edit has changed those."""
        layers: dict[tuple[str, int], list[int]] = defaultdict(list)
        for place, entry in enumerate(self._entries):
            if layer := entry["layer"]:
                layers[layer["function"], layer["index"]].append(place)
        found: dict[int, Site] = {}
        for (function, _), places in layers.items():
            start = next((at for at, site in enumerate(self._sites) if site.function == function), len(self._sites))
            sites = self._sites[start : start + len(places)]
            if [site.launcher for site in sites] == [self._entries[place]["launcher"] for place in places]:
                found |= zip(places, sites, strict=True)
        return found
