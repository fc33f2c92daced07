"""Every random choice for one seed."""

import random

import numpy as np


class UnsuitableError(Exception):
    """The step that was drawn does not fit the values at hand. It is undone, and another is drawn."""


def need(condition):
    if not condition:
        raise UnsuitableError


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def chance(self, probability):
        return self.random() < probability

    def one_of(self, *choices):
        """A choice that is listed twice is twice as likely."""
        return self.choice(choices)

    def weighted(self, weights):
        """A key of `weights`."""
        return self.choices(list(weights), list(weights.values()))[0]

    def shuffled(self, items):
        return self.sample(items, len(items))
