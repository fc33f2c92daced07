"""What generated code may import from `kernels/`. It is read as text, as compiling does not load Triton."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from importlib import resources
from pathlib import Path


def sources(folder: str) -> dict[str, str]:
    """The text of each module in `kernels` or `runtime`, by its path in that folder."""
    root = Path(str(resources.files(f"onnx2triton.{folder}")))
    return {file.relative_to(root).as_posix(): file.read_text("utf-8") for file in sorted(root.rglob("*.py"))}


@functools.cache
def modules_by_name() -> dict[str, str]:
    """The module of each public function and class. A name that two modules define is neither's."""
    found = defaultdict(list)
    for file, text in sources("kernels").items():
        for name in re.findall(r"^(?:def|class) ([A-Za-z]\w*)", text, re.MULTILINE):
            found[name].append(file.removesuffix(".py").replace("/", "."))
    return {name: modules[0] for name, modules in found.items() if len(modules) == 1}


def imports(used: Iterable[str]) -> list[str]:
    """The lines that import whichever of these names are the library's."""
    wanted = defaultdict(list)
    for name in sorted(used):
        if module := modules_by_name().get(name):
            wanted[module].append(name)
    return [f"from .kernels.{module} import {', '.join(wanted[module])}" for module in sorted(wanted)]
