"""What lowering knows of the meaning of axes. Only the names and comments of generated code depend on it."""

from typing import NamedTuple

from .poly import Shape


def image_axes(rank: int) -> tuple[str, ...]:
    """The names of the axes of a convolution's input or output, or none if it has more than three spatial axes."""
    return ("n", "c", *"dhw"[5 - rank :]) if 2 < rank <= 5 else ()


class Geometry(NamedTuple):
    """The window of a convolution or a pool, as ONNX's attributes give it."""

    kernel: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Shape
    is_transposed: bool

    @property
    def is_pointwise(self) -> bool:
        return {*self.kernel, *self.strides} == {1} and set(self.pads) == {0}

    @property
    def label(self) -> str:
        """As part of a function's name: `3x3_stride_2`, or `5_taps_dilation_3` along one axis."""
        size = _listed(self.kernel, "x") if all(isinstance(taps, int) for taps in self.kernel) else ""
        taps = "taps" * (bool(size) and len(self.kernel) == 1)
        dilation = f"dilation_{_per_axis(self.dilations, 'x')}" * (set(self.dilations) != {1})
        stride = f"stride_{_per_axis(self.strides, 'x')}" * (set(self.strides) != {1})
        return "_".join(filter(None, ["transposed" * self.is_transposed, size, taps, stride, dilation]))

    def __str__(self) -> str:
        size = _listed(self.kernel, "x")
        window = f"{size} window" if len(self.kernel) > 1 else f"window of {size}"
        facts = [f"stride {_per_axis(self.strides)}"]
        facts += [f"dilation {_per_axis(self.dilations)}"] * (set(self.dilations) != {1})
        if not all(isinstance(pad, int) for pad in self.pads):
            padding = "padding that depends on the input's size"
        else:
            padding = "no padding" if set(self.pads) == {0} else f"padding {_per_axis(self.pads)}"
        return f"{'transposed ' * self.is_transposed}{window} with {', '.join(facts)} and {padding}"


def _listed(values: Shape, separator: str) -> str:
    return separator.join(map(str, values))


def _per_axis(values: Shape, separator: str = "") -> str:
    if len(set(values)) == 1:
        return str(values[0])
    return _listed(values, separator) if separator else f"({_listed(values, ', ')})"
