"""Calling a compiled model as a program that owns its arrays would."""

import numpy as np
import torch


class AliasError(Exception):
    """Memory that belongs to the caller was written to."""


def schedule(run_count, device):
    """Each call's run, and whether it passes torch tensors.

    On a GPU a size is launched, then captured, then replayed. The runs take turns, since a kernel that reads a buffer
    too early would otherwise find the right numbers there, left by the call before.
    """
    runs = range(run_count)
    if device.type == "cpu":
        return [(run, False) for run in runs] + [(0, True)]
    return [(run, as_torch) for as_torch in (False, False, True) for run in runs]


class Caller:
    def __init__(self, model):
        self._model, self._overwritten = model, []

    def __call__(self, feed, as_torch):
        """Copies of the outputs, as NumPy arrays."""
        given = {name: array.copy() for name, array in feed.items()}
        if as_torch:
            given = {name: torch.from_numpy(array).to(self._model.device) for name, array in given.items()}
        outputs, copies = self._model.run(None, given), []
        if not all((_as_array(output) == 1).all() for output in self._overwritten):
            raise AliasError("the call changed an output of the call before")

        # If an output shares memory with another, or with an input or a weight, this spoils that one.
        for output in outputs:
            copies.append(_as_array(output).copy())
            output[...] = 1
        self._overwritten = outputs
        for name, array in feed.items():
            if not np.array_equal(_as_array(given[name]), array):
                raise AliasError(f"the input {name} was changed, or shares memory with an output")
        return copies


def _as_array(tensor):
    return tensor.cpu().numpy() if isinstance(tensor, torch.Tensor) else tensor
