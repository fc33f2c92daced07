"""Telling a wrong answer from rounding."""

import math
from functools import cached_property

import numpy as np

from . import oracle
from .settings import FLOAT16_FILE
from .verdicts import Outcome, Verdict

TOLERANCE = {"fp32": 2e-4, "tf32": 1e-2, "fp16": 1e-2, FLOAT16_FILE: 1e-2, "bf16": 6e-2}
"""For an inexact output, as a share of its largest magnitude."""
LEAST_PEAK = 0.05
"""A smaller output is mostly what is left when larger numbers cancel."""

NOISE_TRIALS = 4
NOISE_MARGIN = 8
"""The oracle's noise has one rounding for a node, where a kernel may have several."""


def distance(actual, expected):
    """The largest difference. It is infinite if the shapes differ, if any integer does, or if there is a NaN."""
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else math.inf
    largest = float(np.abs(actual - expected).max(initial=0))
    return math.inf if math.isnan(largest) else largest


class Answers:
    """The right outputs for one feed. The costlier evidence is gathered only after a mismatch."""

    def __init__(self, case, feed, expected):
        self._case, self._feed, self._expected = case, feed, expected

    def compare(self, outputs):
        return [self._compare(place, output) for place, output in enumerate(outputs)]

    def _compare(self, place, actual):
        name, expected = self._case.model.graph.output[place].name, self._expected[place]
        is_narrowed = self._case.precision == FLOAT16_FILE and expected.dtype == np.float32
        dtype = np.dtype(np.float16) if is_narrowed else expected.dtype
        if actual.dtype != dtype:
            return Outcome(Verdict.WRONG, f"{name} is {actual.dtype}, not {dtype}")

        is_exact, limit = name in self._case.exact, 0
        if not is_exact:
            limit = TOLERANCE[self._case.precision] * float(np.abs(expected).max(initial=LEAST_PEAK))
        error = distance(actual, expected)
        if error <= limit:
            return Outcome(Verdict.OK)

        noise = 0 if is_exact else self._noise(place)
        detail = f"{name} {_difference(actual, expected, limit)} (limit {limit:.2g}, noise {noise:.2g})"
        if error <= limit + NOISE_MARGIN * noise:
            return Outcome(Verdict.NOISY, detail)
        for source, outputs in self._second_opinions.items():
            if distance(actual, np.asarray(outputs[place])) <= limit:
                return Outcome(Verdict.DISPUTED, f"{detail}, but {source} agrees")
        return Outcome(Verdict.WRONG, detail)

    def _noise(self, place):
        distances = [distance(outputs[place], self._expected[place]) for outputs in self._noisy_answers]
        return max(filter(math.isfinite, distances), default=0)  # An infinite one would excuse anything.

    @cached_property
    def _noisy_answers(self):
        return [oracle.noisy_answers(self._case, self._feed, seed) for seed in range(NOISE_TRIALS)]

    @cached_property
    def _second_opinions(self):
        return oracle.second_opinions(self._case, self._feed)


def _difference(actual, expected, limit):
    if actual.shape != expected.shape:
        return f"has the shape {actual.shape}, not {expected.shape}"
    errors = np.abs(actual.astype(np.float64) - expected)
    is_off = ~(errors <= limit) if limit else actual != expected
    worst = np.unravel_index(np.argmax(np.where(is_off, errors + 1, 0)), errors.shape)
    where = [int(index) for index in worst]
    return f"is off in {is_off.sum()} of {is_off.size}, at {where} {actual[worst]!s} for {expected[worst]!s}"
