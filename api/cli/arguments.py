"""The options that commands share, and reading their values."""

import enum
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..codegen.options import Options
from .commands.samples import Given

_COMPILING, _INPUTS = "Compiling", "Inputs"


class Precision(enum.StrEnum):
    fp32 = "fp32"
    tf32 = "tf32"
    fp16 = "fp16"
    bf16 = "bf16"


def _repeatable(flag: str, metavar: str, meaning: str, panel: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{meaning} Repeatable.", rich_help_panel=panel, show_default=False)


Package = Annotated[Path, typer.Argument(help="The generated package's folder.", show_default=False)]
DeviceName = Annotated[
    str | None,
    typer.Option(
        "--device", metavar="NAME", help="cuda, cuda:N, or cpu for the interpreter.", show_default="a GPU if any"
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
PrecisionOption = Annotated[
    Precision, typer.Option("--precision", help="How float32 is stored and multiplied.", rich_help_panel=_COMPILING)
]
KeepFp32 = Annotated[
    list[str] | None,
    _repeatable(
        "--keep-fp32", "PATTERN", "Leave these nodes in fp32: an operator, or a name with wildcards.", _COMPILING
    ),
]
Dims = Annotated[
    list[str] | None, _repeatable("--dim", "NAME=N", "Fix the input dims of this name (batch=1).", _COMPILING)
]
Consts = Annotated[
    list[str] | None, _repeatable("--const", "INPUT=JSON", "Fix an input to a value (axes=[1]).", _COMPILING)
]
Shapes = Annotated[
    list[str] | None,
    _repeatable("--shape", "NAME=AxB", "The shape of an input (ids=8x128), or the size of a dim (batch=8).", _INPUTS),
]
Ranges = Annotated[
    list[str] | None,
    _repeatable("--shape", "DIM=A..B", "A dim's sizes: batch=1..32, batch=8, or in steps, height=32..960:32.", _INPUTS),
]
Values = Annotated[list[str] | None, _repeatable("--value", "INPUT=JSON", "A small input's value (sr=16000).", _INPUTS)]
Inputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--inputs",
        metavar="FILE.npz",
        help="Inputs by name, as numpy.savez writes them. Any that it lacks are made up.",
        rich_help_panel=_INPUTS,
        show_default=False,
    ),
]


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("it is not a non-negative integer")
    return int(text)


def _shapes(text: str) -> list[list[int]]:
    return [[*map(_whole_number, shape.split("x"))] for shape in text.split(",")]


def _range(text: str) -> range:
    ends, _, step = text.partition(":")
    first, dots, last = ends.partition("..")
    sizes = range(_whole_number(first), _whole_number(last if dots else first) + 1, _whole_number(step or "1"))
    if not sizes:
        raise ValueError("its first size is greater than its last")
    return sizes


def _bindings(pairs: Sequence[str] | None, flag: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    found = {}
    for pair in pairs or ():
        name, equals, text = pair.rpartition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} has no '=' between a name and a value", param_hint=flag)
        if name in found:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint=flag)
        try:
            found[name] = parse(text)
        except ValueError as error:
            raise typer.BadParameter(f"cannot read the value in {pair!r}: {error}", param_hint=flag) from None
    return found


def options_of(precision: Precision, dims: Dims, consts: Consts, keep_fp32: KeepFp32) -> Options:
    bound = _bindings(dims, "--dim", _whole_number), _bindings(consts, "--const", json.loads)
    return Options(precision.value, *bound, keep_fp32 or ())


def ranges_of(ranges: Ranges) -> dict[str, range]:
    return _bindings(ranges, "--shape", _range)


def calls_of(shapes: Shapes, values: Values, files: Inputs) -> list[Given]:
    """A call for each of the shapes between commas, or each file. What is given once holds for all of them."""
    choices, fixed = _bindings(shapes, "--shape", _shapes), _bindings(values, "--value", json.loads)
    sources: Sequence[Path | None] = files or [None]
    count = max(map(len, (*choices.values(), sources)))
    if any(len(each) not in (1, count) for each in (*choices.values(), sources)):
        raise typer.BadParameter(f"each list of shapes or files must have 1 or {count} members", param_hint="--shape")
    return [
        Given({name: each[call % len(each)] for name, each in choices.items()}, fixed, sources[call % len(sources)])
        for call in range(count)
    ]


def call_of(shapes: Shapes, values: Values, files: Inputs) -> Given:
    given, *others = calls_of(shapes, values, files)
    if others:
        raise typer.BadParameter("this command takes one shape for each name, and one file", param_hint="--shape")
    return given
