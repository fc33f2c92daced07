"""One offline page of a package's launches. `page.js` builds it from data, and never reads a model's text as HTML."""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib import resources
from itertools import groupby
from pathlib import Path
from string import Template
from typing import Any

from pygments.lexers import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, String

from ...codegen.errors import CompileError
from ...codegen.names import visible
from ...codegen.package.manifest import GENERATOR
from ..commands.bench import LaunchTime
from ..commands.folder import Folder
from ..commands.inspection import Inspection
from ..commands.listing import Site, definitions
from . import formatting
from .folding import stretches
from .formatting import scaled

_MARK = f'<meta name="generator" content="{GENERATOR}">'.encode()
_STYLES = {
    Comment: "comment",
    String.Doc: "comment",
    String: "string",
    Number: "number",
    Keyword: "keyword",
    Name.Decorator: "keyword",
    Name.Function: "function",
}


def write_page(path: Path, title: str, folder: Folder, found: Inspection) -> None:
    """It replaces an earlier page, and no other file."""
    try:
        if path.is_file() and path.stat().st_size and _MARK not in _start_of(path):
            raise CompileError(f"{path} exists and is not a page that inspect wrote; choose another name")
        path.write_text(_page(_data(title, folder, found)), "utf-8")
    except OSError as error:
        raise CompileError(f"cannot write {path}: {error.strerror}") from None


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _page(data: dict[str, Any]) -> str:
    frame, style, script = (
        resources.files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    policy = f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}"
    content = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return Template(frame).substitute(policy=policy, style=style, script=script, data=content)


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _data(title: str, folder: Folder, found: Inspection) -> dict[str, Any]:
    sources = _Sources(folder)
    sites = folder.listing.sites({place: launch["line"] for place, launch in enumerate(found.launches)})
    times = {each.launch: each for each in found.bench.launches} if found.bench else {}
    launches = [
        {
            "kernel": launch["kernel"],
            "nodes": [[visible(node["op_type"]), visible(node["name"])] for node in launch["nodes"]],
            "facts": [*_facts(launch, times.get(place))],
            "microseconds": times[place].microseconds if place in times else None,
            "sources": sources.of(launch, site),
        }
        for place, (launch, site) in enumerate(zip(found.launches, sites, strict=True))
    ]
    summary = {
        "Inputs": formatting.ports(found.inputs),
        "Outputs": formatting.ports(found.outputs)
        + [("where", f"{dim} = {meaning}") for dim, meaning in found.dims.items()],
        "Totals": [*formatting.totals(found)],
        "Read-backs": [formatting.read_back(read) for read in found.read_backs],
    }
    sections = [(name, [[*map(visible, row)] for row in rows]) for name, rows in summary.items() if rows]
    folded = [(each.function and each.title, each.launches) for each in stretches(found.launches)]
    parts = {"summary": sections, "launches": launches, "stretches": folded, "sources": sources.highlighted}
    return {"title": visible(title), **parts}


def _facts(launch: dict[str, Any], time: LaunchTime | None) -> Iterator[tuple[str, str]]:
    if time:
        yield "Time", f"{time.microseconds:.1f} µs, which is {time.share_of_limit:.0%} of the {time.bound} limit"
        yield "Work", f"{scaled(time.bytes, 'B')} moved, {scaled(time.operations)} operations"
    if estimate := launch["estimate"]:
        yield "Estimate", formatting.estimate([estimate]) + ": far above it" * estimate.is_cliff
    yield "Reads", ", ".join(launch["reads"]) or "only weights"
    for buffer in launch["writes"]:
        yield "Writes", f"{buffer['name']}: {formatting.buffer_type(buffer)}"
    if launch["dot"]:
        yield "Products", launch["dot"]
    yield "Not fused further", launch["stored_because"]


class _Sources:
    """Each piece of code once, however many launches use it."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._fused = folder, definitions(folder.text("fused.py"), "fused.py")
        self._lexer = PythonLexer()
        self.highlighted: dict[str, list[tuple[str, str]]] = {}

    def of(self, launch: dict[str, Any], site: Site | None) -> list[str]:
        """The titles of the launch's own kernels, its call, and any hand-written kernel."""
        functions = launch["functions"] | (site.functions if site else {})
        own = [name for name in dict.fromkeys(functions.values()) if name in self._fused]
        titles = [self._add(f"fused.py: {name}", self._fused[name]) for name in own]
        if site:
            titles.append(self._add(f"model.py: line {site.lines.start}", site.source))
        if "kernel" not in functions and (file := self._folder.listing.file_of(launch["launcher"])):
            titles.append(file if file in self.highlighted else self._add(file, self._folder.text(file)))
        return titles

    def _add(self, title: str, source: str) -> str:
        if title not in self.highlighted:
            runs = groupby(self._lexer.get_tokens(source), lambda token: _style(token[0]))
            self.highlighted[title] = [(style, "".join(text for _, text in run)) for style, run in runs]
        return title


def _style(token: Any) -> str:
    return next((style for kind, style in _STYLES.items() if token in kind), "")
