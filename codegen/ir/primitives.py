"""The scalar operations that expressions are made of, with their meaning in NumPy and a rough cost."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .dtypes import Array


class Primitive(NamedTuple):
    numpy: Callable[..., Any]
    cost: int = 1
    """In units of one addition on a GPU."""
    is_test: bool = False
    """Whether the result is a bool, whatever the operands are."""


def _divide(left: Array, right: Array) -> Array:
    if left.dtype.kind == "f":
        return left / right
    quotient: Array = (left - np.fmod(left, right)) // right
    return quotient


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))


def _quantize(x: Array, scale: Array, zero: Array, least: Array, greatest: Array) -> Array:
    return np.asarray(np.fmin(np.fmax(np.rint(x / scale) + zero, least), greatest))


def _philox(counter: Array, key: Array) -> Array:
    """As `random_bits` in `kernels/core/philox.py`. Each 32-bit word is held in 64 bits, to fit a product."""
    word = np.uint64(2**32)
    (b, a), (high_key, low_key) = (np.divmod(each.astype(np.uint64), word) for each in (counter, key))
    c = d = np.zeros_like(a)
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = np.divmod(a * 0xD2511F53, word), np.divmod(c * 0xCD9E8D57, word)
        a, b, c, d = high_c ^ b ^ low_key, low_c, high_a ^ d ^ high_key, low_a
        low_key, high_key = (low_key + 0x9E3779B9) % word, (high_key + 0xBB67AE85) % word
    return np.asarray(b * word + a).astype(np.int64)


PRIMITIVES = {
    "add": Primitive(np.add),
    "sub": Primitive(np.subtract),
    "mul": Primitive(np.multiply),
    # On integers, div and rem truncate, as in C.
    "div": Primitive(_divide, cost=4),
    "rem": Primitive(np.fmod, cost=8),
    "neg": Primitive(np.negative),
    "abs": Primitive(np.abs),
    # A NaN operand gives NaN.
    "minimum": Primitive(np.minimum),
    "maximum": Primitive(np.maximum),
    "where": Primitive(np.where),
    "and": Primitive(np.bitwise_and),
    "or": Primitive(np.bitwise_or),
    "xor": Primitive(np.bitwise_xor),
    "not": Primitive(np.invert),
    "shift_left": Primitive(np.left_shift),
    "shift_right": Primitive(np.right_shift),
    "eq": Primitive(np.equal, is_test=True),
    "ne": Primitive(np.not_equal, is_test=True),
    "lt": Primitive(np.less, is_test=True),
    "ge": Primitive(np.greater_equal, is_test=True),
    "floor": Primitive(np.floor),
    "ceil": Primitive(np.ceil),
    "rint": Primitive(np.rint),
    # `quantizers.py` describes these two.
    "quantize": Primitive(_quantize, cost=8),
    "quantize_float": Primitive(lambda x, scale, largest: np.clip(x / scale, -largest, largest), cost=8),
    "sqrt": Primitive(np.sqrt, cost=8),
    "exp": Primitive(np.exp, cost=8),
    "sigmoid": Primitive(lambda x: 1 / (1 + np.exp(-x)), cost=12),
    "expm1": Primitive(np.expm1, cost=24),
    "log": Primitive(np.log, cost=16),
    "log1p": Primitive(np.log1p, cost=24),
    "pow": Primitive(np.power, cost=64),
    "erf": Primitive(_erf, cost=24),
    "sin": Primitive(np.sin, cost=32),
    "cos": Primitive(np.cos, cost=32),
    "tan": Primitive(np.tan, cost=32),
    "asin": Primitive(np.arcsin, cost=32),
    "acos": Primitive(np.arccos, cost=32),
    "atan": Primitive(np.arctan, cost=32),
    "sinh": Primitive(np.sinh, cost=32),
    "cosh": Primitive(np.cosh, cost=32),
    "tanh": Primitive(np.tanh, cost=16),
    "asinh": Primitive(np.arcsinh, cost=32),
    "acosh": Primitive(np.arccosh, cost=32),
    "atanh": Primitive(np.arctanh, cost=32),
    "random_bits": Primitive(_philox, cost=64),
}

COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum", "max_ignoring_nan": "maximum"}
"""The primitive behind each kind of reduction. `max_ignoring_nan` is cheaper than `max`, which must keep a NaN."""
