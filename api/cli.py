"""The command line. Exit status 0 is done, 1 is refused, and 2 is wrong usage."""

import enum
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from .codegen.errors import CompileError
from .codegen.options import Options
from .codegen.pipeline import compile_package


class Precision(enum.StrEnum):
    fp32 = "fp32"
    tf32 = "tf32"
    fp16 = "fp16"
    bf16 = "bf16"


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("it is not a whole number from 0 up")
    return int(text)


def _bindings(pairs: list[str] | None, flag: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    found = {}
    for pair in pairs or ():
        name, equals, text = pair.rpartition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} has no '='", param_hint=flag)
        if name in found:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint=flag)
        try:
            found[name] = parse(text)
        except ValueError as error:
            raise typer.BadParameter(f"cannot read the value in {pair!r}: {error}", param_hint=flag) from None
    return found


def compile_command(
    model: Annotated[Path, typer.Argument(help="The ONNX file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The package's folder, whose name is its import name.")
    ],
    precision: Annotated[Precision, typer.Option(help="How float32 is stored and multiplied.")] = Precision.fp32,
    dim: Annotated[list[str] | None, typer.Option(metavar="NAME=N", help="Fix a dynamic dim. Repeatable.")] = None,
    const: Annotated[
        list[str] | None, typer.Option(metavar="INPUT=JSON", help="Fix an input to a value. Repeatable.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a package even if its code was edited.")] = False,
) -> None:
    """Compile an ONNX model to a Python package of Triton kernels. It needs no GPU."""
    dims, consts = _bindings(dim, "--dim", _whole_number), _bindings(const, "--const", json.loads)
    try:
        summary = compile_package(model, output, Options(precision.value, dims, consts), force=force)
    except CompileError as error:
        typer.echo(f"error: {error}\nNothing was written.", err=True)
        raise typer.Exit(1) from None
    name = output.resolve().name
    typer.echo(
        f"Wrote {output}: {summary.launches} launches of {summary.kernels} kernels,"
        f" {summary.weight_bytes / 1e6:.1f} MB of weights.\n\n"
        f"    import {name}\n    model = {name}.load()\n    model({', '.join(summary.parameters)})"
    )


def _application() -> typer.Typer:
    application = typer.Typer(
        add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    application.command("compile")(compile_command)
    return application


def main() -> None:
    application = _application()
    # With a callback, a lone command is still a subcommand.
    application.callback(help="Compile ONNX models to Python packages of Triton kernels.")(lambda: None)
    application()


def compile_main() -> None:
    _application()()
