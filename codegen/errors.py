"""How the compiler refuses."""


class CompileError(Exception):
    """The model or the options cannot be compiled. The message names the cause."""

    def __str__(self) -> str:
        """It quotes the model's own text, which must not drive a terminal."""
        return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in super().__str__())


class UnmetNeedError(CompileError):
    """A node cannot take its inputs, whatever the dims turn out to be."""


class NeedsConstantError(CompileError):
    """A rank or an axis depends on the values of these inputs."""

    def __init__(self, message: str, inputs: tuple[str, ...]) -> None:
        super().__init__(message)
        self.inputs = inputs
