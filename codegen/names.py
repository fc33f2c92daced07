"""A model's own names, which may be any text, as Python identifiers and as text that is safe to show."""

import builtins
import keyword
import re
from collections.abc import Iterable

from .library import modules_by_name

MAX_NAME_LENGTH = 40

# What generated modules import besides the kernel library, what their functions are handed, and the methods of `dims`.
OURS = frozenset(
    """itertools np torch triton tl libdevice fused host self device recorder weights dims sizes forward run args
    require require_same_shape""".split()
)


def snake_case(text: str) -> str:
    """`transA` as `trans_a`, `LayerNorm.weight` as `layer_norm_weight`; empty if no ASCII letter or digit is left."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", text)
    return "_".join(re.findall(r"[a-z0-9]+", spaced.lower()))


def printable(text: str) -> str:
    """`text` made safe for a comment, a docstring or a string in generated code."""
    return "".join(char if " " <= char <= "~" and char not in '\\"' else "?" for char in text)


def visible(text: str) -> str:
    """A model's names can hold anything. Control characters are spelled out, so that nothing acts on them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or hasattr(builtins, name) or name in OURS or name in modules_by_name()


def _shortened(name: str) -> str:
    """Cut between words, unless the first alone is too long."""
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return name[: MAX_NAME_LENGTH + 1].rpartition("_")[0] or name[:MAX_NAME_LENGTH]


class Namer:
    """Hands out identifiers, each once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, wish: str, fallback: str = "value") -> str:
        stem = _shortened(snake_case(wish)) or fallback
        if stem[0].isdigit():
            stem = f"{fallback}_{stem}"
        if is_reserved(stem):
            stem += "_"
        name = stem
        while name in self.taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem.rstrip('_')}_{self._counts[stem]}"
        self.taken.add(name)
        return name
