"""Names for sizes, which say how the host computes them."""

import re
from itertools import takewhile

from ..ir.poly import Atom, Monomial, Size, atoms_of, content, long_division
from ..ir.sizes import Binary, Dim, Min, Quotient, Remainder
from ..names import MAX_NAME_LENGTH


def size_name(size: Size) -> str:
    """How the host computes it, in short: `past_plus_1`, `height_over_8`, or `rows` for a product of several dims."""
    name = _size_words(size)
    summands = [summand.split("_")[::-1] for summand in name.split("_plus_")]
    shared = [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*summands, strict=False))]
    is_sum_of_dims = len(summands) > 1 and all(isinstance(atom, Dim) for atom in atoms_of(size))
    if is_sum_of_dims and shared and not shared[0].isdigit():
        # `past_sequence_length` plus `sequence_length` is `total_sequence_length`.
        name = "_".join(["total", *reversed(shared)])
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
