"""RNN, GRU and LSTM: one product projects the input of every step, and one kernel loops over time.

That kernel only runs forwards, over all the steps, and keeps each state. Reversal and `sequence_lens` only
change which input it is fed and which state is taken afterwards.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir import build
from ...ir.dtypes import DType
from ...ir.indexing import positions, unflatten
from ...ir.poly import Shape, Size
from ...ir.scalars import Expr, Parameter, apply, less, where
from ...ir.sizes import Index
from ...ir.tensors import KernelCall, Tensor, TileFunction
from ..refusals import require_one_of, require_rank
from ..registry import op
from ..scope import require, require_shape
from . import unary
from .experimental import scaled_tanh
from .indexing import checked_from_front
from .linear import times_transposed
from .slicing import concat

Activation = Callable[[Expr], Expr]
Multiply = Callable[[Tensor, Tensor], Tensor]

# Each formula, with the parameters that it takes from the node's lists while they last.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[str, ...]]] = {
    "relu": (unary.relu, ()),
    "tanh": (partial(apply, "tanh"), ()),
    "sigmoid": (unary.sigmoid, ()),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "leakyrelu": (unary.leaky_relu, ("alpha",)),
    "thresholdedrelu": (unary.thresholded_relu, ("alpha",)),
    "scaledtanh": (scaled_tanh, ("alpha", "beta")),
    "hardsigmoid": (unary.hard_sigmoid, ("alpha", "beta")),
    "elu": (unary.elu, ("alpha",)),
    "softsign": (unary.softsign, ()),
    "softplus": (unary.softplus, ()),
}
_REVERSED = {"forward": (0,), "reverse": (1,), "bidirectional": (0, 1)}


@dataclass(frozen=True)
class Cell:
    name: str
    """As in `kernels/rnn/loop.py`."""
    gates: int
    activations: tuple[str, ...]


@op("RNN")
def rnn(x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None, **attributes: Any) -> list[Tensor]:
    return _layer(Cell("rnn", 1, ("Tanh",)), x, w, r, *optional, **attributes)


@op("GRU")
def gru(
    x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None, linear_before_reset: int = 0, **attributes: Any
) -> list[Tensor]:
    cell = Cell("gru_late_reset" if linear_before_reset else "gru", 3, ("Sigmoid", "Tanh"))
    return _layer(cell, x, w, r, *optional, **attributes)


@op("LSTM")
def lstm(
    x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None, input_forget: int = 0, **attributes: Any
) -> list[Tensor]:
    cell = Cell("lstm_coupled" if input_forget else "lstm", 4, ("Sigmoid", "Tanh", "Tanh"))
    return _layer(cell, x, w, r, *optional, **attributes)


def _layer(
    cell: Cell,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    multiply: Multiply = times_transposed,
    quantizes_state: bool = False,
) -> list[Tensor]:
    """`multiply` takes the input, and the rows of W for all directions."""

    def time_major(tensor: Tensor) -> Tensor:
        require_rank("X and the initial states", tensor, 3)
        return build.transpose(tensor, (1, 0, 2)) if layout else tensor

    require_one_of("direction", direction, _REVERSED)
    require_rank("R", r, 3)
    x, ways, hidden = time_major(x), len(_REVERSED[direction]), hidden_size or r.shape[2]
    (steps, batch, width), compute = x.shape, x.dtype.compute
    for name, tensor, shape in (
        ("W", w, (ways, cell.gates * hidden, width)),
        ("R", r, (ways, cell.gates * hidden, hidden)),
        ("B", bias, (ways, 2 * cell.gates * hidden)),
        ("sequence_lens", lengths, (batch,)),
        ("P", peepholes, (ways, 3 * hidden)),
    ):
        if tensor:
            require_shape(tensor, shape, f"{name} of shape [{', '.join(map(str, shape))}]")

    # Each step keeps this many tensors. `kernels/rnn/loop.py` says what they are for each cell.
    planes = 3 if quantizes_state else 2 if cell.name in ("gru", "lstm", "lstm_coupled") else 1
    starts = [
        time_major(given) if given else build.full((ways, batch, hidden), 0, x.dtype)
        for given in (initial_h, initial_c, None)[:planes]
    ]
    for start in starts:
        require_shape(start, (ways, batch, hidden), "initial states that match X's batch size and hidden_size")
    initial = concat(*(build.reshape(start, (ways, 1, batch, hidden)) for start in starts), axis=1)

    order = _Order(_REVERSED[direction], steps, lengths)
    hooks = {
        "initial": build.operand(initial, ways * planes, batch, hidden),
        "x": order.feed(_projected(cell, x, w, bias, hidden, multiply)),
        "r": build.operand(r, ways * cell.gates, hidden, hidden, rereads=True),
    }
    if peepholes:
        hooks["unit"] = build.operand(peepholes, ways * 3, 1, hidden)
    elif bias and cell.name == "gru_late_reset":
        inner = build.view(bias, (ways, hidden), lambda at: (at[0], 5 * hidden + at[1]))
        hooks["unit"] = build.operand(inner, ways, 1, hidden)
    formulas = _formulas(activations or cell.activations * ways, activation_alpha, activation_beta)
    hooks |= _activation_hooks(formulas, len(cell.activations), clip, build.tile(ways, batch, hidden), compute)
    sizes = {"steps": steps, "directions": ways, "batch": batch, "hidden": hidden}
    call = KernelCall(
        "recurrent", hooks, {"cell": cell.name, "gates": cell.gates, "planes": planes, **sizes}, multiplies=x.dtype
    )
    states = call.result("states", (steps + 1, ways, planes, batch, hidden), compute)

    y = order.outputs(states, x.dtype)
    finals = [time_major(order.final(states, plane, x.dtype)) for plane in range(min(planes, 2))]
    return [build.transpose(y, (2, 0, 1, 3)) if layout else y, *finals]


def _projected(cell: Cell, x: Tensor, w: Tensor, bias: Tensor | None, hidden: Size, multiply: Multiply) -> Tensor:
    """All that the gates take which does not depend on the state: [steps, batch, directions, gates, hidden]."""
    ways, units, width = w.shape
    product = multiply(x, build.reshape(w, (ways * units, width)))
    shape = (*x.shape[:2], ways, cell.gates, hidden)
    split = build.reshape(product, shape)
    if not bias:
        return split

    def biased(index: Shape) -> Expr:
        way, gate, unit = index[2:]
        outer, inner = (bias.at((way, half + gate * hidden + unit)) for half in (0, units))
        return split.at(index) + outer + (where(less(gate, 2), inner, 0) if cell.name == "gru_late_reset" else inner)

    return build.tabulate(shape, x.dtype.compute, biased)


@dataclass(frozen=True)
class _Order:
    """Which of a sample's steps each direction takes at each turn of the loop."""

    reversed: tuple[int, ...]
    steps: Size
    lengths: Tensor | None

    def length(self, sample: Size) -> Size:
        if not self.lengths:
            return self.steps
        return checked_from_front(self.lengths.at([sample]), self.steps + 1)

    def mirrored(self, turn: Size, way: Size, sample: Size) -> tuple[Size, Expr]:
        """The step of a turn, which is also the turn of that step, and whether the sample is that long."""
        length = self.length(sample)
        backwards = way if len(self.reversed) == 2 else self.reversed[0]
        return turn + backwards * (length - 1 - 2 * turn), less(turn, length)

    def feed(self, projected: Tensor) -> TileFunction:
        _, batch, ways, gates, hidden = projected.shape
        axes = build.tile(self.steps * ways * gates, batch, hidden)
        slab, sample, unit = positions(axes)
        turn, way, gate = unflatten(slab, (self.steps, ways, gates))
        step, live = self.mirrored(turn, way, sample)
        return TileFunction(axes, where(live, projected.at((step, sample, way, gate, unit), live), 0), rereads=True)

    def outputs(self, states: Tensor, dtype: DType) -> Tensor:
        def output(index: Shape) -> Expr:
            step, way, sample, unit = index
            turn, live = self.mirrored(step, way, sample)
            return where(live, states.at((turn + 1, way, 0, sample, unit), live), 0)

        return build.tabulate((self.steps, states.shape[1], *states.shape[3:]), dtype, output)

    def final(self, states: Tensor, plane: int, dtype: DType) -> Tensor:
        shape = (states.shape[1], *states.shape[3:])
        return build.tabulate(shape, dtype, lambda at: states.at((self.length(at[1]), at[0], plane, *at[1:])))


def _formulas(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    left = {"alpha": list(alphas), "beta": list(betas)}
    formulas: list[Activation] = []
    for name in names:
        require(name.lower() in _ACTIVATIONS, f"activations that ONNX defines, not {name!r}")
        formula, parameters = _ACTIVATIONS[name.lower()]
        formulas.append(partial(formula, **{each: left[each].pop(0) for each in parameters if left[each]}))
    return formulas


def _activation_hooks(
    formulas: Sequence[Activation], count: int, clip: float | None, axes: tuple[Index, ...], dtype: DType
) -> dict[str, TileFunction]:
    """The `count` activations of each direction. `clip` bounds the gates, and not the cell that LSTM's third takes."""
    ways = axes[0].extent
    assert isinstance(ways, int)
    require(len(formulas) >= count * ways, f"{count} activations for each direction")
    tile, hooks = Parameter("tile", dtype, axes), {}
    for place, name in enumerate("fgh"[:count]):
        given = tile if clip is None or name == "h" else tile.clip(-clip, clip)
        values = [formulas[way * count + place](given) for way in range(ways)]
        hooks[name] = TileFunction(axes, build.choose(positions(axes)[0], values, dtype), is_operand=False)
    return hooks
