"""The name and the docstring of a generated function."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from ..ir.dtypes import DType
from ..ir.geometry import Geometry
from ..ir.poly import terms_of
from ..ir.program import Program
from ..ir.scalars import Apply, Parameter
from ..ir.tensors import Input, Origin, Reduction, Tensor, WindowReduction
from ..ir.terms import Term, postorder, subterms, walk
from ..names import printable, snake_case
from ..plan.access import Read, Write
from ..plan.launches import GeneratedLaunch, HookPlan, Launch
from .idioms import idiom_of, is_weight

MAX_WORDS = 3
MAX_PLAIN_STEPS = 4
"""More arithmetic than this, with no idiom in it, is better known by its operator's name, as a Resize is."""
MAX_LISTED_OPERATORS = 12
"""Past this, a docstring names each operator once."""

_NORMS = frozenset({"layer_norm", "rms_norm"})
_PARTS_OF_OPERATORS = frozenset({"relu", "relu6", "clip", "mean", "gather"})
"""Idioms that say little alone, as larger operators are lowered into them: Softplus takes a `relu`."""
_ARITHMETIC = frozenset({"add", "sub", "mul", "div"})
_FUNCTIONS = frozenset({"exp", "log", "sqrt", "sigmoid", "tanh", "erf", "sin", "cos", "abs", "pow"})


class Title(NamedTuple):
    name: str
    summary: str


class Titles:
    def __init__(self, program: Program) -> None:
        self._outputs = set(program.roots)
        self._geometries: Mapping[Origin, Geometry] = {
            origin: tensor.geometry
            for tensor in program.tensors()
            if tensor.geometry and not tensor.geometry.is_pointwise
            for origin in tensor.origins
        }

    def window(self, launch: Launch, role: str) -> Geometry | None:
        """That of a pool or a depthwise convolution in the function, or of the convolution that it is im2col for."""
        kernel = launch.kernel
        of_call = (
            [origin for result in kernel.call.results.values() for origin in result.origins] if kernel.call else []
        )
        if role == "a":
            origins = of_call
        else:
            computing = kernel.own_origins if role in ("", "epilogue") else kernel.hook_origins.get(role, ())
            origins = [origin for origin in computing if origin not in of_call] if _has_window(launch, role) else []
        return next((self._geometries[origin] for origin in reversed(origins) if origin in self._geometries), None)

    def of_all(self, functions: Sequence[Sequence[tuple[Launch, str]]]) -> list[Title]:
        """For each function, given the launches that use it. Those of one name add what sets each apart."""
        titles = [self._title(uses) for uses in functions]
        namesakes: dict[str, list[int]] = defaultdict(list)
        for number, title in enumerate(titles):
            namesakes[title.name].append(number)
        for name, numbers in namesakes.items():
            traits = {number: _traits(*functions[number][0], self._outputs) for number in numbers if len(numbers) > 1}
            stem = name.removesuffix("_epilogue")
            for number, own in traits.items():
                special = [
                    each for each in own if each not in name and any(each not in all_ for all_ in traits.values())
                ]
                titles[number] = titles[number]._replace(name="_".join([stem, *special[:1]]) + name.removeprefix(stem))
        return titles

    def _title(self, uses: Sequence[tuple[Launch, str]]) -> Title:
        launch, role = uses[0]
        kernel, window = launch.kernel, self.window(launch, role)
        if isinstance(launch, GeneratedLaunch):
            name = _name(launch.writes, kernel.own_origins or kernel.origins, window) or "copy"
            length, *lengths = {each.kernel.variables[-1].extent for each, _ in uses} if kernel.reduces else [None]
            over = " over rows" * kernel.reduces + f" of {length}" * (isinstance(length, int) and not lengths)
            return Title(name, f"{_op_list(kernel.origins) or 'A copy'}{over}{_for(window)}.")
        launcher, hook = launch.launcher, launch.arguments[role]
        assert isinstance(hook, HookPlan)
        if role == "epilogue":
            origins = kernel.own_origins
            name = _name([hook.body], origins, window)
            return Title(f"{name}_epilogue", f"{_op_list(origins)} on a tile of {launcher}'s result{_for(window)}.")
        if role == "out":
            return Title(f"store_{launcher}", f"Store a tile of {launcher}'s result.")
        if hook.given:
            return Title(f"{launcher}_{role}", f"The function `{role}` of {launcher}, on one tile.")
        origins = kernel.hook_origins[role]
        if window and role == "a":
            others = [origin for origin in origins if origin not in self._geometries]
            name = "_".join(filter(None, ["im2col", window.label, _name([hook.body], others, None)]))
            return Title(name, f"A tile of im2col{_through(others)}{_for(window)}.")
        name = _name([hook.body], origins, window)
        parts = [role] * (role not in ("a", "b") or not name) + [name] * bool(name)
        return Title("_".join(["load", *parts]), f"A tile of {launcher}'s operand `{role}`{_through(origins)}.")


def _terms(launch: Launch, role: str) -> Sequence[Term]:
    if isinstance(launch, GeneratedLaunch):
        return walk(*launch.writes)
    hook = launch.arguments[role]
    assert isinstance(hook, HookPlan)
    return walk(hook.body)


def _has_window(launch: Launch, role: str) -> bool:
    """A convolution's bias has its node's origin too, and may be added in another kernel than its window's."""
    return any(isinstance(term, WindowReduction) for term in _terms(launch, role))


def _traits(launch: Launch, role: str, outputs: set[Tensor]) -> list[str]:
    """What could tell a function from another of its name, most telling first."""
    reads = [term for term in _terms(launch, role) if isinstance(term, Read) and not is_weight(term)]
    op_types = [snake_case(origin.op_type) for origin in launch.kernel.origins]
    if not role:
        moves = [word for word in ("gather", "resize", "concat", "transpose", "slice") if word in op_types]
        return moves + ["to_output"] * outputs.issuperset(launch.kernel.writes)
    is_slice = any(dict(terms_of(index)).get((), 0) > 0 for read in reads for index in read.indices)
    traits = {
        "input": any(isinstance(read.tensor.definition, Input) for read in reads),
        "resize": "resize" in op_types,
        f"{len(reads)}_parts": len(reads) > 1 and role == "a",
        "slice": is_slice,
    }
    return [trait for trait, holds in traits.items() if holds]


def _for(window: Geometry | None) -> str:
    return f", for a {window}" if window else ""


def _through(origins: Sequence[Origin]) -> str:
    return f", through {_op_list(origins)}" if origins else ""


def _op_list(origins: Sequence[Origin]) -> str:
    op_types = [op_type for op_type, _ in groupby(origin.op_type for origin in origins)]
    return ", ".join(map(printable, dict.fromkeys(op_types) if len(op_types) > MAX_LISTED_OPERATORS else op_types))


def _name(roots: Sequence[Term], origins: Sequence[Origin], window: Geometry | None) -> str:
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
