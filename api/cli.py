"""The command line. Exit status 0 is done, 1 is refused, and 2 is wrong usage."""

import enum
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from .codegen.errors import CompileError
from .codegen.options import Options
from .codegen.pipeline import compile_package
from .tune import tune_package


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


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        typer.echo(f"error: {error}\nNothing was written.", err=True)
        raise typer.Exit(1) from None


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
    with _refusing():
        summary = compile_package(model, output, Options(precision.value, dims, consts), force=force)
    name = output.resolve().name
    typer.echo(
        f"Wrote {output}: {summary.launches} launches of {summary.kernels} kernels,"
        f" {summary.weight_bytes / 1e6:.1f} MB of weights.\n\n"
        f"    import {name}\n    model = {name}.load()\n    model({', '.join(summary.parameters)})"
    )


def _extents(text: str) -> list[int]:
    return [*map(_whole_number, text.split("x"))]


def tune_command(
    package: Annotated[Path, typer.Argument(help="The generated package.")],
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=AxB", help="The shape of an input, or the size of a named dim. Repeatable."),
    ] = None,
    inputs: Annotated[Path | None, typer.Option(help="An .npz file of inputs, in place of made-up ones.")] = None,
) -> None:
    """Time each kernel's candidate tiles on this GPU, and store the fastest in the package."""
    shapes = _bindings(shape, "--shape", _extents)
    with typer.progressbar(length=1, label="Tuning", file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:

        def on_round(rounds: int) -> None:
            bar.length, bar.finished = rounds, False
            bar.update(1)

        with _refusing():
            report = tune_package(package, shapes, inputs, on_round)
    typer.echo(
        f"Tuned {report.problems} kernels on {report.device_name}:"
        f" a call took {report.before_ms:.3f} ms, and takes {report.after_ms:.3f} ms."
    )


def _application(**commands: Callable[..., None]) -> typer.Typer:
    application = typer.Typer(
        help="Compile ONNX models to Python packages of Triton kernels." if len(commands) > 1 else None,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, command in commands.items():
        application.command(name)(command)
    return application


def main() -> None:
    _application(compile=compile_command, tune=tune_command)()


def compile_main() -> None:
    _application(compile=compile_command)()
