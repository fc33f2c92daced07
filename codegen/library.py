"""The kernel library as the compiler sees it: the names that `kernels/specs.py` declares, and the files behind them."""

import ast
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path, PurePosixPath

from ..kernels.specs import HOST_FUNCTIONS, INTRINSICS, LAUNCHERS, SCHEDULES


def sources(folder: str) -> dict[str, str]:
    """The text of each module in `kernels` or `runtime`, by its path in that folder."""
    root = Path(str(resources.files(f"onnx2triton.{folder}")))
    return {file.relative_to(root).as_posix(): file.read_text("utf-8") for file in sorted(root.rglob("*.py"))}


@functools.cache
def modules_by_name() -> dict[str, str]:
    """The module of each name that generated code may import."""
    launchers = {name: launcher.module for name, launcher in LAUNCHERS.items()}
    return launchers | SCHEDULES | {name: each.module for name, each in (INTRINSICS | HOST_FUNCTIONS).items()}


def imports(used: Iterable[str]) -> list[str]:
    """The lines that import whichever of these names are the library's."""
    wanted = defaultdict(list)
    for name in sorted(used):
        if module := modules_by_name().get(name):
            wanted[module].append(name)
    return [f"from .kernels.{module} import {', '.join(wanted[module])}" for module in sorted(wanted)]


def files_for(code: Mapping[str, str]) -> dict[str, str]:
    """The files that a package with this generated code needs, by path: the runtime, and the kernels it imports."""
    kernels, runtime = (
        {f"{folder}/{name}": text for name, text in sources(folder).items()} for folder in ("kernels", "runtime")
    )
    needed, pending = set(), [*code.items(), *runtime.items()]
    while pending:
        for path in _imported_files(*pending.pop()):
            if path in kernels and path not in needed:
                needed.add(path)
                pending.append((path, kernels[path]))
    return {path: text for path, text in kernels.items() if path in needed} | runtime


@functools.lru_cache(128)
def _imported_files(path: str, text: str) -> tuple[str, ...]:
    """The files that the relative imports at the top level of a module could run."""
    statements = (each for each in ast.parse(text).body if isinstance(each, ast.ImportFrom) and each.level)
    return tuple(file for statement in statements for file in _files_of(statement, PurePosixPath(path)))


def _files_of(statement: ast.ImportFrom, importer: PurePosixPath) -> Iterator[str]:
    module = importer.parents[statement.level - 1].joinpath(*(statement.module or "").split("."))
    yield from (f"{folder}/__init__.py" for folder in (module, *module.parents))
    yield from (f"{each}.py" for each in (module, *(module / alias.name for alias in statement.names)))
