"""The size algebra against plain integers."""

import operator
import random

import pytest

from onnx2triton.codegen.ir.bounds import interval, nonnegative
from onnx2triton.codegen.ir.indexing import flatten, unflatten
from onnx2triton.codegen.ir.sizes import Dim, Index, Knowledge, floordiv, maximum, minimum, mod, recombined
from onnx2triton.codegen.ir.terms import substitute

B, S, P = (Dim(name, Knowledge()) for name in "bsp")
b, s, p = B.size, S.size, P.size
DIVISORS = [1, 2, 3, 4, 6, 12, -2, s, 4 * s, s + p, b * s, 2 * s + 2 * p]
INDICES = [Index("i", 12), Index("j", s), Index("k", 4 * b * s), Index("m", s + p), Index("n", 4)]
OPERATIONS = [
    (operator.add, operator.add),
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (minimum, min),
    (maximum, max),
]
BY_DIVISOR = [(operator.mul, operator.mul), (floordiv, operator.floordiv), (mod, operator.mod)]


def random_size(rng, depth, samples):
    """A size, and its value in each sample as computed without the algebra."""
    if depth == 0:
        leaf = rng.choice([b, s, p, rng.randint(-5, 12), *(index.size for index in INDICES * 2)])
        return leaf, [substitute(leaf, sample) for sample in samples]
    left, left_values = random_size(rng, depth - 1, samples)
    if rng.random() < 0.6:
        (ours, plain), right = rng.choice(BY_DIVISOR), rng.choice(DIVISORS)
        right_values = [substitute(right, sample) for sample in samples]
    else:
        ours, plain = rng.choice(OPERATIONS)
        right, right_values = random_size(rng, rng.randrange(depth), samples)
    return recombined(ours(left, right)), list(map(plain, left_values, right_values))


def random_sample(rng):
    dims = {B: rng.randint(1, 4), S: rng.randint(1, 7), P: rng.randint(0, 5)}
    extents = [substitute(index.extent, dims) for index in INDICES]
    return dims | {index: rng.choice([0, n - 1, rng.randrange(n)]) for index, n in zip(INDICES, extents, strict=True)}


@pytest.mark.parametrize("seed", range(4))
def test_simplified_sizes_keep_their_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(200):
        samples = [random_sample(rng) for _ in range(6)]
        size, values = random_size(rng, rng.randint(1, 5), samples)
        assert [substitute(size, sample) for sample in samples] == values, size
        low, high = interval(size)
        assert low <= min(values) and max(values) <= high, size
        assert not nonnegative(size) or min(values) >= 0, size


@pytest.mark.parametrize("shape", [(b, s, 12, 32), (b, 4, s + p, 8), (3, 5, 7), (s, s, b), (b, 1, 2 * s)])
def test_an_index_taken_apart_and_put_together_is_itself(shape):
    count = 1
    for extent in shape:
        count *= extent
    flat = Index("flat", count).size
    assert flatten(unflatten(flat, shape), shape) is flat
    index = tuple(Index(f"i{axis}", n).size if n != 1 else 0 for axis, n in enumerate(shape))
    assert unflatten(flatten(index, shape), shape) == index


def test_sums_divide_exactly():
    assert floordiv(64 * b * (s + p), 16 * s + 16 * p) is 4 * b


@pytest.mark.parametrize("other", [Dim("batch", Knowledge()), Index("batch", 5)], ids=["a dim", "a loop variable"])
def test_atoms_of_one_name_commute_and_divide(other):
    left, right = Index("batch", 7).size, other.size
    assert left * right is right * left
    assert floordiv(left * right, right) is floordiv(right * left, right) is left
    assert floordiv(left * right, left) is right
