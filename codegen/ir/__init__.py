"""The intermediate representation: sizes, scalar expressions, tensors and the host program."""
