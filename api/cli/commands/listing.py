"""Finding launches and kernels in a package's source as it is now, edits included."""

import ast
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...codegen.errors import CompileError
from ...codegen.package.report import LaunchEntry


@dataclass(frozen=True)
class Site:
    """A call of a launcher in `model.py`."""

    forward: str
    lines: range
    source: str
    launcher: str
    names: frozenset[str]
    generated: str | None
    """The kernel in `fused.py`, unless it is one in `kernels/`."""
    hooks: dict[str, str]
    """The functions in `fused.py` that such a kernel is given, by their roles."""

    @property
    def title(self) -> str:
        epilogue = self.hooks.get("epilogue")
        return self.generated or self.launcher + (f" + {epilogue.replace('_epilogue', '')}" if epilogue else "")


def _functions(source: str, file: str) -> list[ast.FunctionDef]:
    try:
        return [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    except SyntaxError as error:
        raise CompileError(f"cannot read line {error.lineno} of {file}: {error.msg}") from None


def _span(first: ast.AST, last: ast.stmt | ast.expr) -> range:
    return range(getattr(first, "lineno", last.lineno), (last.end_lineno or last.lineno) + 1)


def _excerpt(lines: Sequence[str], span: range) -> str:
    return textwrap.dedent("\n".join(lines[span.start - 1 : span.stop - 1]))


def definitions(source: str, file: str) -> dict[str, str]:
    """The text of each function in a module."""
    lines = source.split("\n")
    return {
        each.name: _excerpt(lines, _span([*each.decorator_list, each][0], each)) for each in _functions(source, file)
    }


def _fused_in(node: ast.AST) -> str | None:
    for part in ast.walk(node):
        match part:
            case ast.Attribute(ast.Name("fused"), name):
                return name
    return None


def _sites(source: str) -> Iterator[Site]:
    lines = source.split("\n")
    for function in _functions(source, "model.py"):
        for statement in function.body:
            match statement:
                case ast.Expr(ast.Call(launcher, [ast.Name("recorder"), *arguments], keywords) as call):
                    span = _span(call, call)
                    names = frozenset(part.id for part in ast.walk(call) if isinstance(part, ast.Name))
                    hooks = {each.arg: name for each in keywords if each.arg and (name := _fused_in(each))}
                    generated = _fused_in(arguments[0]) if arguments else None
                    yield Site(
                        function.name, span, _excerpt(lines, span), ast.unparse(launcher), names, generated, hooks
                    )


def locate_launches(source: str, launches: Sequence[LaunchEntry]) -> list[Site | None]:
    """A launch is the first call to mention what it writes."""
    first: dict[str, Site] = {}
    for site in _sites(source):
        first |= dict.fromkeys(site.names - first.keys(), site)
    return [first.get(launch["writes"][0]["name"]) for launch in launches]
