"""What `model.py` calls buffers, layers and lists, and its comments. Nothing here affects results."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ...ir.dtypes import DType
from ...ir.tensors import Origin, Tensor
from ...names import printable, snake_case
from ..syntax import Code, Statement

MAX_SCOPE_LENGTH = 60
_RESULTS = {"Add": "summed", "Sub": "difference", "Mul": "product", "Div": "ratio", "MatMul": "product"}

Key = TypeVar("Key")
Names = tuple[str, ...]
"""What a buffer may be called, from the shortest name to the most particular."""


def node_list(origins: Sequence[Origin]) -> str:
    """The nodes' names, with each scope that several share written once."""
    groups: list[tuple[str, list[str]]] = []
    for origin in origins:
        scope, _, leaf = printable(origin.label).rpartition("/")
        if not groups or groups[-1][0] != scope:
            groups.append((scope, []))
        groups[-1][1].append(leaf)
    spelled = []
    for scope, leaves in groups:
        names = ", ".join(leaves)
        spelled.append(names if not scope else f"{scope}/{names}" if len(leaves) == 1 else f"{scope}/{{{names}}}")
    return ", ".join(spelled)


def comment_on(origins: Sequence[Origin]) -> list[Statement]:
    return [Statement(Code(f"# {node_list(origins)}"))] if origins else []


def buffer_names(tensor: Tensor, origins: Sequence[Origin], role: str) -> Names:
    """The value's own name; or else the module that exporters record in a node's name, or its operator's.

    `role` is what its launch calls it.
    """
    if "/" not in tensor.name and re.match(r"(?!val_|onnx::)[A-Za-z]", tensor.name):
        return tensor.name, tensor.name, tensor.name
    paths = [path for origin in origins if (path := origin.name.strip("/").split("/")[:-1])]
    if not paths:
        short = whole = _RESULTS.get(origins[-1].op_type, origins[-1].op_type) if origins else "buffer"
    else:
        siblings = dict.fromkeys(path[-1] for path in paths if path[:-1] == paths[-1][:-1])
        short = "_".join(siblings if len(siblings) > 1 else paths[-1][-2:])
        whole = "_".join([*paths[-1][:-1], *siblings])
    kind = "_mask" * (tensor.dtype is DType.BOOL)
    return _each_word_once(short + kind), _each_word_once(f"{short}_{role}"), snake_case(whole + kind)


def _each_word_once(text: str) -> str:
    return "_".join(dict.fromkeys(snake_case(text).split("_")))


def told_apart(wishes: Mapping[Key, Names]) -> dict[Key, str]:
    """Where several want one name, they all take whichever of their longer ones differ most."""
    rivals: dict[str, list[Names]] = defaultdict(list)
    for names in wishes.values():
        rivals[names[0]].append(names)
    counts = {name: [len(set(level)) for level in zip(*group, strict=True)] for name, group in rivals.items()}
    return {key: names[counts[names[0]].index(max(counts[names[0]]))] for key, names in wishes.items()}


def shared_name(names: Iterable[str]) -> str:
    """The words that all the names have, less numbers: `past_key` for `past.0.key` and `past.1.key`."""
    first, *others = (snake_case(name).split("_") for name in names)
    return "_".join(word for word in first if not word.isdigit() and all(word in other for other in others))


class LayerScope(NamedTuple):
    """How a file numbers its layers. That of `encoder.layer.3.bias` is `encoder.layer.` and 3."""

    prefix: str
    first: int = 0

    def inside(self, name: str, layer: int) -> str | None:
        """The rest of a name that is in this layer's scope."""
        found = re.match(rf"\.?{re.escape(self.prefix)}{self.first + layer}\.", name.replace("/", "."))
        return name[found.end() :] if found else None

    def within(self, name: str, layer: int) -> str | None:
        """As `inside`, for a loop that may be cut so that a layer ends with the next one's first nodes."""
        following = self.inside(name, layer + 1)
        return f"next.{following}" if following else self.inside(name, layer)

    def name(self, rest: str, layer: int) -> str:
        return f"{self.prefix}{self.first + layer}.{rest}"

    def relative(self, origin: Origin, layer: int) -> Origin:
        """A node as it is called within its layer."""
        return replace(origin, name=self.within(origin.name, layer) or origin.name)

    @property
    def noun(self) -> str:
        """What the function for one layer is called: `encoder_layer`."""
        words = [word for word in snake_case(self.prefix).split("_") if word and not word.isdigit()][-2:]
        kind = words.pop().removesuffix("s") if words and re.fullmatch("(layer|block)s?", words[-1]) else "block"
        return "_".join([*(words or ["run"] * (kind == "layer")), kind])


def find_scope(columns: Iterable[Sequence[str]]) -> LayerScope | None:
    """The scope that fits most columns. Each holds the name of one weight or node in every layer."""
    votes: Counter[LayerScope] = Counter()
    for names in columns:
        # The prefix is written into generated code, so only plain characters count.
        plain = re.split(r"[^\w.]", names[0][:MAX_SCOPE_LENGTH].replace("/", ".").removeprefix("."), flags=re.ASCII)[0]
        for number in re.finditer(r"(?<=\D)\d+(?=\.)", plain):
            scope = LayerScope(plain[: number.start()], int(number[0]))
            votes[scope] += all(scope.inside(name, layer) for layer, name in enumerate(names))
    return max(+votes, key=votes.__getitem__, default=None)
