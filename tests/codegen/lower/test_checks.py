"""A package makes no check that always holds or that follows from its others, and it accepts the same calls."""

import itertools
import operator
import random

import pytest

from onnx2triton.codegen.emit.model.expressions import formula
from onnx2triton.codegen.ir.memo import memoizing
from onnx2triton.codegen.ir.program import Argument, Check, Port
from onnx2triton.codegen.ir.scalars import FALSE, equal, less, number
from onnx2triton.codegen.ir.sizes import floordiv, maximum, minimum, mod
from onnx2triton.codegen.ir.terms import substitute
from onnx2triton.codegen.lower.checks import simplify_checks
from onnx2triton.codegen.lower.scope import Scope


def inputs():
    scope = Scope()
    dims = [scope.new_dim(name) for name in "abc"]
    scope.program.arguments.append(Argument(Port("x", 1, ()), None, dict(enumerate(dims))))
    return scope, [dim.size for dim in dims]


def formulas(scope):
    return [formula(step.condition) for step in scope.program.steps if isinstance(step, Check)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (lambda a, b, c: [less(0, a) | equal(4 * a * b, 0)], []),
        (lambda a, b, c: [less(a, 2**31), less(a, 100)], ["a <= 99"]),
        (lambda a, b, c: [less(0, floordiv(a + 1, 2)), less(0, floordiv(a + 3, 8))], ["a >= 5"]),
        (lambda a, b, c: [less(a, b + 1), equal(2 * a + c, 2 * b + c)], ["a == b"]),
        (lambda a, b, c: [less(0, a + c), less(0, b + c), equal(a, b)], ["a == b", "a + c > 0"]),
        (lambda a, b, c: [less(a, b), less(b, c), less(a, c)], ["a < b", "b < c"]),
        (lambda a, b, c: [less(0, a + b) | (equal(c * (a + b), 0) & less(0, c))], ["a + b > 0 or c > 0"]),
        (
            lambda a, b, c: [
                equal(floordiv(a, 4), 2 * floordiv(a, 8)),
                equal(floordiv(a, 2), 2 * floordiv(a, 4)),
                equal(floordiv(a, 2), 4 * floordiv(a, 8)),
            ],
            ["a // 4 == a // 8 * 2", "a // 2 == a // 4 * 2"],
        ),
    ],
)
def test_only_the_checks_that_are_needed_stay(given, expected):
    scope, dims = inputs()
    for condition in given(*dims):
        scope.require(condition, "it")
    simplify_checks(scope)
    assert formulas(scope) == expected


def test_a_check_stays_before_the_arithmetic_that_rests_on_it():
    scope, (a, b, _) = inputs()
    scope.require(less(0, a), "a divisor")
    scope.derive((number(b) - 9) / a, "ratio")
    scope.require(less(4, a), "more")
    simplify_checks(scope)
    assert formulas(scope) == ["a > 0", "a >= 5"]


def test_a_branch_repeats_no_check_from_outside_it(build):
    graph = """(float[n] x, float[m] y, bool flag) => (z, w) {
        z = If(flag) <then_branch = t () => (a) { a = MatMul(x, y) },
                      else_branch = e () => (b) { b = ReduceSum<keepdims=0>(x) }>
        w = MatMul(x, y)
    }"""
    assert build(graph).text("model.py").count("dims.require") == 1


def random_size(rng, dims, depth=2):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice([*dims, *dims, rng.randint(0, 4)])
    left, right = (random_size(rng, dims, depth - 1) for _ in range(2))
    if rng.random() < 0.3:
        return rng.choice([floordiv, mod])(left, rng.randint(2, 4))
    return rng.choice([operator.add, operator.sub, operator.mul, minimum, maximum])(left, right)


def random_condition(rng, dims):
    if rng.random() < 0.3:
        return rng.choice([operator.or_, operator.and_])(random_condition(rng, dims), ~random_condition(rng, dims))
    return rng.choice([less, less, equal])(random_size(rng, dims), random_size(rng, dims, 1))


def accepted(scope):
    code = compile(" and ".join([*(f"({each})" for each in formulas(scope)), "True"]), "checks", "eval")
    return [each for each in itertools.product(range(7), repeat=3) if eval(code, dict(zip("abc", each, strict=True)))]


@memoizing()
def test_random_checks_accept_the_same_dims_once_simplified():
    dropped = 0
    for seed in range(60):
        rng, (scope, dims) = random.Random(seed), inputs()
        for condition in [random_condition(rng, dims) for _ in range(4)]:
            if substitute(condition, {}) is not FALSE:
                scope.require(condition, "it")
        before, count = accepted(scope), len(formulas(scope))
        simplify_checks(scope)
        assert accepted(scope) == before, seed
        dropped += count - len(formulas(scope))
    assert dropped > 10
