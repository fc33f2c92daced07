"""Names that a person would choose for a function's values. Nothing here affects results."""

from collections.abc import Iterator, Mapping, Sequence

from ...ir.dtypes import DType
from ...ir.poly import Poly
from ...ir.scalars import Apply, Cast, Const, Conversion, Expr, SizeValue
from ...ir.sizes import Quotient, Remainder
from ...ir.tensors import Lookup, Reduction, Tap, Tensor, WindowReduction
from ...ir.terms import Term, walk
from ...plan.access import Read
from .addresses import Anchor
from .idioms import idiom_of, is_dequantization, is_quantization, is_weight, rotation_in, squared
from .operand_names import Readers, is_fixed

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
    "rint": "rounded",
    "eq": "matches",
    "ne": "differs",
    "lt": "is_below",
    "ge": "is_past",
    "and": "both",
    "or": "either",
    "not": "opposite",
}
_REDUCED = {"sum": "total", "prod": "product", "max": "row_max", "min": "row_min", "max_ignoring_nan": "row_max"}
_POOLED = {"sum": "total", "max": "largest", "min": "smallest"}
_GATED = frozenset({"swish", "hard_swish", "gelu"})


def condition_names(terms: Sequence[Term], stems: Mapping[Tensor, str]) -> dict[Term, str]:
    """A concatenation compares an index with where each of its parts starts."""
    names: dict[Term, str] = {}
    for term in terms:
        match term:
            case Read(tensor, mask=mask) if not is_weight(term):
                names.setdefault(mask, f"{stems[tensor]}_mask")
            case Apply("where", (Apply("lt", (SizeValue(), _)) as condition, first, second)):
                ours, theirs = (next(_tensors_in(part), None) for part in (first, second))
                if ours and theirs:
                    part = "second_part" if ours is theirs else stems[theirs]
                    names.setdefault(condition, f"before_{part}")
                    names.setdefault(Apply("ge", condition.args, DType.BOOL), f"from_{part}")
    return names


def _tensors_in(value: Expr) -> Iterator[Tensor]:
    return (term.tensor for term in walk(value) if isinstance(term, Read))


def idiom_name(term: Term, names: Mapping[Term, str], readers: Readers) -> str | None:
    """The name of a value that deserves its own line."""
    match term:
        case Anchor():
            return "anchor"
        case Apply("div", (Reduction("sum") as total, count)) if not count.free:
            return _statistic(total, names)
        case Apply("mul", (Reduction("sum") as total, Const())):
            return _statistic(total, names)
        case Apply("sub", (_, subtracted)) if names.get(subtracted, "").startswith("mean"):
            return "centered"
        case Apply("sub", (minuend, Apply("mul"))) if names.get(minuend, "").startswith("mean_square"):
            return "variance"
        case Apply("div", (Const(1), Apply("sqrt"))):
            return "rstd"
        case Apply() | Cast() if is_quantization(term) and not is_quantization(readers.get(term)):
            return "quantized"
        case Apply("minimum") if isinstance(reader := readers.get(term), Apply) and reader.op == "mul":
            return "gate" if (idiom := idiom_of(term)) and idiom.word in ("relu6", "hard_sigmoid") else None
    return None


def _statistic(total: Reduction, names: Mapping[Term, str]) -> str:
    if (base := squared(total)) is None:
        return "mean"
    is_centered = isinstance(base, Apply) and base.op == "sub" and names.get(base.args[1], "").startswith("mean")
    return "variance" if is_centered or names.get(total, "").startswith("squared_deviations") else "mean_square"


def value_name(term: Term, names: Mapping[Term, str], readers: Readers) -> str:
    if (idiom := idiom_of(term)) and idiom.word in _GATED:
        return "activated"
    match term:
        case Lookup(value) if value in names:
            return f"{names[value].removesuffix('s').removesuffix('_id')}_index"
        case Reduction(kind):
            return "sum_of_squares" if kind == "sum" and squared(term) is not None else _REDUCED[kind]
        case WindowReduction(kind):
            return _POOLED[kind]
        case Apply() if isinstance(reader := readers.get(term), Apply) and reader.op in ("sin", "cos"):
            return "angle"
        case Apply("mul") if is_dequantization(term):
            return "dequantized"
        case Apply("add", (Const(), Apply("erf" | "tanh")) | (Apply("erf" | "tanh"), Const())):
            return "gate"
        case Apply("add") if rotation_in(term):
            return "rotated"
        case Apply("add", (Apply("mul", factors), _)) if any(
            names.get(each, "").startswith("gain") for each in factors
        ):
            return "normalized"
        case Apply("add", args) if any(map(is_fixed, args)):
            return "biased"
        case Apply("mul" | "div", args) if any(map(is_fixed, args)):
            return "scaled"
        case Apply("and") if not any(isinstance(part, Read) for part in walk(term)):
            return "inside"
        case Apply(op):
            return _NOUNS.get(op, f"{op}_value")
        case Conversion():
            return f"as_{term.target}"
        case Lookup():
            return "picked"
        case Poly() if len(taps := [variable.name for variable in term.free if isinstance(variable, Tap)]) == 1:
            return taps[0].removeprefix("k")
        case Quotient():
            return "outer"
        case Remainder():
            return "inner"
        case SizeValue():
            return "position"
    return "offset"
