"""The `dims` of one call, which `model.py` fills in and checks."""

from collections.abc import Mapping, Sequence

import torch


class FailedCheckError(ValueError):
    def __init__(self, label: str, values: Mapping[str, object]) -> None:
        super().__init__(label)
        self.label, self.values = label, values

    def explained(self, messages: Mapping[str, str], inputs: Sequence[object]) -> ValueError:
        """With the manifest's message for its label. A check that a user has added speaks through its label alone."""
        return ValueError(messages[self.label].format(*inputs, **self.values) if self.label in messages else self.label)


class Dims:
    """Each dim is an attribute. In `forward` they are `DynamicSize`s, as one recording serves a whole bucket."""

    def require(self, condition: bool, label: str) -> None:
        if not condition:
            raise FailedCheckError(label, vars(self))

    def require_same_shape(self, tensors: Sequence[torch.Tensor], label: str) -> None:
        wanted = tensors[0].shape
        for index, tensor in enumerate(tensors):
            if tensor.shape != wanted:
                raise FailedCheckError(f"{label}[{index}]", {"wanted": list(wanted), "found": list(tensor.shape)})
