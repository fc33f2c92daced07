"""How far one result is from another."""

import math
from typing import Any, NamedTuple

import numpy as np

NOISE_MARGIN = 4
"""An error of up to this many times onnxruntime's own is allowed."""


class Difference(NamedTuple):
    error: float
    """The largest gap as a share of the expected peak; for whole numbers, the share of them that differ."""
    problem: str | None = None
    """Why the error is infinite."""


def difference(actual: Any, expected: Any) -> Difference:
    """Of two arrays, lists of arrays or empty optionals."""
    if actual is None or expected is None:
        return Difference(0) if actual is expected else Difference(math.inf, "is empty on one side only")
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return Difference(math.inf, f"has {len(actual)} members, not {len(expected)}")
        return max(map(difference, actual, expected), key=lambda each: each.error, default=Difference(0))
    if actual.shape != expected.shape:
        return Difference(math.inf, f"has shape {list(actual.shape)}, not {list(expected.shape)}")
    if not is_float(expected):
        return Difference(float(np.count_nonzero(actual != expected) / max(expected.size, 1)))
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if odd := np.count_nonzero(~finite & (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))):
        return Difference(math.inf, f"differs by a NaN or an infinity in {odd:,} of {expected.size:,} elements")
    return Difference(float(np.abs(actual[finite] - expected[finite]).max(initial=0)) / (peak(expected) or 1))


def is_float(value: Any) -> bool:
    members = value if isinstance(value, list) else [] if value is None else [value]
    return any("float" in member.dtype.name for member in members)


def peak(array: Any) -> float:
    """The largest finite magnitude."""
    magnitudes = np.abs(array.astype(np.float64))
    return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


class Tolerance(NamedTuple):
    floats: float
    whole_numbers: float

    def limit(self, expected: Any, noise: float) -> float:
        return max(self.floats if is_float(expected) else self.whole_numbers, NOISE_MARGIN * noise)
