"""Printing. Text from a model never passes for markup or for a terminal's own codes."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import typer
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from ...codegen.names import visible

UNWRAPPED = 10_000
"""The width of a file or a pipe, whose readers want whole lines."""

Piece = str | tuple[str, str]
"""Text, or text and its style."""


def text(*pieces: Piece) -> Text:
    styled = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
    return Text.assemble(*((visible(words), style) for words, style in styled), overflow="fold")


def heading(title: str) -> Text:
    return text((title, "bold"))


def table(rows: Iterable[Sequence[str | Text]], header: Sequence[str] = (), right: Sequence[int] = ()) -> Padding:
    """Indented columns, of which those in `right` are aligned to the right. Text wraps, unless it is an `aside`."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    names = header or [""] * max(map(len, cells), default=0)
    columns = [
        Column(name, justify="right" if place in right else "left", no_wrap=place in right)
        for place, name in enumerate(names)
    ]
    if any(row[-1].no_wrap for row in cells):
        for column in columns[:-1]:
            column.no_wrap = True
    grid = Table(*columns, box=None, show_header=bool(header), header_style="dim", pad_edge=False)
    for row in cells:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, 2), expand=False)


def aside(words: str) -> Text:
    """A cell that is cut short if there is no room."""
    return Text(visible(words), "dim", no_wrap=True, overflow="ellipsis")


def show(result: Any, parts: Iterable[RenderableType], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = UNWRAPPED
    with console.capture() as capture:
        for part in parts:
            # The terminal wraps a plain line itself, so that a command in it can be copied.
            console.print(part, soft_wrap=isinstance(part, Text))
    typer.echo("\n".join(line.rstrip() for line in capture.get().splitlines()), color=True)


def print_json(result: Any) -> None:
    """JSON has no infinity, so that becomes null."""
    finite = json.loads(json.dumps(result, default=asdict), parse_constant=lambda _: None)
    typer.echo(json.dumps(finite, indent=2))


def complain(message: str) -> None:
    typer.echo("\n".join(map(visible, message.split("\n"))), err=True)


@contextmanager
def progress(title: str, steps: Sequence[str] = ()) -> Iterator[Callable[[str], None]]:
    """A function to call as each step starts. It draws on stderr if that is a terminal, and leaves nothing behind."""
    with _bar(title, len(steps) or None) as (bar, task):

        def on_step(step: str) -> None:
            done = steps.index(step) if step in steps else None
            bar.update(task, description=visible(f"{title}: {step}"), completed=done, refresh=True)

        yield on_step


@contextmanager
def counting(title: str) -> Iterator[Callable[[str, int, int], None]]:
    """As `progress`, for a function to call with a step and how much of it is done, of how much."""
    with _bar(title, None) as (bar, task):

        def on_progress(step: str, done: int, total: int) -> None:
            bar.update(task, description=f"{title} for {step}: {done} of {total}", completed=done, total=total)

        yield on_progress


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[tuple[Progress, TaskID]]:
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(20), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_interactive) as bar:
        yield bar, bar.add_task(visible(title), total=total)


def stream(words: str) -> None:
    """Print a piece of running text at once, with its line breaks and tabs."""
    print(re.sub(r"[^\n\t]+", lambda found: visible(found[0]), words), end="", flush=True)
