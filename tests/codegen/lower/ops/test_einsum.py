import numpy as np
import pytest

from onnx2triton import CompileError
from support import assert_close, normal, parse


def einsum(equation, shapes, element="float"):
    """Every extent but 1 is dynamic."""
    dims = [",".join("1" if extent == 1 else f"n{extent}" for extent in shape) for shape in shapes]
    names = [f"x{place}" for place in range(len(shapes))]
    inputs = ", ".join(f"{element}{f'[{own}]' * bool(own)} {name}" for own, name in zip(dims, names, strict=True))
    return f'({inputs}) => (y) {{ y = Einsum<equation="{equation}">({", ".join(names)}) }}'


@pytest.mark.parametrize(
    ("equation", "shapes", "products"),
    [
        ("bqhd,bkhd->bhqk", [(2, 19, 3, 33), (2, 37, 3, 33)], 1),
        ("ij,kl,jk->li", [(5, 7), (9, 4), (7, 9)], 2),
        ("...ij, ...jk", [(2, 1, 5, 7), (3, 7, 4)], 1),
        ("i...i,ia->a...", [(4, 3, 2, 4), (4, 5)], 1),
        ("abc,cd->d", [(2, 3, 5), (5, 7)], 1),
        ("ij,ij->i", [(1, 7), (5, 7)], 1),
        ("b,A,", [(3,), (5,), ()], 0),
        ("ii", [(6, 6)], 0),
        ("ij,jk->ik", [(3, 0), (0, 2)], 1),
    ],
)
def test_einsum(build, equation, shapes, products):
    model, operands = build(einsum(equation, shapes)), [normal(*shape, seed=n) for n, shape in enumerate(shapes)]
    assert_close(model(*operands), np.asarray(np.einsum(equation, *operands)))
    assert model.launchers.count("matmul") == products


def test_integers_are_exact(build):
    a, b = (normal(4, 9, seed=seed).astype(np.int64) * 2**28 + 1 for seed in (0, 1))
    assert_close(build(einsum("ij,kj", [a.shape, b.shape], "int64"))(a, b), a @ b.T)


@pytest.mark.parametrize("equation", ["ijk->i", "i->i", "ij->k", "ij->ii", "ij,jk", "i.j", "...i...", "ijk..."])
def test_a_bad_equation_is_refused(build, equation):
    with pytest.raises(CompileError, match="Einsum"):
        build(parse(einsum(equation, [(2, 3)])))
