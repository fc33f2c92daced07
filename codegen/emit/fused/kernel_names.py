"""A function's name, from what its expressions compute."""

from collections.abc import Iterator, Mapping, Sequence

from ...ir.dtypes import DType
from ...ir.geometry import Geometry
from ...ir.scalars import Apply, Parameter
from ...ir.tensors import Origin, Reduction
from ...ir.terms import Term, postorder, subterms, walk
from ...names import snake_case
from ...plan.access import Read, Write
from .idioms import idiom_of, is_weight

MAX_WORDS = 3
MAX_PLAIN_STEPS = 4
"""More arithmetic than this, with no idiom in it, is better known by its operator's name, as a Resize is."""

_NORMS = frozenset({"layer_norm", "rms_norm"})
_PARTS_OF_OPERATORS = frozenset({"relu", "relu6", "clip", "mean", "gather"})
"""Idioms that say little alone, as larger operators are lowered into them: Softplus takes a `relu`."""
_ARITHMETIC = frozenset({"add", "sub", "mul", "div"})
_FUNCTIONS = frozenset({"exp", "log", "sqrt", "sigmoid", "tanh", "erf", "sin", "cos", "abs", "pow"})


def kernel_name(roots: Sequence[Term], origins: Sequence[Origin], window: Geometry | None) -> str:
    """The idioms in a function and the steps that join them; or its operators, where the IR shows neither."""
    terms = list(postorder(roots, _values))
    idioms = {term: idiom for term in terms if (idiom := idiom_of(term))}
    absorbed = {part for term, idiom in idioms.items() for part in idiom.absorbs if part is not term}
    found = {term: idiom.word for term, idiom in idioms.items() if term not in absorbed}
    steps = [term for term in terms if _computes(term) and term not in absorbed and term not in found]
    is_plain = all(map(_is_plain, steps)) and (bool(found) or len(steps) <= MAX_PLAIN_STEPS)
    is_told = is_plain or not _PARTS_OF_OPERATORS.issuperset(found.values())
    words = list(_words(terms, found, set(steps))) if is_told else []
    if words and all(isinstance(root, Write) and root.tensor.dtype is DType.BOOL for root in roots):
        words.append(("mask", True))
    is_one_reduction = len(origins) == 1 and all(word == "mean" or word.startswith("reduce") for word, _ in words)
    if not words or is_one_reduction:
        op_types = (origin.op_type.replace("MatMul", "Matmul") for origin in origins if origin.op_type != "Cast")
        words = [(snake_case(op_type), True) for op_type in op_types]
    chosen = _chosen(words)
    slides = [place for place, word in enumerate(chosen) if word == "depthwise" or word.endswith("pool")]
    if window and slides:
        chosen.insert(slides[0] + 1, window.label)
    return "_".join(filter(None, chosen))


def _values(term: Term) -> list[Term]:
    return [part for part in subterms(term) if not (isinstance(term, Read) and part is term.mask)]


def _computes(term: Term) -> bool:
    """Not if it only chooses by place, as padding and concatenation do."""
    if isinstance(term, Apply):
        return term.op != "where" and any(isinstance(part, Read | Parameter) for part in walk(term))
    return isinstance(term, Reduction)


def _is_plain(step: Term) -> bool:
    return isinstance(step, Reduction) or (isinstance(step, Apply) and step.op in _ARITHMETIC | _FUNCTIONS)


def _words(terms: Sequence[Term], idioms: Mapping[Term, str], steps: set[Term]) -> Iterator[tuple[str, bool]]:
    """Each word in the order of computing, with whether it is one to keep when there are too many."""
    streams: dict[Term, frozenset[object]] = {}
    has_norm = False
    for term in terms:
        is_stream = isinstance(term, Parameter) or (isinstance(term, Read) and bool(term.free) and not is_weight(term))
        own = [term.tensor if isinstance(term, Read) else term] * is_stream
        streams[term] = frozenset(own).union(*(streams[part] for part in _values(term)))
        if term in idioms:
            has_norm |= idioms[term] in _NORMS
            yield idioms[term], True
        elif term not in steps:
            continue
        elif isinstance(term, Reduction):
            yield f"reduce_{term.kind.partition('_')[0]}", True
        elif isinstance(term, Apply) and term.op in _FUNCTIONS:
            yield term.op, True
        elif isinstance(term, Apply) and term.op in _ARITHMETIC and term.dtype.is_float:
            left, right = (streams[arg] for arg in term.args)
            if left and right and left != right:
                yield term.op, False
            elif any(map(is_weight, term.args)) and (left or right) and not has_norm:
                yield {"add": "bias", "mul": "scale"}.get(term.op, term.op), False


def _chosen(words: Sequence[tuple[str, bool]]) -> list[str]:
    matters = dict(words)
    if "quantize" in matters and "dequantize" in matters:
        matters = {word: keep for word, keep in matters.items() if not word.endswith("quantize")} | {"requantize": True}
    if "depthwise" in matters or any(word in matters for word in (*_NORMS, "softmax")):
        matters = {word: keep for word, keep in matters.items() if word not in ("bias", "scale")}
    kept = sorted(matters, key=matters.__getitem__)[-MAX_WORDS:]
    return [word for word in matters if word in kept]
