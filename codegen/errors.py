"""How the compiler refuses."""

from collections.abc import Sequence

from .names import visible


class CompileError(Exception):
    """The model or the options cannot be compiled. The message names the cause."""

    def __str__(self) -> str:
        """It quotes the model's own text, which must not drive a terminal."""
        return "\n".join(map(visible, super().__str__().split("\n")))


class UnmetNeedError(CompileError):
    """A node cannot take its inputs, whatever the dims turn out to be."""


class NeedsConstantError(CompileError):
    """A rank or an axis depends on the values of these inputs."""

    def __init__(self, message: str, inputs: tuple[str, ...]) -> None:
        super().__init__(message)
        self.inputs = inputs


def refuse_unknown(kind: str, given: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        choices = ", ".join(map(repr, dict.fromkeys(known))) or "none"
        raise CompileError(f"the model has no {kind} {unknown[0]!r}; it has {choices}")
