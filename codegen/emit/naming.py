"""Names that a person would choose, for kernels, their arguments and their values. Nothing here affects results."""

import re
from collections.abc import Container, Mapping, Sequence
from itertools import groupby

from ..ir.poly import Atom, Monomial, Size, content, lone_atom, long_division
from ..ir.scalars import Apply, Const, Conversion, SizeValue
from ..ir.sizes import Binary, Index, Min, Quotient, Remainder
from ..ir.tensors import Input, Lookup, Origin, Reduction, Tensor, Weight
from ..ir.terms import Term, walk
from ..names import MAX_NAME_LENGTH, printable, snake_case
from ..plan.access import Read, in_bounds

_IDIOMS = {
    r"reduce_mean sub (pow|mul) reduce_mean add sqrt div( mul)?( add)?|layer_normalization": "layer_norm",
    r"(pow|mul) reduce_mean add sqrt (div|reciprocal mul|div mul)( mul)?|rms_normalization": "rms_norm",
    r"reduce_max sub exp reduce_sum div": "softmax",
    r"(div|mul) erf add mul mul": "gelu",
    r"sigmoid mul": "swish",
    r"add clip mul div": "hard_swish",
    r"mul neg concat mul add": "rotary",
}
MAX_WORDS = 4
_PLACEHOLDER = re.compile(r"([a-z]|val)_\d+")
"""The end of a name that an exporter made up for a weight."""

_NOUNS = {
    "add": "summed",
    "sub": "difference",
    "mul": "product",
    "div": "ratio",
    "where": "chosen",
    "exp": "exponential",
    "sqrt": "root",
    "abs": "magnitude",
    "neg": "negated",
    "minimum": "capped",
    "maximum": "raised",
    "pow": "power",
    "eq": "matches",
    "ne": "differs",
    "lt": "is_below",
    "ge": "is_past",
    "and": "both",
    "or": "either",
    "not": "opposite",
}
_CONSTANTS = {
    "add": "shift",
    "sub": "center",
    "mul": "scale",
    "div": "scale",
    "pow": "exponent",
    "minimum": "high",
    "maximum": "low",
    "lt": "limit",
    "ge": "limit",
}
_REDUCED = {"sum": "total", "prod": "product", "max": "largest", "min": "smallest", "max_ignoring_nan": "peak"}


def kernel_name(origins: Sequence[Origin]) -> str:
    words = " ".join(
        snake_case(origin.op_type.replace("MatMul", "Matmul")) for origin in origins if origin.op_type != "Cast"
    )
    for pattern, idiom in _IDIOMS.items():
        words = re.sub(rf"\b({pattern})\b", idiom, words)
    distinct = list(dict.fromkeys(words.split()))
    return "_".join(distinct if len(distinct) <= MAX_WORDS else [*distinct[:2], "to", distinct[-1]])


def op_list(origins: Sequence[Origin]) -> str:
    return ", ".join(printable(op_type) for op_type, _ in groupby(origin.op_type for origin in origins))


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


def comment_on(origins: Sequence[Origin]) -> list[str]:
    return [f"# {node_list(origins)}"] if origins else []


def buffer_name(tensor: Tensor, origins: Sequence[Origin]) -> str:
    """The innermost module that exporters record in a name, or the value's own name, or its operator's."""
    if "/" not in tensor.name and re.match(r"(?!val_|onnx::)[A-Za-z]", tensor.name):
        return tensor.name
    paths = [path for origin in tensor.origins or origins if (path := origin.name.strip("/").split("/")[:-1])]
    if not paths:
        return origins[-1].op_type if origins else "buffer"
    siblings = dict.fromkeys(path[-1] for path in paths if path[:-1] == paths[-1][:-1])
    words = snake_case("_".join(siblings if len(siblings) > 1 else paths[-1][-2:])).split("_")
    return "_".join(dict.fromkeys(words))


def operand_name(read: Read, reader: Term | None, is_first: bool, taken: Container[str]) -> str:
    """A kernel serves many layers, so its operands are named for their part in it."""
    tensor, role = read.tensor, reader.op if isinstance(reader, Apply) else ""
    if isinstance(tensor.definition, Input):
        return tensor.name
    if not isinstance(tensor.definition, Weight):
        return "x" if is_first else "skip" if role == "add" else "y"
    named = [part for part in re.split(r"[./:]+", tensor.name) if re.match(r"(?!weight$)[A-Za-z]", part)]
    is_table = any(isinstance(term, Lookup) for term in walk(read.offset))
    if named and not _PLACEHOLDER.fullmatch(named[-1]) and (tensor.rank > 1 or is_table):
        return named[-1]
    if is_table:
        return "table"
    if role == "add":
        return "shift" if "bias" in taken else "bias"
    is_vector = tensor.numel in (1, *tensor.shape)
    return {"sub": "center", "mul": "gain"}.get(role, "weight") if is_vector else "weight"


def constant_role(term: Apply, place: int, reader: Term | None) -> str:
    """What to call the constant at `place` among the operands of `term`, should it differ between layers."""
    other = term.args[place - 1]
    match term.op:
        case "add" if isinstance(reader, Apply) and reader.op == "sqrt":
            return "epsilon"
        case "add" if isinstance(other, Apply) and other.op == "rint":
            return "zero_point"
        case "sub" if isinstance(other, Conversion) and other.value.dtype.is_integer:
            return "zero_point"
    return _CONSTANTS.get(term.op, "value")


def size_name(size: Size) -> str:
    """How the host computes it, in short: `past_plus_1`, `height_over_8`, or `rows` for a product of several dims."""
    name = _size_words(size)
    return name if len(name) <= MAX_NAME_LENGTH else "extent"


def _size_words(size: Size) -> str:
    if isinstance(size, int):
        return str(size).replace("-", "minus_")
    if (shared := content(size)) > 1:
        return f"{_size_words(long_division(size, shared)[0])}_times_{shared}"
    words = []
    for monomial, factor in sorted(size.terms, key=lambda term: term[1] < 0):
        times = f"_times_{abs(factor)}" * (abs(factor) != 1)
        words += ["minus" if factor < 0 else "plus", _product_words(monomial) + times if monomial else str(abs(factor))]
    return "_".join(words).removeprefix("plus_")


def _product_words(atoms: Monomial) -> str:
    first, *others = distinct = list(dict.fromkeys(atoms))
    repeats = [f"by_{_atom_words(atom)}" for atom in distinct if atoms.count(atom) > 1]
    if not others:
        return "_".join([_atom_words(first), *repeats])
    divisors = dict.fromkeys(_size_words(atom.right) for atom in distinct if isinstance(atom, Quotient))
    is_area = all(isinstance(atom, Quotient) for atom in distinct)
    return "_".join(["area" if is_area else "rows", *["over"] * bool(divisors), *divisors, *repeats])


def _atom_words(atom: Atom) -> str:
    """A constant that only rounds a quotient, or moves a limit, is left out."""
    if not isinstance(atom, Binary):
        return str(atom)
    left, right = re.sub(r"_(plus|minus)_\d+$", "", _size_words(atom.left)), _size_words(atom.right)
    if isinstance(atom, Quotient | Remainder):
        return f"{left}_{'over' if isinstance(atom, Quotient) else 'mod'}_{right}"
    if isinstance(atom.right, int):
        return f"{left.removesuffix('_clamped')}_clamped"
    return f"{'min' if isinstance(atom, Min) else 'max'}_{left}_{right}"


def idiom_name(term: Term, names: Mapping[Term, str]) -> str | None:
    """The name of a value that deserves its own line."""
    match term:
        case Apply("div", (Reduction("sum", terms), count)) if not count.free:
            squared = terms.args[1] if isinstance(terms, Apply) and terms.op == "where" else terms
            if not (isinstance(squared, Apply) and squared.op == "mul" and squared.args[0] is squared.args[1]):
                return "mean"
            return "variance" if names.get(squared.args[0], "").startswith("centered") else "mean_square"
        case Apply("sub", (_, subtracted)) if names.get(subtracted, "").startswith("mean"):
            return "centered"
        case Apply("lt", (SizeValue(size), _)) if isinstance(index := lone_atom(size), Index) and term is in_bounds(
            index
        ):
            return f"{index.name}_mask" if index.name != "index" else "mask"
        case Apply("and", masks) if all(names.get(mask, "").endswith("mask") for mask in masks):
            return "mask"
    return None


def value_name(term: Term, names: Mapping[Term, str]) -> str:
    match term:
        case Lookup(value) if value in names:
            return f"{names[value].removesuffix('s').removesuffix('_id')}_index"
        case Reduction(kind):
            return _REDUCED[kind]
        case Apply("add", args) if any(map(_is_fixed, args)):
            return "biased"
        case Apply("mul" | "div", args) if any(map(_is_fixed, args)):
            return "scaled"
        case Apply("and") if not any(isinstance(part, Read) for part in walk(term)):
            return "inside"
        case Apply(op):
            return _NOUNS.get(op, f"{op}_value")
        case Conversion():
            return f"as_{term.target}"
        case Lookup():
            return "picked"
        case Quotient():
            return "outer"
        case Remainder():
            return "inner"
        case SizeValue():
            return "position"
    return "offset"


def _is_fixed(term: Term) -> bool:
    return isinstance(term, Const) or (
        isinstance(term, Read) and isinstance(term.tensor.definition, Weight) and term.tensor.rank < 2
    )
