"""Names for what a function is handed: its tensors and its constants. Nothing here affects results."""

import re
from collections.abc import Mapping, Sequence

from ...ir.dtypes import DType
from ...ir.quantizers import QUANTIZERS
from ...ir.scalars import Apply, Cast, Const, Conversion, Expr, Parameter
from ...ir.tensors import Input, Reduction, Tensor, Weight, has_lookup, repeats
from ...ir.terms import Term, walk
from ...names import snake_case
from ...plan.access import Read, Write
from .idioms import is_dequantization, is_quantization, is_weight, rotation_in, squared

Readers = Mapping[Term, Term]
"""The first reader of each term of a function."""

_CONSTANTS = {"add": "shift", "sub": "center", "mul": "scale", "div": "scale", "pow": "exponent"}
_CONSTANTS |= {"minimum": "high", "maximum": "low", "lt": "limit", "ge": "limit"}


def operand_names(terms: Sequence[Term], readers: Readers) -> dict[Tensor, str]:
    """A function serves many layers, so its operands are named for their part in it."""
    rotations = [pair for term in terms if isinstance(term, Apply) and term.op == "add" and (pair := rotation_in(term))]
    angles = {part: name for pair in rotations for part, name in zip(pair, ("cos", "sin"), strict=True)}
    given = [term.name for term in terms if isinstance(term, Parameter)]
    is_scoring = "scores" in given or any(isinstance(term, Apply) and term.op == "exp" for term in terms)
    has_norm = any(isinstance(term, Reduction) for term in terms)
    names: dict[Tensor, str] = {}
    for read in terms:
        if not isinstance(read, Read) or read.tensor in names:
            continue
        tensor = read.tensor
        if read in angles:
            name = angles[read]
        elif isinstance(tensor.definition, Input):
            name = _without_layer_number(tensor.name)
        elif isinstance(tensor.definition, Weight):
            name = _weight_name(read, readers, has_norm)
        else:
            has_main = bool(given) or any(not isinstance(each.definition, Weight) for each in names)
            name = _activation_name(read, readers, has_main, is_scoring)
        follows_gain = list(names.values())[-1:] in (["gain"], ["scale"])
        names[tensor] = "shift" if name == "bias" and "bias" in names.values() and follows_gain else name
    plain = [tensor for tensor, name in names.items() if not name]
    letters = [letter for letter in "xyz" if letter not in names.values()]
    spare = letters if len(plain) <= len(letters) else [f"x{number}" for number in range(1, len(plain) + 1)]
    return names | dict(zip(plain, spare, strict=False))


def _without_layer_number(name: str) -> str:
    """`past_key_values.0.key` as `past_key`."""
    numbered = re.fullmatch(r"([a-z]+)\w*?_\d+_([a-z]\w*)", snake_case(name))
    return f"{numbered[1]}_{numbered[2]}" if numbered else name


def _use_of(read: Expr, readers: Readers) -> tuple[Apply, int] | None:
    """The operation that takes the value, after any conversion, and its place among the operands."""
    value: Term = read
    while isinstance(reader := readers.get(value), Conversion):
        value = reader
    return (reader, reader.args.index(value)) if isinstance(reader, Apply) else None


def _activation_name(read: Read, readers: Readers, has_main: bool, is_scoring: bool) -> str:
    use = _use_of(read, readers)
    if read.dtype is DType.BOOL and use and use[0].op == "where":
        return "attention_mask" if is_scoring else "condition"
    if not use:
        return ""
    operation, place = use
    if not read.free:
        return (
            "zero_point" if read.dtype.is_integer and read.tensor.dtype.bits <= 8 else _CONSTANTS.get(operation.op, "")
        )
    if _dequantizes(operation) and (scaled := _use_of(operation, readers)):
        operation, place = scaled
    if operation.op != "add" or not has_main or any(map(is_weight, operation.args)):
        return ""
    other = operation.args[1 - place]
    is_score = any(isinstance(term, Parameter) and term.name == "scores" for term in walk(other))
    sources = [term.tensor for term in walk(other) if isinstance(term, Read) and not is_weight(term)]
    is_broadcast = all(source.numel != read.tensor.numel for source in sources) and bool(sources)
    return "attention_mask" if is_score or (is_scoring and is_broadcast) else "skip"


def _weight_name(read: Read, readers: Readers, has_norm: bool) -> str:
    tensor, use = read.tensor, _use_of(read, readers)
    is_table = has_lookup(read.offset)
    is_vector = tensor.numel in (1, *tensor.shape)
    if repeats(read) > 1:
        return "weight"
    if is_table or not is_vector:
        # Exporters number the names that they make up.
        words = [word for word in re.split(r"[./:]+", tensor.name) if not re.match(r"weight|\d", word)]
        if words and not re.search(r"\d", words[-1]):
            return words[-1]
    if is_table or not (is_vector and use):
        return "table" if is_table else "weight"
    operation, place = use
    if not read.dtype.is_float and operation.op == "mul":
        return "weight_sum"
    if read.dtype is DType.INT32 and (operation.op, place) == ("sub", 1):
        return "excess"
    if operation.op == "mul" and any(_dequantizes(term) for term in (operation, readers.get(operation))):
        return "weight_scale"
    if (role := constant_role(operation, place, readers)) == "zero_point" or operation.op in QUANTIZERS:
        return role
    if operation.op == "mul" and has_norm:
        return "gain"
    return "bias" if operation.op == "add" else _CONSTANTS.get(operation.op, "weight")


def _dequantizes(term: Term | None) -> bool:
    return isinstance(term, Apply) and term.op == "mul" and is_dequantization(term)


def result_name(write: Write) -> str:
    """For one of a kernel's several results."""
    match write.value:
        case Apply("sin" | "cos" as op):
            return f"out_{op}"
        case Apply("add", args) if not any(map(is_fixed, args)):
            return "out_sum"
        case Reduction("sum") as total:
            return "out_sum" if squared(total) is None else "out_squares"
        case Apply("div", (Reduction("sum"), _)):
            return "out_mean"
        case Reduction("min" | "max" as kind):
            return f"out_{kind}"
        case Apply("div", (Const(1), Apply("sqrt"))):
            return "out_rstd"
        case Cast() if is_quantization(write.value):
            return "out_quantized"
        case Read(offset=offset) if has_lookup(offset):
            return "out_gathered"
    own = _without_layer_number(write.tensor.name)
    return f"out_{own}" if own != write.tensor.name and "/" not in write.tensor.name else "out"


def constant_role(term: Apply, place: int, readers: Readers) -> str:
    """What to call the constant at `place` among the operands of `term`, should it differ between layers."""
    other, reader = term.args[place - 1], readers.get(term)
    match term.op:
        case "add" if isinstance(reader, Apply) and reader.op == "sqrt":
            return "epsilon"
        case "quantize" | "quantize_float":
            return ("value", "scale", "zero_point" if term.op == "quantize" else "largest", "least", "greatest")[place]
        case "sub" if is_quantization(other) or (isinstance(other, Conversion) and other.value.dtype.is_integer):
            return "zero_point"
        case "mul" if _dequantizes(reader) and not _dequantizes(term):
            return "input_scale" if is_weight(other) else "weight_scale"
        case "div" if isinstance(other, Reduction):
            return "length"
    return _CONSTANTS.get(term.op, "value")


def is_fixed(term: Term) -> bool:
    """Whether it is a constant or a vector of weights, as a bias is."""
    return isinstance(term, Const) or (
        isinstance(term, Read) and is_weight(term) and term.tensor.numel in (1, *term.tensor.shape)
    )
